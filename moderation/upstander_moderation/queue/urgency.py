"""Which messages need a person, and which come first.

An item's priority is the sum of three parts, and each outweighs all that follow: danger, how often
its target has been abused, and its harm.
"""

from bisect import bisect_right
from collections.abc import Collection
from typing import Literal

from upstander_detector.detector import Verdict

Reason = Literal["danger", "repeated", "single"]

DANGER, REPEATED = 100, 10
# An item moves up in steps, so that a new message seldom has to re-rank all before it.
REPEATS = (3, 6, 12, 24)


def dangers(verdict: Verdict) -> dict[str, float]:
    return verdict.dangers


def needs_a_person(verdict: Verdict) -> bool:
    return verdict.action != "allow" or bool(dangers(verdict))


def suggestion(verdict: Verdict, harmless: Collection[str]) -> str:
    """The likeliest label on the side that the action takes.

    Harm that is spread over several labels can leave a harmless one the likeliest of all. And
    someone who writes of hurting themselves is sent to a person without being called a bully.
    """
    harmful = verdict.accuses
    side = [label for label in verdict.scores if (label not in harmless) == harmful]
    return max(side, key=verdict.scores.__getitem__, default=verdict.label)


def base_priority(verdict: Verdict) -> float:
    found = dangers(verdict)
    return DANGER + max(found.values()) if found else verdict.harm


def boost(messages: int) -> int:
    """For an item whose target has had this many harmful messages."""
    return REPEATED * bisect_right(REPEATS, messages)


def reason(priority: float) -> Reason:
    return "danger" if priority >= DANGER else "repeated" if priority >= REPEATED else "single"
