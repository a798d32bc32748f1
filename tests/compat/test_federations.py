import shutil
from dataclasses import asdict

import pytest

from tests.compat.driving import (
    budget,
    federate,
    lines,
    read_json,
    read_rounds,
    read_toml,
    report,
    restore_key,
    revived,
    run,
    sites,
)
from tests.compat.release import EPSILON, SCORES, assert_holds, expected
from upstander import Detector

UNITS = pytest.mark.parametrize("unit", ["message", "author"])


@pytest.mark.parametrize("name", ["local", "distributed", "adam"])
def test_a_run_that_was_killed_finishes_at_the_cost_that_it_would_have_had(stored, name, tmp_path):
    """Each site had booked an update that the server never saw. A site would also pay more if the
    run were taken for a new one, or if a message that had been held out were now trained on.
    """
    then, federation = expected("stopped")[name], revived(stored / "stopped" / name, tmp_path / "f")
    server, before = federation / "server", read_rounds(federation / "server")
    for site in sites(federation):
        assert_holds(report("privacy", site), then["stopped"][site.name], EPSILON)

    federate(federation)

    rounds, planned = read_rounds(server), read_toml(server / "plan.toml")["federation"]["rounds"]
    assert_holds(rounds[: len(before)], before, {"abs": 0})
    assert [(r["round"], r["applied"]) for r in rounds] == [(n + 1, True) for n in range(planned)]
    verdict = Detector.load(server / "model").predict("thanks")
    for site in sites(federation):
        found, sent = report("privacy", site), then["stopped"][site.name]["sent"]
        assert_holds(found | {"sent": []}, then["finished"][site.name], EPSILON)
        assert_holds(found["sent"][: len(sent)], sent, EPSILON)
        assert Detector.load(site / "model").predict("thanks") == verdict


@UNITS
def test_what_had_spent_its_budget_still_has_however_it_is_typed(stored, unit, tmp_path):
    federation = revived(stored / "spent" / unit, tmp_path / "f")
    site = federation / "site-01"
    assert_holds(report("privacy", site), expected("spent")[unit]["privacy"], EPSILON)
    shutil.copy(federation / "next-plan.toml", site / "plan.toml")
    files = ("site-01.csv", "retyped.csv", "fresh.csv")
    assert [budget(site, federation / name) for name in files] == ["failed", "failed", "ok"]


def test_a_third_run_trains_on_only_what_is_new(stored, tmp_path):
    federation = revived(stored / "spent/message", tmp_path / "f")
    then = expected("spent")["message"]
    site, fresh = federation / "site-01", (federation / "fresh.csv").read_bytes()
    with (federation / "site-01.csv").open("ab") as file:
        file.write(fresh.partition(b"\n")[2])

    federate(federation, "--new-run")

    found = report("privacy", site)
    assert_holds(found["runs"][:2], then["privacy"]["runs"], EPSILON)
    assert found["runs"][2]["epsilon"] > 7
    assert found["epsilon"] == pytest.approx(then["privacy"]["epsilon"], **EPSILON)
    assert [model["number"] for model in report("models", site)] == [1, 2, 3]


def test_a_site_keeps_its_models_and_can_go_back_to_the_first(stored, tmp_path):
    site = shutil.copytree(stored / "spent/message/site-01", tmp_path / "site")
    then, text = expected("spent")["message"], expected("verdicts")["texts"][0]
    assert_holds(report("models", site), then["models"], SCORES)
    for verdict in reversed(then["verdicts"]):
        assert_holds(asdict(Detector.load(site / "model").predict(text)[0]), verdict, SCORES)
        run("models", site, "--use", 1)


@UNITS
def test_corrections_open_whole_and_their_authors_are_still_known(stored, unit, tmp_path):
    site = shutil.copytree(stored / "spent" / unit / "site-01", tmp_path / "site")
    then = expected("spent")[unit]["corrections"]
    assert_holds(lines("feedback", "export", site), then, SCORES)
    run("feedback", "delete", site, *(["--author", "ZOË"] if unit == "author" else [then[0]["id"]]))
    assert_holds(lines("feedback", "export", site), then[1:], SCORES)


def test_a_kit_is_accepted_and_its_site_trains_while_a_revoked_name_stays_out(stored, tmp_path):
    federation = revived(stored / "enrolling", tmp_path / "f")
    site, kit = federation / "school", federation / "kit.toml"
    settings = read_toml(federation / "server" / "server.toml")
    restore_key(site / "key.next.pem", read_toml(kit)["certificate"].encode())
    port = f"port = {read_toml(kit)['site']['port']}\n"
    kit.write_text(kit.read_text().replace(port, f"port = {settings['port']}\n"))

    run("enrol", "accept", site, kit)
    federate(federation)

    assert report("privacy", site)["epsilon"] == pytest.approx(1, abs=0.01)
    run("enrol", "request", site)
    run("enrol", "sign", federation, site / "request.pem", "--out", tmp_path / "kit", "--renew")
    run("enrol", "accept", site, tmp_path / "kit")
    now = read_toml(federation / "server" / "server.toml")
    assert (now["sites"], now["revoked"]) == (["school"], settings["revoked"])


def test_a_policy_with_every_key_is_read(stored, tmp_path):
    site = shutil.copytree(stored / "spent/author/site-01", tmp_path / "site")
    shutil.copy(stored / "every-key-policy.toml", site / "policy.toml")
    found = report("privacy", site)
    assert (found["lifetime_epsilon"], found["delta"], found["public"]) == (2.5, 1e-6, True)


def test_an_old_simulation_still_gives_its_report(stored, tmp_path):
    out = shutil.copytree(stored / "simulation", tmp_path / "run")
    run("report", out, "--out", tmp_path / "report.html")
    summary, page = read_json(out / "summary.json"), (tmp_path / "report.html").read_text("utf-8")
    pooled = summary["baselines"]["site-01"]["test"]["pooled"]["accuracy"]
    for words in (summary["run"], f"{summary['test']['accuracy']:.1%}", f"{pooled:.1%}"):
        assert words in page
