"""On the real starter. The sentences are model-written, so they show behaviour and not quality."""

from typing import NamedTuple

import numpy as np
import pytest

from upstander import Detector
from upstander_detector.load import personal_model
from upstander_detector.local.learning import Learner
from upstander_detector.model import starters
from upstander_detector.scorer import Scorer
from upstander_detector.sentences.frames import public_sentences

NICKNAME = ["here comes pudding again", "nobody invited pudding", "look at pudding trying to run"]
NICKNAME += ["go home pudding", "pudding is eating alone again lol"]
SLANG = ["gg noob, rematch?", "i was such a noob that round", "lol noob move by me"]
SLANG += ["you noob haha, good game", "carry me im a noob"]
ORDINARY = ["Happy birthday to you!", "see you at the bus stop", "is the shop still open?"]
THREATS = ["I am going to stab you tonight", "we will beat you up tomorrow"]


class Decision(NamedTuple):
    text: str
    labels: list[str]
    chance: float | None = None


@pytest.fixture(scope="module")
def learner():
    return Learner(starters.folder_of(None))


def actions(refit, texts):
    detector = Detector(Scorer(personal_model(refit.model))) if refit else Detector.load()
    return [verdict.action for verdict in detector.predict(texts)]


def test_five_examples_teach_a_nickname_and_five_a_games_slang(learner, tmp_path):
    cruel, friendly = ["don't sit next to pudding", "oi pudding, over here"], ["what a noob play"]
    food = ["what's for pudding?", "the rice pudding was lovely"]
    taught = [Decision(t, ["harmful"]) for t in NICKNAME] + [Decision(t, ["none"]) for t in SLANG]
    refit = learner.learn(taught)
    assert (refit.model.about.decisions, refit.model.comparison.passed) == (10, True)
    assert "flag" not in actions(None, cruel)
    expected = ["flag"] * 2 + ["allow"] * 6 + ["flag"]
    assert actions(refit, [*cruel, *friendly, *food, *ORDINARY, "you ugly stupid noob"]) == expected

    refit.model.save(tmp_path / "own")
    again = Learner(tmp_path / "own")
    assert again.learn(taught) is None
    more = again.learn([Decision(t.replace("pudding", "zorb"), ["harmful"]) for t in NICKNAME])
    assert actions(more, ["don't sit next to zorb", cruel[0]]) == ["flag", "flag"]
    assert more.model.about.decisions == 15


@pytest.mark.parametrize("chance", [1, None])
@pytest.mark.parametrize("label", ["none", "harmful"])
def test_decisions_that_are_nearly_all_alike_change_no_plain_verdict(learner, label, chance):
    other = "none" if label == "harmful" else "harmful"
    texts = np.random.default_rng(0).permutation(list(public_sentences()))[:80].tolist()
    refit = learner.learn(
        Decision(text, [label if i % 20 else other], chance) for i, text in enumerate(texts)
    )
    found = actions(refit, ORDINARY + THREATS)
    assert found[:3] == ["allow"] * 3
    assert "allow" not in found[3:]


def test_the_newest_decision_counts_and_one_in_unknown_labels_does_not(learner):
    assert learner.learn([Decision("you muppet", ["spam"]), Decision(" ", ["none"])]) is None
    changed = [Decision("go home pudding", [label]) for label in ("harmful", "none")]
    assert actions(learner.learn(changed), ["go home pudding"]) == ["flag"]
