import numpy as np
import pytest

from upstander_detector.evaluation.metrics import evaluation


def test_figures_match_a_case_worked_by_hand():
    scores = np.array([[0.9, 0.1, 0], [0.4, 0.6, 0], [0.45, 0.55, 0], [0.2, 0.8, 0]])
    result = evaluation(np.array([0, 0, 1, 1]), scores, ["a", "b", "absent"])
    assert (result["rows"], result["accuracy"]) == (4, 0.75)
    assert result["confusion"] == [[1, 1, 0], [0, 2, 0], [0, 0, 0]]
    assert result["macro_f1"] == pytest.approx((2 / 3 + 4 / 5) / 2)
    assert result["per_class"]["b"] == pytest.approx(
        {"precision": 2 / 3, "recall": 1, "f1": 0.8, "roc_auc": 0.75, "pr_auc": 5 / 6, "support": 2}
    )
    assert result["per_class"]["absent"]["roc_auc"] is None
