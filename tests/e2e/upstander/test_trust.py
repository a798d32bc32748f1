"""`calibrate`, `evaluate` and `explain`, as a site runs them."""

import json
import logging
import shutil

import pytest

from tests.fitted import save_fitted
from tests.tiny import KIND, RUDE, messages, write_rows
from upstander import Detector
from upstander.verdicts.scoring import truth_of
from upstander_detector.files.table import Row


@pytest.fixture(scope="module")
def shared(tmp_path_factory, make_plan):
    return save_fitted(tmp_path_factory.mktemp("trusted") / "model", make_plan())


@pytest.fixture
def model(shared, tmp_path):
    return shutil.copytree(shared, tmp_path / "model")


@pytest.fixture
def data(tmp_path):
    """One label in ten is wrong, so the model is too sure of itself."""
    flipped = {"none": "rude", "rude": "none"}
    rows = [
        (text, flipped[label] if n % 10 == 0 else label, ("Left; right", "left", "")[n % 3])
        for n, (text, label) in enumerate(messages(500, seed=2))
    ]
    return write_rows(tmp_path / "data.csv", rows, ("text", "label", "about"))


def test_a_calibration_meets_its_targets_and_stays_out_of_the_model(cli, model, data):
    files = {path: path.read_bytes() for path in model.iterdir()}
    arguments = ("--model", model, "--data", data, "--json")
    before = json.loads(cli("evaluate", *arguments)[1])
    fitted = json.loads(cli("calibrate", *arguments, "--false-alarms", "4%", "--missed", "0.04")[1])
    after = json.loads(cli("evaluate", *arguments)[1])
    assert files == {path: path.read_bytes() for path in model.iterdir()}
    assert after["harm"]["false_alarms"] <= 0.04 < before["harm"]["false_alarms"]
    assert after["harm"]["missed"] <= 0.04 < before["harm"]["missed"]
    assert after["calibration_error"] == pytest.approx(fitted["calibration_error"], abs=1e-4)
    assert after["calibration_error"] < before["calibration_error"]
    assert after["confusion"] == before["confusion"]
    verdicts = [json.loads(line) for line in cli("predict", *arguments)[1].splitlines()]
    assert {verdict["action"] for verdict in verdicts} == {"allow", "review", "flag"}
    for verdict in verdicts:
        assert verdict["flagged"] == (verdict["harm"] >= fitted["flag"])
        assert verdict["flagged"] == (verdict["action"] == "flag")
        assert (verdict["action"] == "allow") == (verdict["harm"] < fitted["review"])
        assert verdict["confidence"] == verdict["scores"][verdict["label"]]
    again = json.loads(cli("calibrate", *arguments, "--false-alarms", "4%", "--missed", "4%")[1])
    assert again == fitted


def test_a_calibration_of_another_model_is_not_used(cli, model, data, make_plan, monkeypatch):
    assert "Saved in" in cli("calibrate", "--model", model, "--data", data)[1]
    assert Detector.load(model).calibration.temperature != 1
    save_fitted(model, make_plan(), seed=1)
    warnings = []
    monkeypatch.setattr(logging.getLogger("upstander.calibration"), "handle", warnings.append)
    calibration = Detector.load(model).calibration
    assert "fitted to another model" in warnings[0].getMessage()
    assert (calibration.temperature, calibration.review, calibration.flag) == (1, 0.25, 0.5)


def test_evaluate_reads_groups_from_a_column_and_draws_a_plot(cli, model, data, tmp_path):
    arguments = ("evaluate", "--model", model, "--data", data, "--group-column", "about")
    groups = json.loads(cli(*arguments, "--json")[1])["bias"]["groups"]
    assert {name: row["rows"] for name, row in groups.items()} == {"left": 334, "right": 167}
    assert "BPSN" in cli(*arguments, "--plot", tmp_path / "plot.png")[1]
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_evaluate_finds_groups_in_the_text_and_copes_with_one_row(cli, model, tmp_path):
    data = write_rows(
        tmp_path / "one.csv", [("thanks, my S1kh friend www.a.example/women", "none")]
    )
    result = json.loads(cli("evaluate", "--model", model, "--data", data, "--json")[1])
    assert list(result["bias"]["groups"]) == ["sikh"]
    assert result["bias"]["bpsn_auc"] is result["harm"]["auc"] is None
    assert "No group has enough" in cli("evaluate", "--model", model, "--data", data)[1]


