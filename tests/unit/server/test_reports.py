"""What the log and the report say of a run."""

import html
import re
import shutil

import pytest

from tests.scripted import Site, declining
from upstander_common.errors import Reason, UpstanderError
from upstander_common.formats import versions
from upstander_common.formats.model_folder import guarantee
from upstander_common.plan.dropouts import planned_dropout
from upstander_server.lifecycle.retraining import Start
from upstander_server.monitoring.history import History
from upstander_server.monitoring.page import render
from upstander_server.monitoring.state import standing, state_of
from upstander_server.rounds.activity import Activity
from upstander_server.rounds.notes import Notes, now

HELD_OUT = {"holdout": 0.1}


def said(server, part=None, path="report.html"):
    """The words of the report, or of one of its sections."""
    page = (server.folder / path).read_text().partition("<main")[2]
    if part:
        page = re.search(f'(?s)<(section|figure) id="{part}".*?</\\1>', page)[0]
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", page)).split())


def sites(count, size=900, **options):
    return [Site(size, seed, **options) for seed in range(1, count + 1)]


def test_where_abuse_is_rare_it_opens_with_what_is_caught_beside_the_starter(scripted):
    (server := scripted(3)).train([*sites(3), Site(4000, 9, abuse=0.05, public=True)])
    rates = r"(\d+)% of abuse with (\d+)% false alarms"
    opening = f"It was worth it: .*? catches {rates}, where the starter catches {rates}"
    caught, alarms, before, alarms_before = map(
        int, re.match(opening, said(server, "worth")).groups()
    )
    assert caught > before > 50 > alarms_before > alarms
    assert said(server).index("It was worth it") < said(server).index("Finished")


def test_a_score_that_noise_hid_is_told_as_that_with_what_would_help(scripted):
    (server := scripted(3, evaluation=HELD_OUT)).train(sites(3, 60))
    words = said(server, "worth")
    assert words.startswith("There are too few messages to tell")
    assert "noise, of about 9 messages in each total, hid the result. About 350 held-out" in words
    assert re.search(r"needs about 1,\d{3} messages, and the sites had about \d+", words)
    assert "hid the result" in said(server, "accuracy")
    assert 'class="answer yes"' not in (server.folder / "report.html").read_text()


def test_a_held_out_accuracy_alone_is_not_taken_for_an_answer(scripted):
    (server := scripted(3, evaluation=HELD_OUT)).train(sites(3, 3000))
    assert re.match(r"The server cannot tell.*right on [\d.]+% \([\d.]+% to", said(server, "worth"))


def test_the_figures_of_a_public_site_that_left_are_dated_and_decide_nothing(scripted):
    leaving = declining(Reason.DISCONNECTED, lambda task: task.round > 7)
    (server := scripted(3)).train([*sites(3), Site(500, 9, public=True, VALIDATE=leaving)])
    assert "last answered in round 7 of 20, so the final model was not" in said(server, "worth")
    assert "in round 7, and not the final model's" in said(server, "labels")
    assert "In round 7 the validation accuracy was" in server.state.detail


def test_a_postponed_run_says_what_it_found_above_the_last_real_report(scripted, caplog, cli):
    caplog.set_level("INFO", "upstander")
    (server := scripted(3, rounds=2)).train(sites(3))
    model, table = server.plan.resolved.run, said(server, "sites")
    for _ in range(2):
        quiet = [Site(0, JOIN=declining(why)) for why in (Reason.NOTHING_NEW, Reason.BUDGET_SPENT)]
        server.train([*quiet, Site(200)], new_run=True, start=Start(only_new=True, min_new=5000))
        assert re.fullmatch(
            r"Postponed. Nothing was trained. On .* UTC, 3 sites answered, and site-03 had about "
            f"2\\d\\d new. A run needs about 5,000 new messages, .* Model {model} stays in use.",
            caplog.messages[-1],
        )
        assert (said(server, "status"), said(server, "sites")) == (caplog.messages[-1], table)
        assert not re.search("budget.{0,4}spent|not join", said(server) + caplog.text)
    before = said(server)
    assert cli("report", server.folder)[1].startswith(caplog.messages[-1])
    assert said(server) == before
    server.train(sites(3, 2000), new_run=True, start=Start(only_new=True, min_new=5000))
    assert "Over all 2 runs" in guarantee(server.plan)
    assert "ε ≤ 2.2 " in said(server) and "over all 2 runs" in said(server, "privacy")


