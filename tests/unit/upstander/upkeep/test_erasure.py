import json
import shutil
import sqlite3
from contextlib import closing
from functools import partial

import pytest

from tests.harness import Asker
from tests.moderating import Team
from tests.tiny import messages, write_rows
from upstander.sites.opening import open_for_fitting, open_for_run
from upstander.upkeep import erasing
from upstander.upkeep.search import Request
from upstander_client.protocol.app import SiteApp
from upstander_client.protocol.responder import Responder
from upstander_client.site.folder import Site
from upstander_common.wire.messages import Ask

OTHERS = [(*row, f"pupil{n % 6}") for n, row in enumerate(messages(30))]
THEIRS = [("quokka one", "rude", "Zoë"), ("quokka two", "none", "@ZOË"), (*OTHERS[0][:2], "zoë")]


@pytest.fixture
def erase(run):
    return lambda fed, *options: run("erase", fed.out / "site-01", *options)


def texts(fed, rows):
    header = ("text", "label", "author")[: len(rows[0])]
    return kept(fed, write_rows(fed.out / "site-01.csv", rows, header))


def kept(fed, data):
    with open_for_fitting(fed.out / "site-01", data) as site:
        return sorted(example.row.text for example in site.data.examples)


def discord(fed, *sent):
    """Each is a text, and its author's id, username and nickname."""
    records = [
        {"content": text, "label": "none", "author": {"id": n, "name": name, "nickname": shown}}
        | {"id": str(place), "type": "Default", "timestamp": "2026-03-01T10:00:00+00:00"}
        for place, (text, n, name, shown) in enumerate(sent)
    ]
    export = {"guild": {"id": "1"}, "channel": {"id": "2"}, "messages": records}
    (path := fed.out / "discord.json").write_text(json.dumps(export))
    return path


@pytest.mark.parametrize("unit", ["message", "author"])
def test_their_rows_are_skipped_for_good_and_another_persons_copy_is_not(fresh, erase, unit):
    fed = fresh(*["privacy.unit=author"] * (unit == "author"))
    with fed.site(OTHERS + THEIRS) as ask:
        ask(Ask.JOIN), ask(Ask.TRAIN)
    before, team = fed.privacy(), Team(fed.out / "site-01")
    copied = team.send("quokka one", author="pupil1")
    team.send("quokka two")
    assert erase(fed, "--author", "zoë", "--dry-run")["rows"] == 3
    assert "quokka two" in texts(fed, OTHERS + THEIRS)

    receipt = erase(fed, "--author", "zoë")
    assert (receipt["rows"], receipt["queued"], team.listed()) == (3, 1, [copied])
    assert fed.privacy() == before
    if unit == "author":
        assert receipt["epsilon"] == before["epsilon"]
    else:
        assert 2.5 < receipt["epsilon"] / before["epsilon"] < 4.5
    assert not list((fed.out / "site-01" / "cache").iterdir())
    team.feedback.add("a later correction", ["rude"], "Zoë")
    later = [*OTHERS, *THEIRS, ("a later row", "none", "ZOË")]
    assert texts(fed, later) == sorted(text for text, *_ in OTHERS)


def test_without_names_in_the_file_what_the_queue_knew_as_theirs_is_skipped(fresh, erase):
    fed, rows = fresh(), [row[:2] for row in OTHERS + THEIRS[:2]]
    texts(fed, rows)
    Team(fed.out / "site-01").send("Quokka ONE", author="zoë")
    receipt = erase(fed, "--author", "zoë")
    assert receipt["rows"] == 1 and "names no authors" in receipt["to_do"][0]
    assert [text for text in texts(fed, rows) if "quokka" in text] == ["quokka two"]
    letter = write_rows(fed.out / "letter.csv", [["QUOKKA two"]], ["text"])
    assert erase(fed, "--messages", letter)["rows"] == 1
    assert len(texts(fed, rows)) == len(OTHERS)


