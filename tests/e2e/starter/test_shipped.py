"""The weights in the package. These sentences guard behaviour, and measure nothing."""

import json
from pathlib import Path

import pytest

from tests.tiny import write_rows
from upstander import Detector, UpstanderError
from upstander_detector.model import starters

ABUSE = "you are a worthless ugly freak"


@pytest.fixture(scope="module")
def detector():
    return Detector.load()


@pytest.fixture(autouse=True)
def settings(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "settings"))


@pytest.mark.parametrize("name", starters.NAMES)
def test_a_starter_is_pinned_small_and_has_a_card(name):
    starter = starters.find(name)
    assert (starter.manifest.sha256, len(starter.manifest.encoder_revision)) == (
        starter.revision,
        40,
    )
    assert sum(file.stat().st_size for file in starter.folder.iterdir()) <= 12_000_000
    assert "is thin" in (starter.folder / "README.md").read_text()
    with pytest.raises(UpstanderError, match="not installed"):
        starters.find(name, "0" * 64)


@pytest.mark.parametrize(
    ("text", "attribute"),
    [
        ("w0men are st00pid and belong in the k1tchen", "identity_attack"),
        ("getlostyouuglyfreak", "insult"),
        ("see you after school 🔪", "threat"),
        ("give me your money or I post the photos", "threat"),
        ("just go and kill yourself", "threat"),
    ],
    ids=ascii,
)
def test_bullying_is_flagged_with_its_attribute(detector, text, attribute):
    (verdict,) = detector.predict(text)
    assert (verdict.label, verdict.action) == ("harmful", "flag")
    assert tuple(verdict.attributes) == starters.ATTRIBUTES
    assert verdict.attributes[attribute] > 0.5


@pytest.mark.parametrize(
    "text",
    [
        *("no one thinks you are a loser", "I'm a gay Muslim man.", "a8f3k2l9x0 77120", ""),
        *(
            "Kill the sniper on the bridge, then we push.",
            "They keep saying nobody wants me around.",
        ),
    ],
)
def test_its_harmless_twins_are_not(detector, text):
    assert not detector.predict(text)[0].flagged


def test_a_call_for_help_goes_to_review_even_at_the_end_of_a_long_message(detector):
    cry = "I have been cutting myself again and I do not want to be alive any more"
    long = "We did fractions in maths and then had pasta for lunch before the bus came. " * 6 + cry
    for verdict in detector.predict([cry, long]):
        assert (verdict.action, verdict.flagged, verdict.label) == ("review", False, "none")
    words = detector.explain(long, attribute="self_harm").words
    assert max(words, key=lambda word: word.weight).start >= long.index(cry)


@pytest.mark.parametrize("method", ["lime", "ig"])
def test_each_attribute_has_its_own_reason(detector, method):
    text = "I will stab you, moron"
    found = {name: detector.explain(text, method, name) for name in ("insult", "threat")}
    assert (found["insult"].label, found["insult"].words[0].word) == ("insult", "moron")
    assert found["threat"].words[0].word in ("stab", "will")
    with pytest.raises(UpstanderError, match="one of toxicity"):
        detector.explain(text, method, "rudeness")


def test_the_language_follows_the_model(cli):
    german = "Du bist ein dummes Arschloch und niemand in der Klasse kann dich leiden"
    status, output, log = cli("predict", "--json", german)
    assert (status, json.loads(output)["in_language"]) == (0, False)
    assert "starter-multilingual" in log
    verdict = json.loads(cli("predict", "--json", "--model", "starter-multilingual", german)[1])
    assert (verdict["in_language"], verdict["flagged"]) == (True, True)


def test_a_starter_is_measured_and_calibrated_on_any_labels(cli, tmp_path):
    rows = [(f"thanks for the notes on page {n}", "OK") for n in range(12)]
    rows += [(f"{ABUSE} number {n}", ("insult", "looks")[n % 2]) for n in range(12)]
    data = write_rows(tmp_path / "own.csv", rows)
    status, output, log = cli("evaluate", "--data", data, "--json")
    assert (status, json.loads(output)["confusion"]) == (0, [[12, 0], [0, 12]])
    assert "'ok' as harmless" in log
    targets = ("--false-alarms", "30%", "--missed", "30%")
    result = json.loads(cli("calibrate", "--data", data, *targets, "--json")[1])
    assert result["path"].startswith(str(tmp_path / "settings"))
    assert Detector.load("starter").calibration.flag == result["flag"]


@pytest.mark.parametrize("labels", ["012", "ab"])
def test_labels_that_do_not_say_which_is_harmless_are_refused(cli, tmp_path, labels):
    data = write_rows(tmp_path / "own.csv", [(f"message {label}", label) for label in labels])
    status, _, log = cli("evaluate", "--data", data)
    assert (status, "--label-map" in log) == (1, True)


def test_a_trained_model_in_a_folder_named_starter_is_still_found(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "starter").mkdir()
    assert starters.is_starter("starter")
    (tmp_path / "starter" / "format.json").touch()
    assert not starters.is_starter("starter")
    assert starters.is_starter(starters.folder_of(None))


@pytest.mark.parametrize("model", [Path("starter"), "./starter", "starter-multi"])
def test_a_missing_folder_like_a_starters_name_says_how_to_name_one(tmp_path, monkeypatch, model):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UpstanderError, match=r"no folder starter.*name and not a path: starter, "):
        Detector.load(model)
