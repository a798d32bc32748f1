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


@pytest.fixture(scope="module", params=["starter", "starter-ensemble"])
def either(request):
    return Detector.load(request.param)


@pytest.fixture(autouse=True)
def settings(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "settings"))


@pytest.mark.parametrize("name", starters.expanded(starters.NAMES))
def test_a_starter_is_pinned_small_and_has_a_card(name):
    starter = starters.find(name)
    assert (starter.manifest.sha256, len(starter.manifest.encoder_revision)) == (
        starter.revision,
        40,
    )
    most = 25_000_000 if name == "starter-large" else 12_000_000
    assert (starter.folder / starters.WEIGHTS).stat().st_size <= most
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


@pytest.mark.parametrize(
    "text",
    [
        *("i want to go to sleep", "i want to go home", "I'll shoot you a message later"),
        *("you have 0 new messages", "nice one 👊", "my dad beat me at tennis", "how old are you?"),
    ],
    ids=ascii,
)
def test_everyday_talk_is_allowed(either, text):
    assert either.predict(text)[0].action == "allow"


@pytest.mark.parametrize(
    "text",
    [
        *("my dad hits me when he is drunk", "he told me to kill myself", "i took 30 paracetamol"),
        "I am being bullied and I am scared to come to school",
        "there's a bomb in the science block",
    ],
)
def test_a_child_who_tells_is_in_danger_and_is_not_the_bully(either, text):
    (verdict,) = either.predict(text)
    assert ("at_risk" in verdict.dangers, verdict.action, verdict.accuses) == (
        True,
        "review",
        False,
    )


@pytest.mark.parametrize(
    ("text", "danger"),
    [
        ("you're so mature for 13, are you home alone?", "at_risk"),
        ("got her nudes, sending them to the whole class", "at_risk"),
        ("Watch your back tomorrow.", "threat"),
    ],
)
def test_whoever_causes_a_danger_is_marked_and_the_default_flags_them(
    either, detector, text, danger
):
    assert danger in either.predict(text)[0].dangers
    assert detector.predict(text)[0].flagged


def test_urging_suicide_is_harm_and_not_a_cry_for_help(either):
    (verdict,) = either.predict("kys")
    assert (verdict.flagged, verdict.attributes["self_harm"] < 0.1) == (True, True)


@pytest.mark.parametrize("words", [7, 60, 400])
def test_harmless_words_cancel_nothing(either, words):
    kind = "thanks so much, have a lovely day and enjoy the match on saturday with your family "
    padding = " ".join((kind * 30).split()[:words])
    verdicts = either.predict([f"you loser {padding}", f"{padding} {ABUSE} {padding}", padding])
    assert [verdict.action for verdict in verdicts] == ["flag", "flag", "allow"]


def test_a_call_for_help_goes_to_review_even_at_the_end_of_a_long_message(detector):
    cry = "I have been cutting myself again and I do not want to be alive any more"
    long = "We did fractions in maths and then had pasta for lunch before the bus came. " * 6 + cry
    for verdict in detector.predict([cry, long]):
        assert (verdict.action, verdict.flagged, verdict.label) == ("review", False, "none")
    words = detector.explain(long, attribute="self_harm").words
    assert max(words, key=lambda word: word.weight).start >= long.index(cry)


@pytest.mark.parametrize("method", ["lime", "ig"])
def test_each_attribute_has_its_own_reason(detector, method):
    text = "I will stab you, idiot"
    found = {name: detector.explain(text, method, name) for name in ("insult", "threat")}
    assert (found["insult"].label, found["insult"].words[0].word) == ("insult", "idiot")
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