def test_one_added_row_cannot_bring_in_an_author_column_and_so_drop_others(fresh, erase):
    fed = fresh()
    site, data = fed.out / "site-01", fed.out / "messages.jsonl"
    rows = [{"text": text, "label": label} for text, label in messages(60)]
    rows += [{"text": text, "label": label, "author": name} for text, label, name in THEIRS[:2]]

    def size(records):
        data.write_text("".join(json.dumps(record) + "\n" for record in records))
        with Site(site, data) as opened:
            return len(opened.data.examples)

    assert "was not searched" in erase(fed, "--author", "zoë")["to_do"][1]
    assert size(rows) + 1 == size([{"text": "new", "label": "none", "author": "al"}, *rows])


def test_erasure_leaves_an_operators_own_files_and_says_why_it_cannot_run(fresh, erase):
    fed = fresh()
    site = fed.out / "site-01"
    (site / "evaluation.json").write_text("my own notes")
    (site / "explanations.json").write_text('[{"text": "quokka", "completeness_error": null}]')
    with fed.open("site-01", OTHERS):
        assert "Stop it first" in erase(fed, "--author", "zoë")
    assert "give the name" in erase(fed, "--author", " @")
    assert "not both" in erase(fed)
    assert "no such" in erase(fed, "--author", "zoë", "--data", fed.out / "none.csv").lower()
    assert not (site / "erasures.json").exists()
    assert erase(fed, "--author", "zoë")["files"] == ["explanations.json"]
    assert (site / "evaluation.json").exists()
    (site / "erasures.json").write_text("{")
    with pytest.raises(Exception, match="erased people would be trained on"):
        texts(fed, OTHERS)


@pytest.mark.parametrize("given", ["101", "zed", "ZOE\u0308"])
def test_a_person_is_named_by_id_or_any_name_and_stays_erased_when_renamed(fed, erase, given):
    sent = [("one", "101", "zed", "Zoë"), ("two", "101", "zed2", "Z"), ("three", "102", "al", "Al")]
    assert kept(fed, discord(fed, *sent)) == ["one", "three", "two"]
    Team(fed.out / "site-01").send("four", author="101")
    receipt = erase(fed, "--author", given)
    assert (receipt["rows"], receipt["queued"]) == (2, 1)
    later = [("five", "101", "newname", "New"), ("six", "103", "zed", "Zoë"), *sent]
    assert kept(fed, discord(fed, *later)) == ["six", "three"]


def test_a_nickname_erases_nobody_else(fed, erase):
    sent = [("one", "101", "a", "Sam"), ("two", "102", "b", "Sam"), ("three", "103", "c", "101")]
    kept(fed, data := discord(fed, *sent))
    team = Team(fed.out / "site-01")
    evidence = team.send("four", author="101")
    assert "101, 102. Give --author the id" in erase(fed, "--author", "sam")
    assert erase(fed, "--author", "103")["rows"] == 1
    assert (kept(fed, data), team.listed()) == (["one", "two"], [evidence])


def test_a_name_is_found_in_metas_mangled_export(fed, erase):
    sent = [("José García", "hola"), ("Ann", "hello")]
    records = [
        {"sender_name": name.encode().decode("latin-1"), "timestamp_ms": 1, "content": text}
        | {"label": "none"}
        for name, text in sent
    ]
    (data := fed.out / "message_1.json").write_text(
        json.dumps({"participants": [{"name": "Ann"}], "messages": records})
    )
    assert erase(fed, "--author", "José García", "--data", data)["rows"] == 1
    assert kept(fed, data) == ["hello"]