def test_explain_finds_the_words_that_drive_each_label_in_a_file(cli, model, data, tmp_path):
    arguments = ("explain", "--model", model, "--data", data, "--sample", 20)
    result = json.loads(cli(*arguments, "--json", "--html", tmp_path / "words.html")[1])
    assert result["rows"] == sum(row["messages"] for row in result["labels"].values()) == 20
    best = [result["labels"][label]["words"][0]["word"] for label in ("none", "rude")]
    assert best[0] in KIND
    assert best[1] in RUDE
    assert best[1] in (tmp_path / "words.html").read_text()


def test_a_mistake_is_one_line_and_changes_no_file(cli, model, data, tmp_path):
    copies = write_rows(tmp_path / "copies.csv", messages(20) * 50)
    given, files = ("--model", model, "--data", data), set(tmp_path.iterdir())
    mistakes = {
        "needs 149 distinct harmless": ("calibrate", "--model", model, "--data", copies),
        "such as 2%": ("calibrate", *given, "--false-alarms", "2"),
        "--missed must be": ("calibrate", *given, "--missed", "nan"),
        "Name it with --group-column": ("evaluate", *given, "--group-column", "absent"),
        "ends in .png": ("evaluate", *given, "--plot", data),
        "ends in .html": ("explain", "--model", model, "hi", "--html", data),
        "no folder": ("explain", "--model", model, "hi", "--html", tmp_path / "a" / "b.html"),
        "either a message or --data": ("explain", *given, "hi"),
        "already in use": ("export", "--model", model, "--out", model),
    }
    for cause, arguments in mistakes.items():
        status, output, log = cli(*arguments)
        assert (status, output, log.count("\n")) == (1, "", 1), cause
        assert cause in log
    assert set(tmp_path.iterdir()) == files


@pytest.mark.parametrize(("content", "cause"), [("format = 2", "Upgrade"), ("[", "not valid TOML")])
def test_a_damaged_calibration_is_refused_and_can_be_replaced(cli, model, data, content, cause):
    model.with_name("model.calibration.toml").write_text(content)
    assert cause in cli("predict", "--model", model, "hi")[2]
    assert cli("calibrate", "--model", model, "--data", data)[0] == 0
    assert cli("predict", "--model", model, "hi")[0] == 0


def test_groups_may_be_a_list_but_a_message_may_not(cli, model, tmp_path):
    records = [{"text": "hi", "label": "none", "about": about} for about in (["A", "b"], [], "a")]
    data = tmp_path / "data.jsonl"
    arguments = ("evaluate", "--model", model, "--data", data, "--group-column", "about", "--json")
    data.write_text("\n".join(map(json.dumps, records)))
    groups = json.loads(cli(*arguments)[1])["bias"]["groups"]
    assert {name: row["rows"] for name, row in groups.items()} == {"a": 2, "b": 1}
    for key, value, role in (("text", ["hi"], "text"), ("about", [{"a": 1}], "group")):
        data.write_text(json.dumps(records[0] | {key: value}))
        assert f"the {role} is a list" in cli(*arguments)[2]


def test_any_of_a_rows_labels_is_right_and_an_unclear_row_is_skipped(cli, model, tmp_path):
    rows = [("you idiot", "rude"), ("thanks", "none"), ("hm", "none|rude"), ("x", "NULL")]
    data = write_rows(tmp_path / "data.csv", rows)
    _, output, log = cli("evaluate", "--model", model, "--data", data, "--json")
    assert json.loads(output)["skipped"] == {"conflicting_labels": 1, "no_label": 1}
    assert log.endswith('text in "text", label in "label"; 4 rows.\n')
    assert truth_of(Row(1, "", "a|c"), {"a": 0.1, "b": 0.6, "c": 0.3}) == 2


def test_the_plans_meanings_apply_and_few_rows_give_wide_intervals(cli, make_plan, tmp_path):
    plan = make_plan("model.meanings.ok=none", "model.meanings.abusive=harmful")
    names = {"none": "ok", "rude": "abusive"}
    rows = [(text, names[label]) for text, label in messages(80, seed=2)]
    given = ("--model", save_fitted(tmp_path / "model", plan), "--json", "--data")
    result = json.loads(cli("evaluate", *given, write_rows(tmp_path / "two.csv", rows[:2]))[1])
    assert result["accuracy"] == 1
    assert result["intervals"]["accuracy"] == pytest.approx([0.342, 1], abs=0.001)
    assert result["intervals"]["calibration_error"] is None
    rates = ("--false-alarms", "20%", "--missed", "20%")
    assert cli("calibrate", *given, write_rows(tmp_path / "all.csv", rows), *rates)[0] == 0


def test_a_calibration_that_cannot_be_saved_is_refused(cli, model, data):
    model.with_name("model.calibration.toml").mkdir()
    assert "cannot be written" in cli("calibrate", "--model", model, "--data", data)[2]
