"""How well explanations agree with the words that HateXplain's annotators marked."""

import argparse
import json
import random
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from sklearn.metrics import average_precision_score, f1_score

from upstander import Detector
from upstander_detector.detector import METHODS
from upstander_detector.explain.words import Word

TOP = 5


def marked_posts(path: Path) -> Iterator[tuple[str, np.ndarray]]:
    """Posts in a random order, each with the tokens that at least half its annotators marked."""
    posts = [json.loads(line) for line in path.read_bytes().splitlines()]
    random.Random(0).shuffle(posts)
    for post in posts:
        length = len(post["text"].split())
        marks = [marked for marked in post["rationales"] if len(marked) == length]
        if marks and (truth := np.mean(marks, 0) >= 0.5).any():
            yield post["text"], truth


def by_token(text: str, words: Sequence[Word]) -> np.ndarray:
    """Weights over the space-separated tokens that the rationales are given for."""
    spans = (match.span() for match in re.finditer(r"\S+", text))
    return np.array([sum(w.weight for w in words if w.start < b and a < w.end) for a, b in spans])


def agreement(truth: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    top = np.isin(np.arange(len(truth)), np.argsort(-weights, kind="stable")[:TOP])
    return f1_score(truth, top), average_precision_score(truth, weights)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data", type=Path, help="JSON Lines with text and rationales")
    parser.add_argument("--messages", type=int, default=100, help="how many to explain")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    arguments = parser.parse_args()
    detector, chance = Detector.load(arguments.model), np.random.default_rng(0)
    figures, seen = defaultdict(list), 0
    for text, truth in marked_posts(arguments.data):
        seen += 1
        # A rationale says why a post is abusive, which an explanation of "harmless" does not.
        if detector.predict(text)[0].label in detector.harmless:
            continue
        for method in arguments.methods:
            weights = by_token(text, detector.explain(text, method).words)
            figures[method].append(agreement(truth, weights))
        figures["random"].append(agreement(truth, chance.random(len(truth))))
        if len(figures["random"]) == arguments.messages:
            break
    used = len(figures["random"])
    print(f"{used} of {seen} posts with rationales got a harmful label, and were explained.\n")
    print(f"| Method | Token F1 of the top {TOP} | AUPRC |\n|---|---|---|")
    for method, rows in figures.items():
        means, errors = np.mean(rows, 0), np.std(rows, 0, ddof=1) / len(rows) ** 0.5
        cells = (f"{mean:.2f} ± {error:.2f}" for mean, error in zip(means, errors, strict=True))
        print(f"| {method} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