@pytest.mark.parametrize("unit", ["message", "author"])
def test_the_receipt_counts_rows_that_were_trained_on_and_have_left_the_file(fresh, erase, unit):
    fed = fresh(*["privacy.unit=author"] * (unit == "author"))
    sent = [(f"word{'s' * n} {n}", f"10{n % 3}", f"user{n % 3}", "") for n in range(6)]
    with open_for_run(fed.out / "site-01", discord(fed, *sent)) as site:
        ask = Asker(SiteApp(Responder(site, hold=False)), fed.plan)
        ask(Ask.JOIN), ask(Ask.TRAIN)
    dry = partial(erase, fed, "--dry-run")
    before = dry("--author", "101")["epsilon"]
    assert before >= fed.privacy()["epsilon"] > 0 == dry("--author", "stranger")["epsilon"]

    discord(fed, *(one for one in sent if one[1] != "101"))
    assert dry("--author", "101")["epsilon"] == before
    assert dry("--author", "user1")["epsilon"] in (before, None)
    letter = write_rows(fed.out / "letter.csv", [[sent[1][0]]], ["text"])
    receipt = dry("--messages", letter)
    if unit == "message":
        assert receipt["epsilon"] == receipt["epsilon_each"]
    else:
        assert receipt["epsilon"] is None and "have since left" in receipt["remains"][-1]["why"]


def test_the_receipt_claims_no_epsilon_for_a_name_when_the_rows_had_none(fed, erase):
    with fed.site(messages(10)) as ask:
        ask(Ask.JOIN), ask(Ask.TRAIN)
    receipt = erase(fed, "--author", "zoë")
    assert receipt["epsilon"] is None and receipt["epsilon_each"] > 0


def test_rows_that_leave_the_file_leave_the_caches_bytes(fed):
    held = []
    for rows in (OTHERS, OTHERS[:10]):
        with fed.site(rows) as ask:
            ask(Ask.JOIN), ask(Ask.TRAIN, round=len(held))
            (site := ask.app.responder.site).tidy_cache()
        with closing(sqlite3.connect(site.cache)) as cache:
            held.append({value for (value,) in cache.execute("SELECT value FROM features")})
    assert len(held[0]) == 3 * len(held[1]) > 0 and held[1] < held[0]
    assert not any(value[:64] in site.cache.read_bytes() for value in held[0] - held[1])


def test_a_personal_model_that_cannot_be_fitted_again_still_goes(lived_in, erase):
    site = lived_in.out / "site-01"
    (site / "source.json").unlink(), (site / "tmpab12cd34.partial" / "copy").mkdir(parents=True)
    receipt = erase(lived_in, "--author", "zoë")
    assert (receipt["files"], receipt["refitted"]) == (["personal"], False)
    assert not (site / "personal").exists() and not list(site.glob("*.partial"))


def test_the_queue_links_an_id_to_the_name_that_the_file_has(fed, erase):
    texts(fed, OTHERS + THEIRS)
    team = Team(fed.out / "site-01")
    team.send("first words", author="77", author_name="Zoë", external_id="1")
    team.send("edited words", author="77", author_name="Zoë", external_id="1")
    namesake = team.send("not hers", author="78", author_name="77")
    receipt = erase(fed, "--author", "77")
    assert (receipt["rows"], receipt["queued"], team.listed()) == (3, 1, [namesake])
    assert len(texts(fed, [*OTHERS, *THEIRS, ("first words", "none", "")])) == len(OTHERS)


def test_a_receipt_that_was_never_shown_does_not_stand_for_later_messages(fed, erase):
    site, team = fed.out / "site-01", Team(fed.out / "site-01")
    team.send("first", author="zoë"), team.send("second", author="zoë")
    with pytest.raises(ZeroDivisionError):
        erasing.erase(site, Request("zoë"), None, False, lambda receipt: 1 / 0)
    team.send("third", author="zoë")
    assert (erase(fed, "--author", "zoë")["queued"], team.listed()) == (1, [])


def test_a_message_that_a_case_holds_stays_through_a_restore_unless_it_was_erased_too(
    fed, erase, cli, tmp_path
):
    site, team = fed.out / "site-01", Team(fed.out / "site-01")
    team.ann.escalate(team.send("quokka", author="zoë"), "a note")
    cli("backup", site, "--out", file := tmp_path / "b.zip")
    data = write_rows(tmp_path / "messages.csv", messages(5))
    for options, cases in (((), [1]), (("--cases",), [])):
        assert erase(fed, "--author", "zoë", *options)["cases"] == cases
        shutil.rmtree(site), cli("restore", file, site, "--data", data)
        assert (b"quokka" in (site / "feedback.sqlite").read_bytes()) == bool(cases)
