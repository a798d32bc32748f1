import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from upstander_detector.evaluation.bias import bias
from upstander_detector.evaluation.bootstrap import Ranking
from upstander_detector.evaluation.identities import named_groups
from upstander_detector.evaluation.metrics import evaluation


def test_a_weighted_auc_with_ties_is_scikit_learns():
    random = np.random.default_rng(0)
    positive, weights = random.random(300) < 0.4, random.integers(0, 4, 300).astype(float)
    scores = (random.random(300) + positive / 3).round(1)
    expected = roc_auc_score(positive, scores, sample_weight=weights)
    assert Ranking(scores, positive, ~positive).auc(weights) == pytest.approx(expected)


def test_bpsn_shows_a_group_whose_harmless_messages_score_high():
    random = np.random.default_rng(0)
    harmful, inside = np.arange(900) % 2 == 0, np.arange(900) < 200
    harm = random.normal(size=900) + 2 * harmful + 2 * inside
    groups = {"high": range(200), "other": range(200, 400), "rare": range(400, 410)}
    found = bias(harmful, harm, groups)
    subsets = {"subgroup_auc": inside, "bpsn_auc": inside != harmful, "bnsp_auc": inside == harmful}
    for kind, rows in subsets.items():
        high, other, rare = (found["groups"][name][kind] for name in groups)
        assert high == pytest.approx(roc_auc_score(harmful[rows], harm[rows]))
        assert rare is None
        assert found[kind] == pytest.approx(((high**-5 + other**-5) / 2) ** -0.2)
        assert found["intervals"][kind][0] < found[kind] < found["intervals"][kind][1]
    assert found["groups"]["high"]["bpsn_auc"] < 0.7 < 0.95 < found["groups"]["high"]["bnsp_auc"]


def test_calibration_error_and_intervals_match_the_textbook():
    scores = np.repeat([[0.9, 0.1], [0.38, 0.62]], 500, 0)
    result = evaluation(np.repeat([0, 1, 1, 0], [350, 150, 350, 150]), scores, ["a", "b"])
    assert result["calibration_error"] == pytest.approx((0.2 + 0.08) / 2)
    assert [row["rows"] for row in result["reliability"]] == [500, 500]
    margin = 1.96 * (0.7 * 0.3 / 1000) ** 0.5
    for key in ("accuracy", "macro_f1"):
        assert result["intervals"][key] == pytest.approx([0.7 - margin, 0.7 + margin], abs=0.005)


def test_identity_terms_match_whole_words():
    assert named_groups("A Muslim woman's blackboard, in transit") == {"muslim", "women"}
