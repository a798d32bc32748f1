"""The one rule for what is done with a message, and what a quotation changes."""

from itertools import combinations

import pytest

from tests.unit.detector.scripted import scripted
from upstander_detector.detector import Detector
from upstander_detector.model.rules import Danger

WORDS = ("loser", "meh", "stab", "shoot", "overdose", "tired", "scared")
MIXES = [" ".join(("so", *words)) for n in range(4) for words in combinations(WORDS, n)]


@pytest.fixture(scope="module")
def detector(tiny_starter):
    return scripted(tiny_starter)


def outcome(detector, text):
    (verdict,) = detector.predict(text)
    return verdict.action, [*verdict.dangers], verdict.accuses


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("hello", ("allow", [], False)),
        ("", ("allow", [], False)),
        ("meh", ("review", [], True)),
        ("loser", ("flag", [], True)),
        ("stab", ("review", ["threat"], True)),
        ("shoot", ("review", [], True)),
        ("stab loser", ("flag", ["threat"], True)),
        ("overdose", ("review", ["self_harm"], False)),
        ("tired", ("review", [], False)),
        ("scared meh", ("review", ["at_risk"], False)),
    ],
)
def test_one_rule_gives_the_action_the_dangers_and_whether_it_accuses(detector, text, expected):
    assert outcome(detector, text) == expected


@pytest.mark.parametrize("review", [0.25, 0.999])
def test_no_danger_is_allowed_whatever_a_sites_thresholds(detector, review):
    own = detector.calibration.model_copy(update={"review": review, "flag": max(review, 0.5)})
    texts = [*MIXES, *(f"> {mix}\n\nplease stop" for mix in MIXES)]
    verdicts = Detector(detector.model, own).predict(texts)
    assert {v.action for v in verdicts if v.dangers} - {"flag"} == {"review"}
    for verdict in verdicts:
        assert verdict.flagged == (verdict.action == "flag")
        assert verdict.dangers.items() <= verdict.likely.items()


def test_a_danger_cannot_be_stored_below_its_review():
    with pytest.raises(ValueError, match="must not be above"):
        Danger(danger=0.3, review=0.5)


@pytest.mark.parametrize(
    "quoting",
    ["> {}\n\n{}", "[quote=sam]{}[/quote]{}", "<blockquote>{}</blockquote>{}"],
)
def test_objecting_to_abuse_is_not_flagged_and_a_quote_hides_nothing(detector, quoting):
    (objection,) = detector.predict(quoting.format("you loser", "please stop"))
    assert (objection.action, objection.accuses, objection.by_quotation) == ("review", False, True)
    assert objection.harm == detector.predict("please stop")[0].harm
    assert outcome(detector, quoting.format("hello", "loser")) == ("flag", [], True)
    assert outcome(detector, quoting.format("you loser", "")) == ("flag", [], True)
    assert outcome(detector, quoting.format("stab", "lol")) == ("review", ["threat"], False)
    assert detector.predict(quoting.format("hello", "thanks")) == detector.predict("thanks")


def test_a_quotation_leaves_its_neighbours_verdicts_alone(detector):
    texts = ["hello", "> loser\n\nstop", "stab", "> scared\n\nloser", "", "> hi\n\nmeh"]
    assert detector.predict(texts) == [detector.predict(text)[0] for text in texts]
