import numpy as np

from benchmarks import fairness
from upstander_detector.sentences import frames
from upstander_detector.text.normalise import normalise


def test_no_groups_name_predicts_hostility_in_the_public_sentences():
    sentences = frames.public_sentences()
    for group in frames.read(frames.GROUPS):
        hostile = [h for text, h in sentences.items() if group["they"] in text]
        assert 0.25 < np.mean(hostile) < 0.65, group


def test_the_benchmarks_sentences_and_new_groups_are_not_trained_on():
    trained = {text.rstrip(".!").lower() for text in frames.public_sentences()}
    rows = [row for half in (0, 1) for rows in fairness.written(half).values() for row in rows]
    assert not trained & {normalise(text).text.rstrip(".!").lower() for text, _ in rows}
    for group in frames.read(fairness.NEW_GROUPS):
        assert not [text for text in trained if group["they"].lower() in text]
