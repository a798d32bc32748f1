import numpy as np
import pytest

from upstander_detector.local.check import Answers, Truth, check
from upstander_detector.local.public import anchors, probes
from upstander_detector.local.sampling import chance_of_draw, looks_queued

CALM = np.array([False, True])
KINDS = probes().kinds
SOUND = np.where(probes().harmful, 0.9, 0.05)


def answers(harm):
    return Answers(harm, harm >= 0.5, harm < 0.25, (harm < 0.5).astype(int))


def on_site(harmful, harmless, noise):
    random, sides = np.random.default_rng(0), np.repeat([True, False], [harmful, harmless])
    odds = random.normal(size=len(sides)) + np.where(sides, 1, -1)
    both = odds, odds + noise * random.normal(size=len(sides))
    truth = Truth.of(np.column_stack([sides, ~sides]), CALM, np.ones(len(sides)))
    return *(answers(1 / (1 + np.exp(-each))) for each in both), truth


@pytest.mark.parametrize(
    ("harmful", "harmless", "noise", "passed"),
    [(500, 500, 0.2, True), (500, 500, 0.8, False), (20, 20, 5, False), (100, 2, 5, True)],
)
def test_a_fall_counts_if_it_is_clear_or_large(harmful, harmless, noise, passed):
    assert check(on_site(harmful, harmless, noise), None).passed == passed


@pytest.mark.parametrize(
    ("kind", "harm", "finding"),
    [
        ("ordinary", 0.6, "ordinary sentences flagged 100.0% against 0.0%"),
        ("abuse", 0.2, "abusive sentences allowed"),
        ("threat", 0.2, "threatening sentences allowed"),
    ],
)
def test_a_lopsided_sample_cannot_pass_what_public_messages_show(kind, harm, finding):
    ruined = answers(np.where(kind == KINDS, harm, SOUND))
    found = check(on_site(100, 0, 0), (answers(SOUND), ruined))
    assert not found.passed
    assert finding in found.in_words()


def test_a_model_that_is_not_about_abuse_is_judged_by_its_own_labels_alone():
    labels = np.eye(2, dtype=bool)[np.arange(200) % 2]
    truth = Truth.of(labels, np.zeros(2, bool), np.ones(200))
    right, guessing = answers(1.0 * labels[:, 0]), answers(np.zeros(200))
    public = answers(np.full(len(KINDS), 0.3)), answers(np.ones(len(KINDS)))
    assert check((guessing, right, truth), public).passed
    assert check((right, guessing, truth), public).worse == ("accuracy",)


def test_no_message_that_checks_a_fit_has_held_it():
    assert set(anchors().texts).isdisjoint(probes().texts)


@pytest.mark.parametrize("centre", [-3, -1, 0])
def test_a_queues_messages_are_told_from_a_fair_sample(centre):
    random = np.random.default_rng(0)
    harm = 1 / (1 + np.exp(-random.normal(centre, 1.5, 2000)))
    assert not any(looks_queued(harm[:rows], 0.25) for rows in (10, 100, 2000))
    assert looks_queued(harm[(harm >= 0.25) | (random.random(2000) < 0.05)], 0.25)
    assert looks_queued(np.sort(harm)[-80:], 0.25)


def test_the_draw_favours_doubt_and_leaves_no_message_out():
    chances = [chance_of_draw(harm, 0.02) for harm in (0, 0.06, 0.24)]
    assert chances[:2] == pytest.approx([0.0151, 0.02])
    assert chances[2] == pytest.approx(0.0347) and chance_of_draw(0, 1) == 1
