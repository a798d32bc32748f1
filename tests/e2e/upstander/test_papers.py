import csv
import json

import pytest

from tests.harness import oracle_epsilon
from tests.tiny import KIND, RUDE, examples, messages, write_rows
from upstander.simulation.baselines import site_data
from upstander.simulation.experiment import Experiment
from upstander_client.training.cache import FeatureCache
from upstander_common.formats.model_folder import load_model


def test_the_main_papers_own_settings_print_their_true_epsilon(cli):
    report = json.loads(cli("privacy", "--preset", "paper-exact", "--json")[1])
    assert {"noise_multiplier": 1.2, "sample_rate": 0.0202, "steps": 50 * 148} in report["events"]
    assert report["epsilon"] == pytest.approx(oracle_epsilon(report["events"], 1e-5), rel=0.01)
    assert 8 < report["epsilon"] < 9


def test_baselines_show_what_each_site_gains_and_an_experiment_is_the_real_run(
    cli, tiny, tmp_path, page
):
    rows = messages(2400)
    # Each site knows half of the telling words, and has its own names for the labels.
    halves = [set(RUDE[i::2] + KIND[i::2]) for i in range(2)]
    shards = [[row for row in rows[:2000] if half & set(row[0].split())] for half in halves]
    names = {"none": "0", "rude": "insult"}
    files = [
        write_rows(tmp_path / "school.csv", shards[0]),
        write_rows(
            tmp_path / "forum.csv", [(t, names[x]) for t, x in shards[1]], ("tweet", "class")
        ),
    ]
    table = write_rows(
        tmp_path / "map.csv",
        [("forum.csv", b, a) for a, b in names.items()],
        ("file", "from", "to"),
    )
    settings = (
        "privacy.mode=distributed",
        "privacy.epsilon=20",
        "federation.rounds=12",
        "federation.dropout=0",
        "evaluation.holdout=0.1",
        "model.tuning=none",
    )
    status, out, error = cli(
        *("simulate", "--data", *files, "--test", write_rows(tmp_path / "test.csv", rows[2000:])),
        *(
            "--label-map",
            table,
            "--baselines",
            "--seeded",
            "--json",
            "--out",
            tmp_path / "run",
            *tiny,
        ),
        *(word for setting in settings for word in ("--set", setting)),
    )
    assert status == 0, error
    summary = json.loads(out)
    for found in summary["baselines"].values():
        alone, federated, pooled = (
            found["test"][m]["accuracy"] for m in ("alone", "federated", "pooled")
        )
        assert federated == pytest.approx(summary["test"]["accuracy"], abs=0.003)
        assert alone + 0.05 < min(federated, pooled)
        assert 70 < found["held_out"]["rows"] < 130
        assert found["held_out"]["alone"]["accuracy"] > alone + 0.05
    page.goto((tmp_path / "run" / "report.html").as_uri())
    row = page.locator("#baselines table").nth(2).locator("tbody tr").nth(1).inner_text()
    assert row.startswith("site-02\nforum.csv")
    assert f"{100 * alone:.1f}\n(" in row
    assert not list(tmp_path.rglob("features.sqlite"))

    plan, real = load_model(tmp_path / "run" / "model")
    trained = [site_data(tmp_path / "run" / name, plan).trained for name in summary["sites"]]
    in_process = Experiment(examples(rows), FeatureCache(None)).run(plan, trained, []).weights
    assert in_process == pytest.approx(real, abs=1e-3 * float(abs(real).max()))


def test_the_sentiment_preset_splits_sentiment140s_own_file_and_keeps_no_user_name(
    cli, members, tmp_path
):
    with (file := tmp_path / "tweets.csv").open("w", newline="", encoding="latin-1") as opened:
        csv.writer(opened, quoting=csv.QUOTE_ALL).writerows(
            (
                "0" if label == "rude" else "4",
                n,
                "Mon Apr 06 22:19:45 PDT 2009",
                "NO_QUERY",
                f"someone{n % 300}",
                text,
            )
            for n, (text, label) in enumerate(messages(1000))
        )
    settings = (
        f"model.members={members[0]}",
        "federation.rounds=2",
        "training.adapters.learning_rate=0.002",
        "federation.alpha=50",
    )
    status, out, error = cli(
        *(
            "simulate",
            "--preset",
            "sentiment-bert",
            "--data",
            file,
            "--out",
            tmp_path / "run",
            "--json",
        ),
        *(word for setting in settings for word in ("--set", setting)),
    )
    assert status == 0, error
    summary = json.loads(out)
    sizes = (
        sum(site["rows"] for site in summary["sites"].values()),
        summary["accuracy"]["rows"],
        summary["test"]["rows"],
    )
    assert sum(sizes) == 1000
    assert sizes == pytest.approx((750, 50, 200), abs=30)
    assert (len(summary["sites"]), summary["test"]["labels"]) == (4, ["0", "4"])
    assert summary["test"]["accuracy"] > 0.8
    assert 0 < summary["accuracy"]["loss"] < 0.6
    assert not any(
        b"someone" in p.read_bytes() for p in (tmp_path / "run").rglob("*") if p.is_file()
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--set", "model.fusion=stacking"], "needs --val"),
        (["--set", "federation.split=[50,5,20]"], "add up to 100"),
        (["--baselines", "--set", "evaluation.holdout=0"], "needs rows to compare on"),
    ],
)
def test_a_setting_that_cannot_work_is_refused_before_training(cli, tmp_path, options, cause):
    data = write_rows(tmp_path / "data.csv", messages(20))
    status, _, error = cli("simulate", "--data", data, "--out", tmp_path / "run", *options)
    assert (status, cause in error) == (1, True)
