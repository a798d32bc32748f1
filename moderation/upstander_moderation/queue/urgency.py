"""Which items come first. A priority is a band, which gives the reason, plus a score under 1."""

from bisect import bisect_right
from typing import Literal

from upstander_detector.detector import Verdict

Reason = Literal["danger", "reply", "repeated", "reported", "single"]

DANGER, REPLY, REPEATED, REPORTED = 100, 50, 10, 5
# Danger that is in no group, so that a raid on one person outranks no danger to another.
ALONE = 10
BANDS: dict[Reason, tuple[int, int]] = {
    "danger": (DANGER, 2 * DANGER),
    "reply": (REPLY, DANGER),
    "repeated": (REPEATED, REPLY),
    "reported": (REPORTED, REPEATED),
    "single": (0, REPORTED),
}
# An item moves up in steps, so that a new message seldom has to re-rank all before it.
REPEATS = (3, 6, 12, 24)


def base_priority(verdict: Verdict, band: int = 0) -> float:
    return DANGER + max(verdict.dangers.values()) if verdict.dangers else band + verdict.harm


def boost(messages: int) -> int:
    """For an item whose target has had this many harmful messages."""
    return REPEATED * bisect_right(REPEATS, messages)


def reason(priority: float) -> Reason:
    return next(name for name, (lowest, _) in BANDS.items() if priority >= lowest)
