import numpy as np
import pytest
from scipy.special import softmax

from upstander_common.errors import UpstanderError
from upstander_detector.evaluation.calibration import harm_of, tempered
from upstander_detector.evaluation.fit import Targets, fit_calibration, fit_temperature

HARMLESS = np.array([True, False, False])


def drawn(rows, seed, sharpness=1.0):
    """Labels that follow the scores exactly when `sharpness` is 1."""
    random = np.random.default_rng(seed)
    logits = random.normal(size=(rows, 3)) * 2
    return (logits + random.gumbel(size=(rows, 3))).argmax(1), softmax(logits * sharpness, 1)


@pytest.mark.parametrize("sharpness", [0.3, 1, 4])
def test_the_temperature_undoes_a_known_distortion(sharpness):
    assert fit_temperature(*drawn(8000, 0, sharpness)) == pytest.approx(sharpness, rel=0.05)


def test_a_file_without_mistakes_does_not_make_the_model_certain():
    scores = np.tile([[0.9, 0.1], [0.1, 0.9]], (100, 1))
    assert 0.99 < tempered(scores, fit_temperature(scores.argmax(1), scores)).max() < 0.999


def test_the_targets_hold_on_new_messages_nineteen_times_in_twenty():
    truth, scores = drawn(60_000, 999)
    alarms, missed = [], []
    for seed in range(100):
        fitted = fit_calibration("m", *drawn(1500, seed), HARMLESS, Targets(0.02, 0.05))
        harm = harm_of(tempered(scores, fitted.temperature), HARMLESS)
        alarms.append((harm[truth == 0] >= fitted.flag).mean())
        missed.append((harm[truth != 0] < fitted.review).mean())
    for found, target in ((alarms, 0.02), (missed, 0.05)):
        assert np.mean(np.array(found) > target) <= 0.09
        assert np.mean(found) > target / 3


def test_too_few_rows_are_refused_with_what_they_could_support():
    Targets(0.02, 0.05).check(np.repeat([False, True], [149, 59]))
    with pytest.raises(UpstanderError, match=r"needs 149 distinct harmless.* 100\..*ask for 3\.0%"):
        Targets(0.02, 0.05).check(np.repeat([False, True], [100, 59]))
    with pytest.raises(UpstanderError, match=r"needs 59 distinct harmful.* 0\. Label more\.$"):
        Targets(0.02, 0.05).check(np.zeros(149, bool))


def test_a_target_that_no_threshold_meets_is_refused():
    truth, scores = drawn(900, 0)
    scores[np.flatnonzero(truth == 0)[:30]] = (0, 1, 0)
    with pytest.raises(UpstanderError, match="no threshold meets"):
        fit_calibration("m", truth, scores, HARMLESS, Targets(0.02, 0.05))
