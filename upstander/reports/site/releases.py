"""What left a site, as its report lists and explains it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

DECLINED = "error code: "
UNKNOWN_RECIPIENT = "not recorded"

_FREE = "It does not depend on any message, and costs no ε."
_OF_A_SUM = f"A step of a secure sum, which hides this site's update among others'. {_FREE}"
_EXACT = "It has no noise, which this site allowed by declaring its data public."
# By how each kind begins. The first that fits is taken.
_MEANINGS = {
    "label count": "How many messages have each label, with noise. It is counted in ε.",
    "update": (
        "A list of numbers that says how the model should change. Each message's part in it is "
        "capped, and noise is added. It is counted in ε."
    ),
    "masked update": (
        "An update, scrambled so that the server can read only the sum of several sites'. It is "
        "counted in ε."
    ),
    "held-out score": (
        "How many of the messages that were set aside the model got right and wrong, with noise. "
        "It is counted in ε."
    ),
    "mean features": f"Averages over text that comes with Upstander. {_FREE}",
    "receipt for the model": f"An empty reply, which says that a model arrived. {_FREE}",
    "certificate": f"This site's proof of who it is. {_FREE}",
    "public keys": _OF_A_SUM,
    "sealed shares": _OF_A_SUM,
    "signed list of survivors": _OF_A_SUM,
    "shares for unmasking": _OF_A_SUM,
    "declaration that the data is public": "It tells the server that it may ask for exact figures.",
    "exact scores of features": "Which of a model's inputs matter most here. It has no noise.",
    "exact mean features": f"Averages over this site's messages. {_EXACT}",
    "exact fusion weights": f"How much each of a model's members should count. {_EXACT}",
    "exact score": f"How many messages of each label got each verdict. {_EXACT}",
    "exact temperature": f"One number, which says how far to trust the model's scores. {_EXACT}",
    DECLINED: "A fixed code in place of an answer. The reason behind it stays here.",
}

Release = Mapping[str, Any]


@dataclass(frozen=True)
class Total:
    """Releases that are alike."""

    run: str | None
    kind: str
    recipient: str
    times: int
    size: int
    first: str
    last: str


def recipient(release: Release) -> str:
    return release.get("to") or UNKNOWN_RECIPIENT


def totals(sent: Iterable[Release]) -> list[Total]:
    alike: dict[tuple[str | None, str, str], list[Release]] = {}
    for release in sent:
        alike.setdefault((release["run"], release["kind"], recipient(release)), []).append(release)
    return [
        Total(*key, len(all_), sum(r["bytes"] for r in all_), all_[0]["time"], all_[-1]["time"])
        for key, all_ in alike.items()
    ]


def stretches(sent: Sequence[Release], by_run: bool) -> list[tuple[str, list[Release]]]:
    """The releases in order, parted wherever the recipient changes."""
    parts = groupby(sent, lambda release: (recipient(release), by_run and release["run"]))
    return [(to, list(releases)) for (to, _), releases in parts]


def meanings(sent: Iterable[Release], noised: bool) -> dict[str, str]:
    """Of the kinds that occur. Unless all were `noised`, noise is promised for none."""
    found = {}
    for kind in dict.fromkeys(release["kind"] for release in sent):
        words = next((words for start, words in _MEANINGS.items() if kind.startswith(start)), None)
        if words and not noised and "counted in ε" in words:
            words += " In a run whose ε is unbounded, there was no secret noise."
        found[kind] = words or "This version of Upstander does not know this kind of release."
    return found
