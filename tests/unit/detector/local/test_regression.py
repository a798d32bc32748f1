import numpy as np
import pytest
from scipy.optimize import approx_fprime
from sklearn.linear_model import LogisticRegression

from upstander_detector.local.regression import VARIANCES, Problem, cross_validated


def problem(harmful, inputs, odds=0.0):
    prior = np.column_stack([odds + np.zeros(len(harmful)), np.zeros(len(harmful))])
    targets = np.column_stack([harmful, ~harmful]).astype(np.int8)
    calm, doubted = np.array([False, True]), np.zeros(len(harmful), bool)
    return Problem.of(inputs.astype(np.float32), prior, calm, targets, doubted)


def drawn(harmful, harmless, seed=0, bias=0.0):
    """The start reads one telling input well, and knows nothing of another."""
    random, sides = np.random.default_rng(seed), np.repeat([True, False], [harmful, harmless])
    sides = random.permutation(sides)
    known, unknown = random.normal(size=(2, len(sides))) + np.where(sides, 0.8, -0.8)
    return problem(sides, np.column_stack([unknown, np.ones(len(sides))]), 1.6 * known + bias)


def test_the_fit_is_scikit_learns():
    random = np.random.default_rng(0)
    inputs = random.normal(size=(300, 20)) * random.uniform(0.1, 3, 20)
    harmful = inputs[:, :3].sum(1) + random.logistic(size=300) > 0
    found = problem(harmful, inputs).fit(0.5)
    # Two logits share the odds, so together they have twice the variance.
    expected = LogisticRegression(C=1, fit_intercept=False, tol=1e-8).fit(inputs, harmful).coef_[0]
    assert found[:, 0] - found[:, 1] == pytest.approx(expected, abs=0.01)


def test_the_slopes_are_the_losss_for_sets_of_labels_and_for_labels_not_asked():
    targets = np.array([[1, 0, 0, 0], [0, 0, 1, 1], [0, 1, 1, 0], [-1, 0, 1, -1]], np.int8)
    logits = np.random.default_rng(0).normal(size=(4, 4))
    given = Problem.of(np.zeros((4, 1)), logits, np.arange(4) < 2, targets, np.zeros(4, bool))
    powers = np.exp(logits)
    chances = (powers * (targets == 1)).sum(1) / (powers * (targets >= 0)).sum(1)
    assert given.loss(logits)[0] == pytest.approx(-np.log(chances).sum())
    for each in (given, given.anchored(2.0), given.balanced(np.arange(1.0, 5), True)):
        numeric = approx_fprime(logits.ravel(), lambda x, p=each: p.loss(x.reshape(4, 4))[0])
        assert each.loss(logits)[1].ravel() == pytest.approx(numeric, abs=1e-5)


@pytest.mark.parametrize("counts", [(400, 0), (380, 20), (20, 380), (0, 400)])
def test_how_many_of_a_sample_are_harmful_moves_no_verdict_for_the_worse(counts):
    sample, test = drawn(*counts), drawn(3000, 3000, seed=1)
    correction = sample.balanced(np.ones(400), True).fit(10)
    for side in (0, 1):
        rows = test[test.harm == side]
        before, after = ((rows.scores(c)[:, 0] > 0.5) != side for c in (None, correction))
        assert after.mean() <= before.mean() + 0.01


def test_a_start_that_flags_most_harmless_messages_is_mended_unless_a_queue_chose_them():
    sample, calm = drawn(200, 200, bias=3), drawn(0, 2000, seed=1, bias=3)
    mended, kept = (sample.balanced(np.ones(400), shift).fit(10) for shift in (True, False))
    alarms = [(calm.scores(c)[:, 0] > 0.5).mean() for c in (mended, kept, None)]
    assert alarms[0] < 0.2 < alarms[1] < alarms[2]


def test_cross_validation_scores_each_message_by_a_fit_that_never_saw_it():
    random = np.random.default_rng(0)
    noise = problem(random.random(100) < 0.5, random.normal(size=(100, 300)))
    (trial,) = cross_validated(noise, noise[:0], [100])
    assert ((noise.scores(noise.fit(100))[:, 0] > 0.5) == noise.harm).all()
    assert ((trial.scores[:, 0] > 0.5) == noise.harm).mean() < 0.65
    assert [t.variance for t in cross_validated(noise, noise[:0], VARIANCES)] == [0]
