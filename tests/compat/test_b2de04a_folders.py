"""The sites, servers, queues and backups that b2de04a stored."""

import shutil
import zipfile
from dataclasses import asdict
from functools import partial

import psycopg
import pytest

from tests.compat.driving import (
    columns,
    edit_toml,
    federate,
    lines,
    read_json,
    read_rounds,
    read_toml,
    report,
    restore_key,
    revived,
    run,
    serving,
    sites,
)
from tests.compat.release import EPSILON, SCORES, SECOND, assert_holds, expected
from tests.moderating import postgres_server, postgres_url  # noqa: F401
from upstander import Detector
from upstander_client.site.folder import Site
from upstander_moderation.store import Store

then_of = partial(expected, release=SECOND)
BOTH = pytest.mark.parametrize("name", ["finished", "by-author"])
ERASED = (b"quokka", b"wombat")


def holds_the_queue(site, then):
    """Moderators sign in as before, the platform's key works, and every item is as it was."""
    assert_holds(report("accounts", "list", site), then["accounts"], SCORES)
    assert_holds(lines("feedback", "export", site), then["corrections"], SCORES)
    labels = {correction.text: sorted(correction.labels) for correction in Store(site)}
    assert labels == {text: sorted(given) for text, given in then["labels"].items()}
    with serving(SECOND / "exports/plain", site) as http:
        http.headers["Authorization"] = f"Bearer {then['key']}"
        http.post("/v1/predict", json={"text": "thanks"}).raise_for_status()
        given = {"name": "ann", "password": then["password"]}
        token = http.post("/v1/session", json=given).raise_for_status().json()["token"]
        http.headers["Authorization"] = f"Bearer {token}"
        for status, page in then["queue"].items():
            found = http.get(f"/v1/queue?status={status}&order=recent").json()["items"]
            # A pattern, and the reason that it gives, lapse with time.
            items = [{k: i[k] for k in i.keys() - {"pattern", "reason"}} for i in page["items"]]
            assert_holds(found, items, SCORES)
        summary = {key: then["summary"][key] for key in ("outcomes", "keep_days", "sample_share")}
        assert_holds(http.get("/v1/summary").json(), summary, SCORES)
        decided = then["queue"]["decided"]["items"][0]
        http.post(f"/v1/queue/{decided['id']}/undo", json={}).raise_for_status()
    assert decided["text"] not in {line["text"] for line in lines("feedback", "export", site)}


def test_a_run_on_the_starter_that_was_killed_finishes_at_the_cost_that_it_would_have_had(tmp_path):
    then, federation = then_of("stopped"), revived(SECOND / "stopped", tmp_path / "f")
    server, before = federation / "server", read_rounds(federation / "server")
    for site in sites(federation):
        assert_holds(report("privacy", site), then["stopped"][site.name], EPSILON)

    federate(federation)

    rounds = read_rounds(server)
    assert_holds(rounds[: len(before)], before, {"abs": 0})
    assert [(r["round"], r["applied"]) for r in rounds] == [(n + 1, True) for n in range(10)]
    for site in sites(federation):
        found, sent = report("privacy", site), then["stopped"][site.name]["sent"]
        assert_holds(found | {"sent": []}, then["finished"][site.name], EPSILON)
        assert_holds(found["sent"][: len(sent)], sent, EPSILON)
        assert report("models", site)[0]["id"] == report("models", server)[0]["id"]


@BOTH
def test_a_site_remembers_what_it_spent_chose_and_erased(stored, name, tmp_path):
    then, federation = then_of(name), revived(SECOND / name, tmp_path / "f")
    site = federation / "site-01"
    assert_holds(report("privacy", site), then["privacy"], EPSILON)
    assert_holds(report("models", site), then["models"], SCORES)
    assert_holds(report("models", federation / "server"), then["server"], SCORES)
    with Site(site, site.with_suffix(".csv")) as opened:
        texts = {example.row.text for example in opened.data.examples}
    assert texts - then["labels"].keys() == set(then["trains_on"]) - then["labels"].keys()
    run("report", site, "--out", page := tmp_path / "report.html")
    assert all(receipt["reference"] in page.read_text("utf-8") for receipt in then["receipts"])


@BOTH
def test_an_author_is_still_found_in_the_queue_the_corrections_and_the_file(stored, name, tmp_path):
    site = revived(SECOND / name, tmp_path / "f") / "site-01"
    data = site.with_suffix(".csv")
    found = report("erase", site, "--author", "JOSÉ GARCÍA", "--data", data, "--dry-run")
    rows = data.read_text("utf-8").count("José García")
    assert (found["queued"], found["corrections"], found["rows"]) == (1, 1, rows)


