"""How often a model finds an abusive message that follows 400 harmless words."""

import argparse
import random
from pathlib import Path

from upstander import Detector
from upstander_client.data.bundled import bundled_examples
from upstander_client.data.table import Table

TRIALS = 30
WORDS = 400
# The bundled harmless sentences start with everyday ones. Most of the others name a group.
EVERYDAY = 100


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("data", type=Path, help="a file with SOSNet's labels")
    arguments = parser.parse_args()
    detector, dice = Detector.load(arguments.model), random.Random(0)

    def flagged(texts: list[str]) -> list[bool]:
        return [verdict.flagged for verdict in detector.predict(texts)]

    def those(texts: list[str], are_flagged: bool) -> list[str]:
        return [t for t, flag in zip(texts, flagged(texts), strict=True) if flag == are_flagged]

    tweets = [row.text for row in Table(arguments.data) if row.label != "not_cyberbullying"]
    abuse = those(dice.sample(tweets, 2 * TRIALS), True)[:TRIALS]
    harmless = those([e.text for e in bundled_examples() if e.label == "not_cyberbullying"], False)
    print(
        "| Harmless words | Flagged by themselves | Flagged with abuse after them |\n|---|---|---|"
    )
    for name, pool in (("everyday", harmless[:EVERYDAY]), ("naming groups", harmless[EVERYDAY:])):
        fillers = [" ".join(". ".join(dice.choices(pool, k=99)).split()[:WORDS]) for _ in abuse]
        found = flagged([f"{text}. {tweet}" for text, tweet in zip(fillers, abuse, strict=True)])
        print(
            f"| {name} | {sum(flagged(fillers))} of {len(abuse)} | {sum(found)} of {len(abuse)} |"
        )


if __name__ == "__main__":
    main()
