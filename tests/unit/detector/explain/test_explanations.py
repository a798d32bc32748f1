import json
import sys

import numpy as np
import pytest
from lime.lime_text import LimeTextExplainer
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score
from sklearn.model_selection import LeaveOneOut, cross_val_predict

from tests.fitted import save_fitted
from tests.unit.detector.scripted import scripted
from upstander import Detector, UpstanderError
from upstander.reports.explanation import Finding, explained_part, quality, verdict_page
from upstander_detector.detector import Explanation
from upstander_detector.explain.drivers import drivers
from upstander_detector.explain.lime import RIDGE, fit, perturbations, quick, sampled
from upstander_detector.explain.words import Passage, Word
from upstander_detector.text.normalise import normalise


@pytest.fixture(scope="module")
def detector(tmp_path_factory, make_plan):
    return Detector.load(save_fitted(tmp_path_factory.mktemp("explained") / "model", make_plan()))


def passage(text):
    return Passage(text, normalise(text), normalise(text).text)


def log_odds(detector, text):
    (verdict,) = detector.predict(text)
    return np.log(verdict.scores["rude"] / verdict.scores["none"])


def test_lime_recovers_a_linear_score_and_removes_a_repeated_word_everywhere():
    true = {"one": 2.0, "two": -1.0, "three": 0.5, **dict.fromkeys(["aa", "bb", "cc", "dd"], 0.0)}
    words = passage("One two aa bb three cc one dd")

    def score(texts):
        return np.array([sum(map(true.get, set(text.lower().split()))) for text in texts])

    weights, r2 = quick(words, score)
    assert weights == pytest.approx([2, -1, 0, 0, 0.5, 0, 0], abs=0.01)
    assert r2 > 0.999
    assert [word.word for word in words.words(weights)[:3]] == ["One", "one", "two"]


def test_in_a_short_message_two_words_that_are_each_enough_share_the_weight():
    def score(texts):
        return np.array([4.0 * ("nobody" in text or "loser" in text) for text in texts])

    weights, _ = quick(passage("nobody wants you here loser"), score)
    assert weights == pytest.approx([2, 0, 0, 0, 2], abs=0.01)


@pytest.mark.parametrize("terms", [1, 2, 5, 6, 7, 8, 9, 30, 256])
def test_no_perturbation_comes_twice_and_there_are_more_than_weights(terms):
    kept = perturbations(terms)
    assert len(np.unique(kept, axis=0)) == len(kept) > terms
    assert kept[0].all()


def test_the_fit_is_scikit_learns_and_its_errors_are_those_of_leaving_each_row_out():
    kept, dice = perturbations(12), np.random.default_rng(0)
    scores, closeness = np.tanh(~kept @ dice.normal(size=12)), dice.random(len(kept))
    weights, errors = fit(kept, scores, closeness, RIDGE)
    assert weights == pytest.approx(Ridge(RIDGE).fit(kept, scores, closeness).coef_)
    held_out = cross_val_predict(
        Ridge(RIDGE), kept * 1.0, scores, cv=LeaveOneOut(), params={"sample_weight": closeness}
    )
    assert errors == pytest.approx(scores - held_out)


def numbered(count):
    return passage(" ".join(f"x{chr(97 + n // 26)}{chr(97 + n % 26)}" for n in range(count)))


@pytest.mark.parametrize("method", [quick, lambda words, score: sampled(words, score, 60)])
def test_r2_is_not_raised_by_fitting_noise(method):
    dice = np.random.default_rng(0)
    assert method(numbered(40), lambda texts: dice.normal(size=len(texts)))[1] < 0


def test_the_weights_hold_when_half_of_the_words_are_removed():
    """Three words of which any is nearly enough, so that removing one or two shows little."""
    words, dice = numbered(20), np.random.default_rng(1)

    def score(texts):
        return np.array([4 * np.tanh(sum(f"xa{c}" in text for c in "bhp")) for text in texts])

    weights, _ = quick(words, score)
    kept = np.array([dice.permutation(20) < 10 for _ in range(200)])
    found = score([words.keeping(row) for row in kept])
    whole = score([words.text])
    one_by_one = whole - score([words.keeping(row) for row in ~np.eye(20, dtype=bool)])
    ours, local = (r2_score(found, whole - ~kept @ each) for each in (weights, one_by_one))
    assert ours > 0.25 > 0 > local
    assert set(np.argsort(weights)[-3:]) == {1, 7, 15}


