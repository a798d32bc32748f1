"""How long each piece of private work is allowed, and how much of it one unit can be.

Guarantee: every time comes from the plan, the request, the noised count and the probe.
"""

import hashlib
import logging
import math
from collections.abc import Iterable

import numpy as np

from upstander_client.privacy.query import Values
from upstander_client.protocol.probe import Probe
from upstander_client.recipes import Recipe
from upstander_common.plan import PhaseName, ResolvedPlan
from upstander_common.plan.events import count_noise
from upstander_common.plan.layout import Layout, Vector
from upstander_common.plan.newton import deepest
from upstander_common.unit import open_position
from upstander_common.wire.messages import Task
from upstander_detector.files.clean import Example
from upstander_detector.model.reader import Tokeniser
from upstander_detector.text.readings import Reading, read

UNIT_TOKENS = 1000
COUNTING_SECONDS = 1.0

_TYPICAL_TOKENS = 40
_LARGEST_UNIT = UNIT_TOKENS / _TYPICAL_TOKENS
_CHARACTERS_A_TOKEN = 6
# So that a few rows are hidden even where the count has next to no noise.
_SPARE_UNITS = 50
_MESSAGES_AN_AUTHOR = 4
_SLACK = 1.5
# For the machine's own jitter, and for a step's walk over the list of all units.
_REPLY_SECONDS, _STEP_SECONDS, _LISTING_SECONDS = 0.03, 0.002, 1e-6
_DROWNING_NOISE = 500

_log = logging.getLogger("upstander.privacy")


def within_bounds(recipe: Recipe, examples: Iterable[Example]) -> list[Example]:
    """What a private run trains on, as its model reads it."""
    reader = recipe.ensemble.reader
    return recipe.usable(bounded(examples, reader.rules.reading, reader.tokenisers[0]))


def bounded(examples: Iterable[Example], reading: Reading, tokeniser: Tokeniser) -> list[Example]:
    """Guarantee: a unit keeps `UNIT_TOKENS` at most, chosen with no regard to other units.

    Those are both ends of a long message, and as many of an author's messages as fit. One that
    cannot be read is left out, since an error would show that it is there.
    """
    room, kept = dict[str, int](), []
    for example in sorted(examples, key=lambda example: open_position(example.identity)):
        if (left := room.get(example.unit, UNIT_TOKENS)) <= 0:
            continue
        try:
            text, tokens = _within_bound(example, reading, tokeniser)
        except MemoryError:
            raise
        except Exception:
            _log.exception("A message cannot be read, and is left out of this run.")
            continue
        room[example.unit] = left = left - max(tokens, _TYPICAL_TOKENS)
        if left >= 0:
            kept.append(example.with_text(text, reading))
    return kept


def _within_bound(example: Example, reading: Reading, tokeniser: Tokeniser) -> tuple[str, int]:
    """A long message is cut before it is read, which takes time too."""
    most = _CHARACTERS_A_TOKEN * UNIT_TOKENS
    if len(raw := example.row.text) > most:
        text = read(_ends(raw, most), reading).own.text
    else:
        text = example.under(reading).text
    while (tokens := len(tokeniser.tokenise([text])[0])) > UNIT_TOKENS:
        text = _ends(text, len(text) * UNIT_TOKENS // tokens * 19 // 20)
    return text, tokens


def _ends(text: str, length: int) -> str:
    half = length // 2
    return text if len(text) <= length else f"{text[:half]} {text[len(text) - half :]}"


def drowned(plan: ResolvedPlan, counts: Values) -> bool:
    """Whether the count is lost in noise of thousands of rows. A deadline would have to cover them
    all, for an update that says next to nothing. So such a site sends the noise alone.
    """
    return plan.resolved.noise.count >= _DROWNING_NOISE and counts.sum() < 5 * count_noise(plan)


class Deadlines:
    """Hold the ensemble's lock to use one."""

    def __init__(self, plan: ResolvedPlan, probe: Probe, counts: Values) -> None:
        self._plan, self._probe = plan, probe
        # With the slack, the true count is over this less than once in a billion runs.
        most = max(float(counts.sum()), 0) + 3 * count_noise(plan) + _SPARE_UNITS
        self._units = 0 if drowned(plan, counts) else most
        self._size = _MESSAGES_AN_AUTHOR if plan.privacy.unit == "author" else 1
        self._held_out = self._units * plan.evaluation.holdout / (1 - plan.evaluation.holdout)
        self._heads = Layout(plan.resolved.tensors).trained("heads")
        self._read_under = b""

    def preparing(self) -> float:
        """As if nothing were in the cache, since a server can see to that."""
        return _REPLY_SECONDS + self._messages(self._units + self._held_out) * self._probe.encoding

    def scoring(self, weights: Vector) -> float:
        cost = self._probe.cost("evaluation", weights)
        return _REPLY_SECONDS + self._messages(self._held_out) * (cost.each + cost.first)

    def training(self, task: Task, weights: Vector) -> float:
        phase, needed = task.phase, deepest(self._plan, task.phase, task.rows)
        cost, steps = self._probe.cost(needed, weights), self._plan.steps(phase)
        rate = self._plan.phase(phase).sample_rate
        batch = self._messages(rate * self._units)
        step = _STEP_SECONDS + _LISTING_SECONDS * self._units + batch * cost.each
        if needed == "adapters":
            first = steps * batch
        elif rate < 1 or self._read_under != self._below_heads(weights):
            first = min(steps * batch, self._messages(self._units))
        else:
            first = 0
        return _REPLY_SECONDS + steps * step + first * cost.first

    def trained(self, phase: PhaseName, weights: Vector) -> None:
        """What the heads read is kept for as long as all below them stays the same."""
        self._read_under = self._below_heads(weights) if phase == "heads" else b""

    def _messages(self, units: float) -> float:
        """Of typical length: a Poisson draw of about so many units, and one of the largest."""
        return _SLACK * (units + 2 * math.sqrt(units)) * self._size + _LARGEST_UNIT * bool(units)

    def _below_heads(self, weights: Vector) -> bytes:
        return hashlib.sha256(np.ascontiguousarray(weights[self._heads :]).data).digest()
