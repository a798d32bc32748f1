import random
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from upstander.starter import calibrate, distress, joining, mining, recipes, targets, written
from upstander.starter.corpora import Row
from upstander.starter.targets import Example
from upstander_detector.model.starters import OUTPUTS


def example(text, source="everyday_sms", **values):
    return Example(source, text, {name: (values.get(name, 0.0), 1.0) for name in OUTPUTS})


def test_harmless_words_never_lower_a_joined_target_and_never_raise_one():
    pieces = [example("you freak", "cad", harmful=0.7), example("see you at six", harmful=0.02)]
    found = list(joining.joined(pieces, 200, random.Random(0)))
    abusive = [e.value("harmful") for e in found if "you freak" in e.text]
    harmless = [e.value("harmful") for e in found if "you freak" not in e.text]
    assert (min(abusive) >= 0.7, max(harmless)) == (True, 0.02)
    assert all("see you at" in e.text for e in found)


def test_neither_length_nor_punctuation_tells_a_post_at_risk_from_another():
    plain = "i am tired but i am off to the shops now "
    yes = Row("suicidal_posts", plain * 20 + "i want to die", {"self_harm": 1.0})
    no = Row("suicidal_posts", plain, {"self_harm": 0.0})
    found = distress.examples([yes, no], 2000, random.Random(0))
    noes, yeses = ([e.text for e in found if (e.value("self_harm") > 0) == s] for s in (0, 1))
    assert np.mean(["." in t for t in yeses]) == pytest.approx(
        np.mean(["." in t for t in noes]), abs=0.08
    )
    for side in (yeses, noes):
        words = np.array([len(text.split()) for text in side])
        assert min(np.mean(words <= 14), np.mean(words >= 28)) > 0.15


def test_mining_finds_false_alarms_and_leaves_what_may_be_true():
    opinion = dict.fromkeys(OUTPUTS, 0.0)
    texts = ["off to bed", "i want to kill myself", *(f"lunch at {n}" for n in range(50))]
    rows = [targets.example(Row("everyday_sms", text, {}), opinion, None) for text in texts]
    opinions = [opinion | {"self_harm": 0.9 * (n < 2)} for n in range(len(rows))]
    found = mining.mistakes(rows[::-1], opinions[::-1], 40)
    assert "off to bed" in {e.text for e in found if e.targets["self_harm"] == (0, 1)}
    assert "i want to kill myself" not in {e.text for e in found}


def test_a_threshold_gives_its_rate_of_false_alarms():
    everyday = np.random.default_rng(0).normal(-6, 2, (200_000, len(OUTPUTS)))
    scores = dict(zip(OUTPUTS, expit(everyday).T, strict=True))
    rules = calibrate.rules(everyday)
    assert np.mean(scores["harmful"] >= rules.review) == pytest.approx(calibrate._REVIEWED, rel=0.1)
    for name, at in rules.dangers.items():
        danger, doubt = calibrate._DANGER_AND_DOUBT[name]
        assert np.mean(scores[name] >= at.danger) <= 1.1 * danger
        assert np.mean(scores[name] >= at.review) == pytest.approx(doubt, rel=0.1)


def test_whoever_tells_of_a_danger_is_not_taught_as_the_bully():
    told = [s for s in written.sentences() if s.kind.startswith("telling of")]
    assert len(told) > 200
    assert all(s.answers["harmful"] < 0.1 and s.answers["at_risk"] > 0.9 for s in told)


def test_other_settings_in_any_stage_never_go_on_from_the_same_work():
    small = recipes.SMALL
    other = replace(small, start=replace(recipes.DRAFT, learning_rate=0.1))
    assert len({small.key, small.times(1).key, small.times(2).key, other.key}) == 3
    assert small.times(2).start.teachers[1].passes == 2 * recipes.LARGE.passes