def test_with_perturbations_the_weights_are_those_of_the_lime_package(detector):
    text = "you are the idiot today"
    found = detector.explain(text, perturbations=200)

    def classify(texts):
        every = detector.model.scores([" ".join(each.split()) for each in texts]).scores
        return np.log(every[:, 1:] / every[:, :1])

    theirs = LimeTextExplainer(random_state=0).explain_instance(
        text, classify, [0], num_samples=200
    )
    assert {w.word: w.weight for w in found.words} == pytest.approx(dict(theirs.as_list(0)))
    assert (found.words[0].word, 0.5 < found.r2 < theirs.score) == ("idiot", True)
    assert found == detector.explain(text, perturbations=200)
    assert found != detector.explain(text, perturbations=100)
    assert detector.explain("idiot", perturbations=2).r2 == 0


@pytest.mark.parametrize("count", [0, 1, -5, 100_001, 2.5, "9"])
def test_a_number_of_perturbations_that_cannot_be_drawn_is_refused(detector, count):
    with pytest.raises(UpstanderError, match="from 2 to 100,000"):
        detector.explain("hello you", perturbations=count)


def test_perturbations_need_the_method_lime_and_its_package(detector, monkeypatch):
    with pytest.raises(UpstanderError, match="only the method lime"):
        detector.explain("hello you", "ig", perturbations=50)
    monkeypatch.setitem(sys.modules, "lime.lime_text", None)
    with pytest.raises(UpstanderError, match=r"needs lime, .* pip install"):
        detector.explain("hello you", perturbations=50)


@pytest.mark.parametrize(
    ("text", "part", "word", "headline"),
    [
        ("> you **lo**ser\n\nplease stop", "quotation", "lo**ser", "what it quotes may be abuse"),
        ("> you meh\n\nyou loser", "reply", "loser", "Flagged: harmful"),
        ("<b>you</b> <a href='/x'>loser</a>", "message", "loser", "Flagged: harmful"),
        ("so scared and meh", "message", "meh", "someone may be at risk"),
        ("stab and meh", "message", "meh", "it may be a threat"),
    ],
)
def test_the_part_that_gave_the_action_is_explained(tiny_starter, text, part, word, headline):
    detector = scripted(tiny_starter)
    found = detector.explain(text)
    finding = Finding.of(detector, text, found)
    assert (found.part, found.label) == (part, finding.verdict.label)
    assert (finding.words[0].word, finding.words[0].weight > 5) == (word, True)
    assert finding.headline.endswith(headline)
    assert (b'id="scope"' in verdict_page(text, finding)) == (part != "message")


def test_a_danger_is_explained_where_it_was_found(tiny_starter):
    detector, text = scripted(tiny_starter), "> I will stab him\n\nyou loser"
    threat = detector.explain(text, attribute="threat")
    assert (threat.part, threat.words[0].word) == ("quotation", "stab")
    assert detector.explain(text, attribute="insult").part == "reply"
    assert "--attribute threat" in Finding.of(detector, text, detector.explain(text)).advice


def test_the_commands_hand_the_detector_a_files_text_as_it_was_written(
    cli, tiny_starter, tmp_path, monkeypatch
):
    monkeypatch.setattr(Detector, "load", lambda _: scripted(tiny_starter))
    text = "<blockquote>you loser</blockquote>please stop"
    (data := tmp_path / "posts.jsonl").write_text(json.dumps({"text": text}))
    assert cli("predict", "--data", data)[1].split()[0] == "review"
    table = json.loads(cli("explain", "--data", data, "--json", "--perturbations", 50)[1])
    assert {label: row["messages"] for label, row in table["labels"].items()}["none"] == 1
    assert "what it quotes may be abuse" in cli("explain", text)[1]


