import json
import sqlite3
from contextlib import closing

import pytest

from tests.moderating import Team
from tests.tiny import messages, write_rows
from upstander_client.protocol.responder import Responder
from upstander_client.site.folder import Site
from upstander_common.wire.messages import Ask

HEADS_ONLY = "training.adapters.share_of_rounds=0"
OTHERS = [(*row, f"pupil{n % 6}") for n, row in enumerate(messages(30))]
THEIRS = [("quokka one", "rude", "Zoë"), ("quokka two", "none", "@ZOË"), (*OTHERS[0][:2], "zoë")]


@pytest.fixture
def erase(cli):
    def run(fed, *options):
        status, output, error = cli("erase", fed.out / "site-01", *options, "--json")
        return json.loads(output) if status == 0 else error

    return run


def texts(fed, rows):
    with fed.open("site-01", rows) as site:
        return sorted(example.row.text for example in site.data.examples)


@pytest.mark.parametrize("unit", ["message", "author"])
def test_their_rows_are_skipped_for_good_and_another_persons_copy_is_not(federation, erase, unit):
    fed = federation(HEADS_ONLY, f"privacy.unit={unit}")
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


def test_without_names_in_the_file_what_the_queue_knew_as_theirs_is_skipped(federation, erase):
    fed, rows = federation(), [row[:2] for row in OTHERS + THEIRS[:2]]
    texts(fed, rows)
    Team(fed.out / "site-01").send("Quokka ONE", author="zoë")
    receipt = erase(fed, "--author", "zoë")
    assert receipt["rows"] == 1 and "names no authors" in receipt["to_do"][0]
    assert [text for text in texts(fed, rows) if "quokka" in text] == ["quokka two"]
    letter = write_rows(fed.out / "letter.csv", [["QUOKKA two"]], ["text"])
    assert erase(fed, "--messages", letter)["rows"] == 1
    assert len(texts(fed, rows)) == len(OTHERS)


def test_one_added_row_cannot_bring_in_an_author_column_and_so_drop_others(federation, erase):
    fed = federation()
    site, data = fed.out / "site-01", fed.out / "messages.jsonl"
    rows = [{"text": text, "label": label} for text, label in messages(60)]
    rows += [{"text": text, "label": label, "author": name} for text, label, name in THEIRS[:2]]

    def size(records):
        data.write_text("".join(json.dumps(record) + "\n" for record in records))
        with Site(site, data) as opened:
            return len(opened.data.examples)

    assert "was not searched" in erase(fed, "--author", "zoë")["to_do"][1]
    assert size(rows) + 1 == size([{"text": "new", "label": "none", "author": "al"}, *rows])


def test_erasure_leaves_an_operators_own_files_and_says_why_it_cannot_run(federation, erase):
    fed = federation()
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


def test_rows_that_leave_the_file_leave_the_caches_bytes(federation):
    fed, kept = federation(HEADS_ONLY, "privacy.mode=off"), []
    for rows in (OTHERS, OTHERS[:10]):
        with fed.open("site-01", rows) as site:
            Responder(site)._role(fed.plan)._trained()
            site.tidy_cache()
        with closing(sqlite3.connect(site.cache)) as cache:
            kept.append({value for (value,) in cache.execute("SELECT value FROM features")})
    assert len(kept[0]) == 3 * len(kept[1]) > 0 and kept[1] < kept[0]
    assert not any(value[:64] in site.cache.read_bytes() for value in kept[0] - kept[1])
