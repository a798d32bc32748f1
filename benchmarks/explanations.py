"""How faithful explanations are: held-out R², and what deleting their top words does."""

import argparse
import random
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from scipy.special import logit
from sklearn.metrics import r2_score

from upstander import Detector
from upstander_detector.detector import Explanation
from upstander_detector.explain.words import term
from upstander_detector.files.table import Table

DELETED = 3
CHECKS = 24


def ranked(found: Explanation) -> list[str]:
    """The terms, from the strongest support for the label to the strongest objection."""
    words = sorted(found.words, key=lambda word: -word.weight)
    return list(dict.fromkeys(term(word.word) for word in words))


def without(text: str, found: Explanation, terms: Sequence[str]) -> str:
    """Every copy of each term is cut from the text as given."""
    for word in sorted(found.words, key=lambda word: -word.start):
        if term(word.word) in terms:
            text = text[: word.start] + text[word.end :]
    return text


def unseen(
    detector: Detector, text: str, found: Explanation, dice: random.Random
) -> dict[str, float]:
    """A check from outside: words are cut from the text as given, and `predict` scores the rest."""
    weights, figures = {term(word.word): word.weight for word in found.words}, {}
    terms = list(weights)
    half = len(terms) // 2
    sizes = {"two or three words": (2, 3), "up to half": (2, half), "half": (half, half)}
    for name, bounds in sizes.items():
        if len(terms) >= 8:
            cuts = [[], *(dice.sample(terms, dice.randint(*bounds)) for _ in range(CHECKS))]
            verdicts = detector.predict(without(text, found, cut) for cut in cuts)
            odds = logit([verdict.scores[found.label] for verdict in verdicts])
            predicted = odds[0] - [sum(map(weights.get, cut)) for cut in cuts]
            figures[f"R² on new removals of {name}"] = r2_score(odds[1:], predicted[1:])
    return figures


def deletions(
    detector: Detector, text: str, found: Explanation, dice: random.Random
) -> dict[str, float]:
    terms = ranked(found)
    if len(terms) <= DELETED:
        return {}
    choices = ([], terms[:DELETED], dice.sample(terms, DELETED))
    whole, *cut = detector.predict(without(text, found, chosen) for chosen in choices)
    figures = {}
    for name, verdict in zip(("the top three", "three at random"), cut, strict=True):
        figures[f"Fall in the score without {name}"] = (
            whole.confidence - verdict.scores[found.label]
        )
        figures[f"Label changes without {name}"] = float(verdict.label != found.label)
    return figures


def show(figures: Mapping[str, Sequence[float]]) -> None:
    print("| | Messages | Mean | 10th percentile | Median | 90th |\n|---|---|---|---|---|---|")
    for name, values in figures.items():
        cells = (np.mean(values), *np.percentile(values, (10, 50, 90)))
        print(f"| {name} | {len(values)} | {' | '.join(f'{cell:.3f}' for cell in cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data", type=Path)
    parser.add_argument("--messages", type=int, default=200)
    parser.add_argument("--method", choices=("lime", "ig"), default="lime")
    parser.add_argument("--perturbations", type=int, help="for the lime package")
    arguments = parser.parse_args()
    detector, dice = Detector.load(arguments.model), random.Random(0)
    texts = [row.text for row in Table(arguments.data, labelled=False)]
    dice.shuffle(texts)
    explain = partial(
        detector.explain, method=arguments.method, perturbations=arguments.perturbations
    )
    explain("This loads what the others need.")
    figures = defaultdict(list)
    for text in texts[: arguments.messages]:
        started = time.process_time()
        found = explain(text)
        row = {
            "Seconds of a core": time.process_time() - started,
            "The R² that it reports": found.r2,
        }
        if arguments.method == "ig":
            row["Completeness error"] = found.completeness_error
        row |= unseen(detector, text, found, dice)
        row |= deletions(detector, text, found, dice)
        for name, value in row.items():
            figures[name].append(value)
    show(figures)


if __name__ == "__main__":
    main()