@pytest.mark.parametrize("method", ["lime", "ig"])
def test_both_methods_find_the_telling_word_and_repeat_themselves(detector, method):
    text = "you are &quot;really the STUUUPID today"
    found = detector.explain(text, method)
    assert (found.label, found.words[0].word) == ("rude", "STUUUPID")
    assert found.words[0].weight > 0
    assert all(text[word.start : word.end] == word.word for word in found.words)
    assert found == detector.explain(text, method)
    assert (found.completeness_error is None) == (method == "lime")


def test_integrated_gradients_add_up_and_leave_the_model_as_it_was(detector, monkeypatch):
    text = "you are the idiot today"
    before, found = log_odds(detector, text), detector.explain(text, "ig")
    assert log_odds(detector, text) == before
    assert 0 <= found.completeness_error < 0.05
    # Texts with as many tokens have nearly one baseline, so the sums differ as the scores do.
    other = "you are the loser today"
    total = sum(w.weight for w in found.words)
    total -= sum(w.weight for w in detector.explain(other, "ig").words)
    gap = before - log_odds(detector, other)
    assert abs(gap) > 0.2
    assert total == pytest.approx(gap, abs=0.1)
    monkeypatch.setattr("upstander_detector.torch.attribution._STEPS", (2,))
    assert detector.explain(text, "ig").completeness_error > found.completeness_error + 1e-4


@pytest.mark.parametrize("method", ["lime", "ig"])
@pytest.mark.parametrize(("text", "words"), [("?!", 0), ("idiot", 1), ("[SEP] \ud800", 1)])
def test_a_message_of_one_word_or_none_is_explained(detector, method, text, words):
    found = detector.explain(text, method)
    assert len(found.words) == words
    assert np.isfinite([found.r2, *(word.weight for word in found.words)]).all()


def test_an_unknown_method_is_refused(detector):
    with pytest.raises(UpstanderError, match="lime or ig"):
        detector.explain("hello", "shap")


def explained(label, **weights):
    return Explanation(label, 1.0, [Word(word, 0, 1, weight) for word, weight in weights.items()])


def test_drivers_are_neither_the_commonest_words_nor_the_rarest():
    found = [explained("rude", the=0.5, thanks=-1) for _ in range(100)]
    found += [explained("rude", IDIOT=3), *[explained("rude", idiot=3)] * 3]
    table = drivers([*found, explained("rude", once=4)], ["none", "rude"])
    assert [(w.word, w.messages, w.weight) for w in table["rude"].words] == [
        ("idiot", 4, 3),
        ("the", 100, 0.5),
        ("once", 1, 4),
    ]
    assert (table["rude"].messages, table["none"].messages) == (105, 0)


def test_a_word_keeps_its_vowel_signs_apostrophes_and_asterisks():
    words = passage("हिन्दी don't f**k *so* @bob 😂").words(np.zeros(6))
    assert [word.word for word in words] == ["हिन्दी", "don't", "f**k", "so", "@bob", "😂"]


def test_only_a_long_message_is_said_to_be_explained_in_part(detector):
    short, long = '"you idiot!" &amp;', "thanks friend today " * 40 + "you stupid idiot loser"
    assert explained_part(short, detector.explain(short)) == (0, len(short))
    found = detector.explain(long)
    start, end = explained_part(long, found)
    assert long[start:end] == detector.model.runtime.reader.windows(long)[-1] != long
    assert b"Go to that passage" in verdict_page(long, Finding.of(detector, long, found))


def test_a_poor_fit_or_one_that_cannot_be_measured_is_put_in_words():
    words = [Word("a", 0, 1, 1.0), Word("b", 2, 3, 1.0)]
    assert quality(Explanation("rude", 0.95, words)) == "LIME's fit: R² = 0.95."
    assert "rough guide" in quality(Explanation("rude", 0.4, words))
    assert "too few" in quality(Explanation("rude", 0.0, words[:1]))
    assert "no words" in quality(Explanation("rude", 0.0, []))
