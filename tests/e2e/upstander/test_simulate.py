import json

import pytest
from safetensors.numpy import load_file

from tests.harness import oracle_epsilon
from tests.in_process import simulate_on_threads
from tests.tiny import messages, write_rows
from upstander_common.formats.model_folder import load_model, round_up
from upstander_server.rounds.record import read_rounds


def test_the_summary_holds_the_test_score_and_a_true_epsilon_for_each_site(simulation):
    out, summary, _ = simulation
    assert summary == json.loads((out / "summary.json").read_text())
    assert (summary["rounds"], summary["test"]["rows"]) == (30, 105)
    assert summary["test"]["accuracy"] > 0.8
    assert list(summary["sites"]) == ["site-01", "site-02", "site-03", "site-04"]
    rounds = read_rounds(out / "rounds.jsonl")
    assert summary["largest_update_bytes"] == max(line["largest_update_bytes"] for line in rounds)
    assert any(line["dropped"] for line in rounds)
    for name, site in summary["sites"].items():
        joined = sum(name in line["selected"] and name not in line["dropped"] for line in rounds)
        assert sum(event["steps"] for event in site["events"]) == 1 + joined
        assert oracle_epsilon(site["events"], site["delta"]) <= site["epsilon"] <= 4


def test_what_is_validated_or_tested_on_is_not_trained_on(simulation):
    _, summary, log = simulation
    assert "Removed 12 training messages" in log
    assert sum(site["rows"] for site in summary["sites"].values()) == 1288


def test_the_server_and_every_site_end_with_the_same_model(simulation):
    out = simulation[0]
    copies = {path.read_bytes() for path in out.rglob("model/weights.safetensors")}
    assert (len(list(out.rglob("model/weights.safetensors"))), len(copies)) == (7, 1)
    assert {"bert.head", "distilbert.adapter.2.attention.q_lin"} < set(
        load_file(out / "model" / "weights.safetensors")
    )
    assert "protected at ε ≤ " in (out / "model" / "README.md").read_text()


def test_a_seeded_run_repeats_and_claims_no_guarantee(cli, tmp_path, members, monkeypatch):
    simulate_on_threads(monkeypatch)
    tiny = (f"--set=model.members={members[0]}", "--set=model.tuning=none")
    rows = [(*row, f"Author{n % 50}") for n, row in enumerate(messages(200))]
    header = ("text", "label", "username")
    data = [write_rows(tmp_path / f"{n}.csv", rows[n::2], header) for n in range(2)]
    for out in ("first", "second"):
        status, _, log = cli(
            *("simulate", "--data", data[0], "--data", data[1], "--out", tmp_path / out, *tiny),
            *("--seeded", "--set=federation.rounds=4", "--set=privacy.mode=distributed"),
            *(
                "--set=privacy.unit=author",
                "--set=evaluation.holdout=0",
                "--set=federation.dropout=0",
            ),
        )
        assert status == 0, log
    (plan, first), (_, second) = (
        load_model(tmp_path / out / "model") for out in ("first", "second")
    )
    assert first == pytest.approx(second, abs=1e-4)
    assert (plan.federation.clients, plan.resolved.epsilon) == (2, None)
    assert "No privacy guarantee" in (tmp_path / "first" / "model" / "README.md").read_text()
    sites = json.loads((tmp_path / "first" / "summary.json").read_text())["sites"]
    assert [site["epsilon"] for site in sites.values()] == [None, None]
    assert "author1" not in (tmp_path / "first" / "site-02" / "data.csv").read_text().lower()


def test_a_simulations_report_shows_it_all_and_loads_nothing(simulation, page, cli, tmp_path):
    out, summary, _ = simulation
    assert cli("report", out, "--out", tmp_path / "run.html")[0] == 0
    assert (tmp_path / "run.html").read_text() == (out / "report.html").read_text()
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.goto((out / "report.html").as_uri())
    assert requested == [(out / "report.html").as_uri()]
    caught = summary["worth"]["shared"]["caught"] / summary["worth"]["harmful"]
    assert caught == pytest.approx(summary["test"]["harm"]["caught"])
    assert f"catches {caught:.0%} of abuse" in page.locator("section").first.inner_text()
    assert "Simulated dropouts" in page.inner_text("#sites")
    assert page.locator(".trouble").count() == 0
    for chart in ("epsilon", "answers", "bytes"):
        assert len(page.locator(f"#{chart} polyline").get_attribute("points").split()) == 30
    assert page.locator("#accuracy polyline").is_visible()
    cells = list(map(int, page.locator("#confusion td").all_inner_texts()))
    assert cells == [count for row in summary["test"]["confusion"] for count in row]
    for name, site in summary["sites"].items():
        assert (
            f"{round_up(site['epsilon']):g}"
            in page.locator("#sites tr", has_text=name).inner_text()
        )
        mix = page.locator("#mix tr", has_text=name).get_by_role("img").get_attribute("aria-label")
        assert all(f"{label} {count}." in mix for label, count in site["labels"].items())
