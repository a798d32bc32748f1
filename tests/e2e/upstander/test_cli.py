import json
import shutil
import subprocess
import sys

import pytest

from tests.tiny import FILLER, messages, write_rows
from upstander import Detector, UpstanderError


@pytest.fixture(scope="module")
def model(simulation):
    return simulation[0] / "model"


def test_help_and_data_check_start_without_torch(files):
    for arguments in (["--help"], ["data", "check", files["train"], "--json"]):
        command = [sys.executable, "-X", "importtime", "-m", "upstander", *arguments]
        result = subprocess.run(command, capture_output=True, text=True, check=True)
        imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
        assert "typer" in imported
        assert not imported & {"torch", "transformers", "flwr"}
    report = json.loads(result.stdout)
    assert report["rows"] == sum(report["labels"].values()) == 1300
    assert report["dropped"] == {"empty": 0, "duplicate": 0, "conflicting_labels": 0}


def test_data_split_writes_a_file_for_each_site(cli, files, tmp_path):
    assert cli("data", "split", files["train"], "--out", tmp_path, "--sites", 4, "--iid")[0] == 0
    reports = [cli("data", "check", path, "--json")[1] for path in tmp_path.glob("site-*.csv")]
    assert [json.loads(report)["rows"] for report in reports] == [325] * 4


def test_predict_gives_a_line_for_each_row_in_order(cli, model, tmp_path):
    texts = ["you idiot", "", "NA", "thanks friend", "you idiot"]
    data = write_rows(tmp_path / "in.csv", list(enumerate(texts)), ("id", "comment"))
    lines = cli("predict", "--model", model, "--data", data, "--json")[1].splitlines()
    assert lines == cli("predict", "--model", model, "--json", *texts)[1].splitlines()
    verdicts = [json.loads(line) for line in lines]
    assert [verdicts[i]["flagged"] for i in (0, 1, 3, 4)] == [True, False, False, True]
    for verdict in verdicts:
        assert sum(verdict["scores"].values()) == pytest.approx(1)
        assert verdict["harm"] == pytest.approx(1 - verdict["scores"]["none"])


def test_predict_answers_before_it_has_read_the_whole_file(model):
    from upstander.verdicts.scoring import verdicts
    from upstander_detector.files.table import Row

    rows = (Row(n, "hello") for n in range(10**9))
    assert next(verdicts(Detector.load(model), rows))[0].number == 0
    assert next(rows).number < 1000


def test_evaluate_agrees_with_the_summary(cli, simulation, model, files):
    result = json.loads(cli("evaluate", "--model", model, "--data", files["test"], "--json")[1])
    assert result["confusion"] == simulation[1]["test"]["confusion"]
    text = cli("evaluate", "--model", model, "--data", files["test"])[1]
    assert f"Accuracy {result['accuracy']:.1%} on 105 rows" in text


def test_explain_finds_the_telling_word_in_the_text_as_given(cli, model):
    text = "&quot;you are   the IIIIDIOT today 😂"
    result = json.loads(cli("explain", "--model", model, text, "--json")[1])
    assert all(text[word["start"] : word["end"]] == word["word"] for word in result["words"])
    assert [word["word"] for word in result["words"]].count("😂") == 1
    explanation = Detector.load(model).explain("you are the stuuupid today")
    assert (explanation.label, explanation.words[0].word) == ("rude", "stuuupid")
    assert explanation.words[0].weight > 0
    assert 0.3 < explanation.r2 <= 1
    assert explanation == Detector.load(model).explain("you are the stuuupid today")


def test_abuse_after_four_hundred_harmless_words_is_found_and_explained(model):
    detector = Detector.load(model)
    harmless = " ".join([*FILLER[:5], "thanks", "lovely", "friend", "great", "happy"] * 40)
    text = f"{harmless} " + "stupid ugly idiot loser moron trash " * 3
    assert [verdict.flagged for verdict in detector.predict([harmless, text])] == [False, True]
    assert max(detector.explain(text).words, key=lambda word: word.weight).start > len(harmless)


def test_users_text_is_neither_markup_nor_terminal_codes(cli, model):
    for command in ("predict", "explain"):
        output = cli(command, "--model", model, "[bold]hi[/oops] \x1b[2J :smile:")[1]
        assert "[bold]hi[/oops]  [2J :smile:" in output


def test_privacy_shows_a_site_and_a_plan_as_text(cli, simulation):
    out, summary, _ = simulation
    text = cli("privacy", out / "site-01", "--all")[1]
    assert "of its lifetime ε of 4" in text
    assert text.count("+00:00") == len(summary["sites"]["site-01"]["sent"]) + 1
    assert "If it were broken" in cli("privacy", "--set", "privacy.mode=distributed")[1]


def test_a_users_mistake_is_one_line_that_names_the_cause(cli, model, files, tiny, tmp_path):
    odd = write_rows(
        tmp_path / "odd.csv", [(t, "fine" if k == "none" else "bad") for t, k in messages(9)]
    )
    simulate = ("simulate", "--out", tmp_path / "new", "--data")
    mistakes = {
        "no such file": ("data", "check", tmp_path / "missing.csv"),
        "not a model folder": ("predict", "--model", model.parent, "hi"),
        "either messages or --data": ("predict", "--model", model),
        "has no label 'bad'": ("evaluate", "--model", model, "--data", odd),
        "nothing to explain": ("explain", "--model", model, " "),
        "limit is 100,000": ("explain", "--model", model, "a" * 100_001),
        "Missing option": ("evaluate",),
        "model.harmless": (*simulate, odd),
        "needs --val": (*simulate, odd, "--set=federation.patience=3"),
        "no preset 'big'": (*simulate, odd, "--preset", "big"),
        "every training message": (*simulate, files["val"], "--val", files["val"]),
        "max_update_bytes is 99": (
            *simulate,
            files["val"],
            *tiny,
            "--set=federation.max_update_bytes=99",
        ),
        "already in use": ("init", "--out", model.parent, "--sites", 2),
        "with no port": ("init", "--out", tmp_path / "new", "--sites", 2, "--host", "a:1", *tiny),
        "not a server's folder": ("server", tmp_path),
        "not a site's folder": ("client", tmp_path, "--data", odd),
    }
    for cause, arguments in mistakes.items():
        status, output, log = cli(*arguments)
        assert (bool(status), output) == (True, ""), cause
        assert log.count("Error: ") == 1
        assert cause in log.splitlines()[-1]
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("weights.safetensors", "junk", "damaged"),
        ("format.json", '{"format_version": 2}', "Upgrade"),
        ("plan.toml", "[", "not valid TOML"),
    ],
)
def test_a_damaged_or_newer_model_is_refused(model, tmp_path, name, content, cause):
    copy = shutil.copytree(model, tmp_path / "model")
    (copy / name).write_text(content)
    with pytest.raises(UpstanderError, match=cause):
        Detector.load(copy)
