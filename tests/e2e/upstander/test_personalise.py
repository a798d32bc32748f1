import json
import random

import numpy as np
import pytest

from tests.tiny import messages, write_rows
from upstander import Detector, UpstanderError
from upstander.sites.personal import refresh
from upstander_common.formats.choice import choice
from upstander_common.formats.model_folder import load_model
from upstander_detector.model.personal_folder import in_place_of
from upstander_server.app import serve

ROWS = messages(520)
TEXTS, TRUTH = zip(*ROWS[400:], strict=True)


def fitted(cli, tmp_path, model, rows, *options):
    data, out = write_rows(tmp_path / "own.csv", rows), tmp_path / f"own-{len(rows)}"
    status, output, error = cli(
        "personalise", "--model", model, "--data", data, "--out", out, "--json", *options
    )
    assert status == 0, error
    return out, json.loads(output)


def accuracy(folder, names=None):
    given = [verdict.label for verdict in Detector.load(folder).predict(TEXTS)]
    return np.mean([(names or {}).get(t, t) == g for t, g in zip(TRUTH, given, strict=True)])


def test_it_learns_the_sites_own_labels_and_is_exported_only_on_request(
    cli, tiny_starter, tmp_path
):
    names = {"none": "fine", "rude": "mean"}
    rows = [(text, names[label]) for text, label in ROWS[:200]]
    data = write_rows(tmp_path / "own.csv", rows)
    command = ("personalise", "--model", tiny_starter, "--data", data, "--out", tmp_path / "x")
    assert "--harmless" in cli(*command)[2]
    own, about = fitted(cli, tmp_path, tiny_starter, rows, "--harmless", "Fine")
    assert (about["labels"], about["private"]) == (["fine", "mean"], True)
    assert accuracy(own, names) > 0.9
    assert (own / "weights.safetensors").stat().st_mode & 0o077 == 0
    assert Detector.load(own).explain("you are so stupid", "ig").completeness_error < 0.1
    with pytest.raises(UpstanderError, match="not a model folder"):
        load_model(own)  # So no server can send it, or train from it.
    assert "--private" in cli("export", "--model", own, "--out", tmp_path / "onnx")[2]
    assert "personal model" in cli("personalise", "--model", own, *command[3:])[2]


def test_labels_that_say_nothing_leave_it_near_its_start(cli, tiny_starter, tmp_path):
    dice, verdicts = random.Random(0), Detector.load(tiny_starter).predict(t for t, _ in ROWS[:150])
    labels = ["rude" if dice.random() < verdict.harm else "none" for verdict in verdicts]
    rows = [(text, label) for (text, _), label in zip(ROWS, labels, strict=False)]
    assert fitted(cli, tmp_path, tiny_starter, rows)[1]["freedom"] <= 1


@pytest.fixture(scope="module")
def joined(tmp_path_factory, make_plan, tiny_starter):
    """A finished run, which the third site missed."""
    from tests.harness import Federation

    settings = ("privacy.mode=off", "federation.rounds=10", "training.public_examples=false")
    plan = make_plan(f"model.members={tiny_starter}", *settings, "federation.start_timeout=8")
    fed = Federation(tmp_path_factory.mktemp("joined") / "run", plan)
    fed.run({"site-01": ROWS[:20], "site-02": ROWS[20:400]})
    return fed


def test_a_small_site_starts_from_the_shared_model_and_serves_its_own(joined, cli, tmp_path):
    site = joined.out / "site-01"
    assert in_place_of(site / "model") == site / "model"
    with joined.open("site-01", ROWS[:20]) as opened:
        refresh(opened)
    assert in_place_of(site / "model") == site / "personal"
    assert accuracy(site / "personal") > 0.9
    own, about = fitted(cli, tmp_path, site / "model", ROWS[:20])
    assert about["losses"]["shared"] < about["losses"]["starter"]
    assert cli("export", "--model", own, "--out", tmp_path / "onnx", "--private")[0] == 0
    assert "no ε covers it" in (tmp_path / "onnx" / "README.md").read_text()


def test_a_site_that_joins_late_gets_the_last_model_at_once_and_uses_none_unchecked(joined):
    from tests.harness import Gate, in_background

    gate, folder = Gate(1), joined.out / "site-03" / "model"
    first = load_model(joined.out / "server" / "model")[0].resolved.run
    server = in_background(serve, joined.out / "server", True)
    joined.start_clients([ROWS[:20], ROWS[20:60], ROWS[60:80]], {"site-03": [gate]})
    with gate:
        assert (choice(folder.parent).waiting, folder.exists()) == (first, False)
    server.result(240), joined.wait_for_clients()
    assert load_model(folder)[0].resolved.parent == first


def test_privacy_says_what_to_expect_and_what_would_help(cli):
    def outlook(*options):
        return json.loads(cli("privacy", "--json", "--set", "model.tuning=none", *options)[1])[
            "outlook"
        ]

    small = outlook("--rows", "300,330,360")
    assert (small["verdict"], outlook("--rows", "75,75,75")["verdict"]) == ("weak", "noise")
    assert {r["set"].split("=")[0] for r in small["would_help"]} >= {
        "privacy.epsilon",
        "federation.clients",
    }
    assert (
        outlook("--rows", small["rows_needed"], "--set", "federation.clients=3")["verdict"]
        == "signal"
    )
    assert "no separator" in cli("privacy", "--rows", "1,000")[2]