def test_a_queue_opens_whole(tmp_path):
    site = shutil.copytree(SECOND / "finished/site-01", tmp_path / "site")
    holds_the_queue(site, then_of("finished"))


def test_a_queue_in_postgresql_opens_whole(postgres_url, tmp_path):  # noqa: F811
    site = revived(SECOND / "by-author", tmp_path / "f") / "site-01"
    (site / "feedback.sqlite").unlink()
    edit_toml(
        shutil.copy(SECOND / "postgres/database.toml", site / "database.toml"), url=postgres_url
    )
    dump = (SECOND / "postgres/feedback.sql").read_text("utf-8").splitlines(keepends=True)
    with psycopg.connect(postgres_url) as connection:
        connection.execute("".join(line for line in dump if not line.startswith("\\")))
    holds_the_queue(site, then_of("by-author"))


def test_the_webhook_keeps_its_secret(tmp_path, capsys):
    site = shutil.copytree(SECOND / "finished/site-01", tmp_path / "site")
    run("webhook", "set", site, "http://127.0.0.1:9/elsewhere")
    assert capsys.readouterr().out.strip() == then_of("finished")["webhook_secret"]


def test_each_model_that_a_site_kept_can_be_put_in_use(stored, tmp_path):
    site = revived(SECOND / "by-author", tmp_path / "f") / "site-01"
    for number, then in enumerate(then_of("by-author")["verdicts"], 1):
        run("models", site, "--use", number)
        found = Detector.load(site / "model").predict(then_of("starters")["texts"])
        assert_holds(list(map(asdict, found)), then, SCORES)


def with_keys(file, scratch):
    """The backups were stored without their private keys."""
    with zipfile.ZipFile(file, "a") as archive:
        for name in [name for name in archive.namelist() if name.endswith("/certificate.pem")]:
            restore_key(scratch / "key.pem", archive.read(name))
            archive.write(scratch / "key.pem", name.replace("certificate.pem", "key.pem"))
    return file


@pytest.mark.parametrize("when", ["before-erasures", "after-erasures"])
def test_a_sites_backup_is_restored_with_all_that_it_spent_and_erased_since(stored, when, tmp_path):
    then, federation = then_of("by-author"), revived(SECOND / "by-author", tmp_path / "f")
    site, data = federation / "site-01", federation / "site-01.csv"
    survivor = (site / "erasures.json").read_bytes()
    shutil.rmtree(site)
    if when == "before-erasures":
        site.mkdir()
        (site / "erasures.json").write_bytes(survivor)

    backup = with_keys(federation / f"{when}.zip", tmp_path)
    run("restore", backup, site, "--data", data, *columns(data))

    # A lost release is booked against every author, the held-out too.
    assert 1 <= report("privacy", site)["epsilon"] / then["privacy"]["epsilon"] < 1.05
    assert_holds(report("models", site), then["after_erasures"]["models"], SCORES)
    assert_holds(report("accounts", "list", site), then["accounts"], SCORES)
    assert_holds(lines("feedback", "export", site), then["corrections"], SCORES)
    held = b"".join(path.read_bytes() for path in site.rglob("*") if path.is_file())
    assert not [word for word in ERASED if word in held]


def test_a_coordinators_backups_are_restored_and_its_kit_is_accepted(stored, tmp_path):
    then, federation = then_of("by-author"), revived(SECOND / "by-author", tmp_path / "f")
    for name in ("federation", "server"):
        run("restore", with_keys(federation / f"{name}.zip", tmp_path), tmp_path / name)
    assert_holds(report("enrol", "list", tmp_path / "federation"), then["enrolled"], SCORES)
    for server in (tmp_path / "server", tmp_path / "federation/server"):
        assert_holds(report("models", server), then["server"], SCORES)
        assert read_rounds(server) == read_rounds(federation / "server")

    kit = federation / "school.kit.toml"
    restore_key(federation / "school/key.next.pem", read_toml(kit)["certificate"].encode())
    run("enrol", "accept", federation / "school", kit)
    assert report("privacy", federation / "school")["unit"] == "author"


def test_a_simulation_still_gives_its_report(stored, tmp_path):
    out = shutil.copytree(SECOND / "simulation", tmp_path / "run")
    run("report", out, "--out", page := tmp_path / "report.html")
    assert read_json(out / "summary.json")["run"] in page.read_text("utf-8")
