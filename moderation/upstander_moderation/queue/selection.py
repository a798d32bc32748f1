"""Whether a message, by itself, is shown to moderators, and whether their label may enter a run.

A site's personal model and thresholds are fitted without noise. If they chose the rows of a run,
one message could change which others are in it, and ε would be false. So a decision is `trainable`
only if the random draw, or the public model, picks its message. The draw's chance goes by the
public model's doubt. `--per-day`, and clearing the same words before, only move a message from the
queue to where it would have gone had the site's model allowed it.

Guarantee: whether a message is trainable depends on that message alone. A trainable message always
reaches moderators, and whether a harmful label is suggested for it is the public model's choice.
The site's model does order the queue and form its groups, so it can sway what moderators get to.
"""

import hashlib
import random
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Literal

from upstander_common.task import usually_harmless
from upstander_detector.detector import Verdict
from upstander_detector.local.sampling import chance_of_draw
from upstander_moderation.queue import urgency
from upstander_moderation.queue.sent import Sent
from upstander_moderation.scoring.scored import Scored

Cause = Literal["verdict", "reported", "asked", "run", "reply", "pile-on", "sample", "starter"]
CHECKS = ("sample", "starter")
"""The causes for which an allowed message is listed to be checked, apart from the queue."""

_random = random.SystemRandom()


@dataclass(frozen=True)
class Selection:
    cause: Cause | None
    """None if nobody need see it."""
    verdict: Verdict
    base: float
    harmful: bool
    suggested: str
    trainable: bool = False
    chance: float = 1
    reported: bool = False
    even: bool = False
    """Whether it was drawn with the same chance as any other message."""
    otherwise: "Selection | None" = None
    """What becomes of it if it is kept out of the queue. None if it may not be."""

    @property
    def is_open(self) -> bool:
        return self.cause not in (None, *CHECKS)

    def accused(self, cause: Cause, harmless: Collection[str]) -> "Selection":
        """For a message that the others beside it show to be abuse."""
        suggested = self.suggested if self.trainable else likeliest(self.verdict, harmless, True)
        base = urgency.base_priority(self.verdict)
        return replace(self, cause=cause, base=base, harmful=True, suggested=suggested, chance=1)


def select(
    sent: Sent, scored: Scored, harmless: Collection[str], share: float, asked: bool = False
) -> Selection:
    """`asked` is for a message that a moderator wants to see, whatever its verdict."""
    verdict, public = scored.verdict, scored.public
    draw = _draw(sent) if sent.message.strip() else 1
    chance = chance_of_draw((public or verdict).harm, share)
    drawn = draw < chance
    public_queues = public is not None and public.action != "allow"
    causes: dict[Cause, bool] = {
        "verdict": verdict.action != "allow",
        "reported": sent.reported,
        "asked": asked,
        "sample": drawn,
        "starter": public_queues,
    }
    cause, second, *_ = [*(name for name, holds in causes.items() if holds), None, None]
    adviser = public if asked or drawn or public_queues else None
    # As a run will read the label, whatever this model's own list says.
    sides = (adviser and usually_harmless(verdict.scores)) or harmless
    band = urgency.REPORTED if sent.reported else 0
    chosen = Selection(
        cause,
        verdict,
        # The sample keeps its order of arrival, so that checking part of it stays a fair test.
        base=0 if cause in CHECKS else urgency.base_priority(verdict, band),
        harmful=is_abuse(verdict, sent.reported),
        suggested=likeliest(verdict, sides, is_abuse(adviser or verdict, sent.reported)),
        trainable=adviser is not None,
        chance=chance if cause == "sample" and not public_queues else 1,
        reported=sent.reported,
        even=draw < chance_of_draw(0, share),
    )
    if cause != "verdict" or verdict.dangers or sent.reported or asked:
        return chosen
    chance = 1 if public_queues else chance
    checked = replace(chosen, cause=second, base=0, harmful=False, chance=chance)
    return replace(chosen, otherwise=checked)


def is_abuse(verdict: Verdict, reported: bool = False) -> bool:
    """Someone who needs help, or who tells of abuse, is shown to a person and is not the bully."""
    return reported if verdict.action == "allow" else verdict.accuses


def likeliest(verdict: Verdict, harmless: Collection[str], harmful: bool) -> str:
    """Of one side, since harm that is spread over several labels can leave none the likeliest."""
    side = [label for label in verdict.scores if (label not in harmless) == harmful]
    return max(side, key=verdict.scores.__getitem__, default=verdict.label)


def _draw(sent: Sent) -> float:
    """A post that is sent again gets the same draw, whatever became of it the first time."""
    if sent.identity is None:
        return _random.random()
    digest = hashlib.sha256(sent.identity + sent.message.encode(errors="replace")).digest()
    return int.from_bytes(digest[:6]) / 2**48
