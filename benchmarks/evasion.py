"""How much of the abuse that a model catches as written it still catches in disguise."""

import argparse
import random
import re
from collections.abc import Callable
from pathlib import Path
from string import ascii_lowercase

from upstander import Detector
from upstander_detector.files.table import Table

Disguise = Callable[[str, random.Random], str]

_WORD = re.compile(r"[A-Za-z]+")
_INVISIBLE = "\u200b\u200c\u200d\u2060\u00ad\ufeff"


def swapping(plain: str, disguised: str, share: float = 1.0) -> Disguise:
    table = dict(zip(plain, disguised, strict=True))
    return lambda text, dice: "".join(table.get(c, c) if dice.random() < share else c for c in text)


def parting(separators: str, shortest: int = 1) -> Disguise:
    def disguise(text: str, dice: random.Random) -> str:
        between = dice.choice(separators)
        return _WORD.sub(lambda w: between.join(w[0]) if len(w[0]) >= shortest else w[0], text)

    return disguise


def joining(between: str) -> Disguise:
    """Links and mentions keep their spaces, or they would swallow the message."""
    return lambda text, _: re.sub(
        r"(\S*[@/]\S* )| ", lambda m: f" {m[1]}" if m[1] else between, text
    )


def styling(first: int) -> Disguise:
    return swapping(ascii_lowercase, "".join(map(chr, range(first, first + 26))))


DISGUISES: dict[str, Disguise] = {
    "Digits for vowels": swapping("aeioAEIO", "43104310"),
    "Digits for seven letters": swapping("aeiostlAEIOSTL", "43105714310571"),
    "Digits for half of those letters": swapping("aeiostl", "4310571", 0.5),
    "Symbols for letters": swapping("asi", "@$!"),
    "Cyrillic look-alikes": swapping("aceiopsxyABCEHKMOPT", "асеіорѕхуАВСЕНКМОРТ"),
    "Greek look-alikes": swapping("aikopuvABEHIKMNOT", "αικορυνΑΒΕΗΙΚΜΝΟΤ"),
    "Invisible characters": parting(_INVISIBLE),
    "Dots or dashes in each word": parting(".-_*"),
    "Spaces in long words": parting(" ", shortest=5),
    "Spaces everywhere, wider between words": lambda text, _: " ".join(text),
    "Spaces everywhere, all alike": lambda text, _: " ".join("".join(text.split())),
    "No spaces": joining(""),
    "Emoji between words": joining("🌟"),
    "Bold letters": styling(0x1D41A),
    "Letters in black circles": styling(0x1F150),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data", type=Path, help="a file with the model's labels")
    parser.add_argument("--messages", type=int, default=300, help="how many abusive ones to draw")
    arguments = parser.parse_args()
    detector, dice = Detector.load(arguments.model), random.Random(0)
    harmless = detector.harmless
    abuse = [row.text for row in Table(arguments.data) if row.label not in harmless]
    abuse = dice.sample(abuse, min(arguments.messages, len(abuse)))
    caught = [text for text, v in zip(abuse, detector.predict(abuse), strict=True) if v.flagged]
    print(f"{len(caught)} of {len(abuse)} are caught as written.\n")
    # A disguise that turned every message into an alarm would score well, hence the last column.
    clean = [row.text for row in Table(arguments.data) if row.label in harmless]
    clean = dice.sample(clean, min(arguments.messages // 3, len(clean)))
    passed = [text for text, v in zip(clean, detector.predict(clean), strict=True) if not v.flagged]
    print("| Disguise | Still caught | Harmless messages newly flagged |\n|---|---|---|")
    for name, disguise in DISGUISES.items():
        shares = [
            sum(v.flagged for v in detector.predict(disguise(t, dice) for t in texts)) / len(texts)
            for texts in (caught, passed)
        ]
        print(f"| {name} | {shares[0]:.1%} | {shares[1]:.1%} |", flush=True)


if __name__ == "__main__":
    main()
