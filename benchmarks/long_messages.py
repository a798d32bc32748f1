"""How a model does on long comments, and on abuse that follows many harmless words."""

import argparse
import random
from pathlib import Path

import numpy as np

from benchmarks.quality import corpora
from upstander import Detector
from upstander_detector.text.windows import WHOLE_WORDS

TRIALS = 120
PADDINGS = (80, 400)


def padded(detector: Detector, data: Path, part: str) -> dict[str, corpora.Sample]:
    """Everyday tweets that the model allows, with and without abuse that it flags after them."""

    def given(action: str, texts: list[str]) -> list[str]:
        verdicts = detector.predict(texts)
        return [text for text, v in zip(texts, verdicts, strict=True) if v.action == action]

    dice, samples = random.Random(0), corpora.english(data, part, TRIALS).values()
    abuse = given("flag", [text for sample in samples for text, harmful in sample if harmful])
    abuse = dice.sample(abuse, min(TRIALS, len(abuse)))
    tweets = given("allow", [text for text, _ in corpora.everyday(data, part)[:2000]])
    found = {}
    for words in PADDINGS:
        fillers = [
            " ".join(". ".join(dice.choices(tweets, k=words)).split()[:words]) for _ in abuse
        ]
        found[f"{words} words of everyday tweets"] = [(filler, False) for filler in fillers] + [
            (f"{filler}. {text}", True) for filler, text in zip(fillers, abuse, strict=True)
        ]
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data", type=Path, help="as for benchmarks.quality")
    parser.add_argument("--part", choices=corpora.PARTS, default="test")
    given = parser.parse_args()
    detector, comments = Detector.load(given.model), corpora.comments(given.data, given.part)
    long = [row for row in comments if len(row[0].split()) > WHOLE_WORDS]
    print("| Messages | Harmless | Flagged | Queued | Abusive | Flagged | Queued |")
    print("|---|---|---|---|---|---|---|")
    samples = {"Long forum comments": long} | padded(detector, given.data, given.part)
    for name, sample in samples.items():
        actions = np.array([v.action for v in detector.predict(text for text, _ in sample)])
        harmful, cells = np.array([harmful for _, harmful in sample]), [name]
        for side in (actions[~harmful], actions[harmful]):
            shares = np.mean(side == "flag"), np.mean(side != "allow")
            cells += [str(len(side)), *(f"{share:.0%}" for share in shares)]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