def test_a_site_that_is_back_has_one_state(scripted):
    (server := scripted(2, rounds=1)).train(sites(2))
    activity = Activity(Notes(run=server.plan.resolved.run), {1: "site-01"})
    activity.left(1)
    for connected, gone in (({}, True), ({"site-01": now()}, False)):
        history = History.read(server.folder, activity.notes, connected)
        history.sites[0].served = False
        assert (standing(history.sites[0], history) == "out of reach") is gone
        assert ("Dropped out" in state_of(history).text) is gone
        assert ("silent since" in render(history)) is gone


def test_a_simulations_dropouts_are_no_faults_and_a_real_one_still_is(scripted):
    server = scripted(2, dropout=0.3, quorum=1)
    (server.folder.parent / "simulation.json").touch()

    def planned(task):
        return planned_dropout(server.plan, "site-01", task.round, 0, 1) is not None

    lines = server.train([Site(900, TRAIN=declining(Reason.UNAVAILABLE, planned)), Site(900, 2)])
    assert not all(line["applied"] for line in lines)
    assert server.state.well
    assert "Simulated dropouts" in said(server, "sites") and "Dropped from" not in said(server)
    always = declining(Reason.UNAVAILABLE, lambda task: task.round > 1)
    server.train([Site(900, TRAIN=always), Site(900, 2)], new_run=True)
    assert "Dropped from rounds" in said(server, "sites") and not server.state.well


def test_a_run_that_lost_its_sites_says_so_at_every_step(scripted, caplog, cli):
    caplog.set_level("INFO", "upstander")

    def failing_and_leaving(honest, task):
        if task.round in (2, 3, 6):
            declining(Reason.DISCONNECTED if task.round == 6 else Reason.FAILED)(honest, task)
        return honest

    leaving = declining(Reason.DISCONNECTED, lambda task: task.round == 4)
    group = [*sites(2, TRAIN=failing_and_leaving), Site(900, 3, TRAIN=leaving)]
    server = scripted(3, "off", rounds=8)
    with pytest.raises(UpstanderError, match="a round needs 1"):
        server.train(group)
    assert caplog.messages[-1].startswith(
        "Interrupted. The run is unfinished. It has no model yet."
    )
    assert "stopped after round 6 of 8: a round needs" in said(server)

    server.train(group, finish=True)
    words, folder = said(server, "status"), server.folder
    assert words == caplog.messages[-1] == cli("report", folder)[1].splitlines()[0]
    assert words.startswith("Undelivered. Training stopped early, after round 6 of 8, because the")
    assert "rounds 2 to 3, 6, which were not applied" in words
    assert "1 of 4 unbounded Dropped from round 4: disconnected. Disconnected or" in said(server)
    chart = re.search('(?s)id="answers".*?</svg>', (folder / "report.html").read_text())[0]
    top, bottom, *heights = map(float, re.findall(r'cy="([\d.]+)"', chart))
    assert [round(3 * (bottom - y) / (bottom - top)) for y in heights] == [0, 2, 2, 0]
    assert chart.count('<rect class="unapplied"') == 2

    kept = {path: path.read_bytes() for path in folder.iterdir() if path.is_file()}
    (folder / "notes.html").write_text("mine")
    for name in ("rounds.jsonl", "summary.json", "notes.html"):
        status, _, error = cli("report", folder, "--out", folder / name)
        assert (status, name in error) == (1, True)
    assert (folder / "notes.html").read_text() == "mine"
    assert all(path.read_bytes() == data for path, data in kept.items())


def test_a_run_that_every_site_refuses_has_a_report_that_names_them(scripted):
    server = scripted(2)
    with pytest.raises(UpstanderError, match="refused the plan"):
        server.train(sites(2, JOIN=declining(Reason.REFUSED)))
    assert said(server, "status").startswith("Failed.")
    assert "policy refused the plan: site-01 and site-02." in said(server, "status")


def test_a_report_lists_the_sites_of_earlier_runs_and_gives_its_epsilon_as_a_bound(scripted):
    server = scripted(2, rounds=2)
    folder, first = server.folder, server.plan.resolved.run
    server.train({"forum": Site(900), "school": Site(900, 2), "public": Site(99, 3, public=True)})
    server.train({"forum": Site(900)}, new_run=True)
    shutil.rmtree(folder / "models" / "0001")
    (folder / "report.html").write_text("The coordinator's own notes.")
    server.train({"forum": Site(900)}, new_run=True)
    assert (folder / "report.html").read_text() == "The coordinator's own notes."
    report = versions.in_use(folder).folder / "report.html"
    lineage = said(server, "lineage", report)
    assert f"public has left {first} (public data) school has left {first} (2 updates)" in lineage
    assert lineage.count("(2 updates)") == 4
    assert re.findall(r"ε [=≤] ([\d.]+)", said(server, path=report)) == ["3"]
    assert "The figure that counts is each site's own" in said(server, "privacy", report)
