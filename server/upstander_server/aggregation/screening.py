"""Telling a false update from an honest one, with no text to try it on.

One honest update is nearly all noise, so a lie of the same length can pass for it. But noise is
fresh in each round and averages out, while a lie has to keep pulling one way to do any harm.
"""

import hashlib
import math
import secrets
import statistics
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from upstander_common.plan.layout import Vector

Finding = Literal["repeats", "pulls", "too long"]

# As a share of the pull of rows whose gradients all lie at the clip and point one way. Real sites
# with a single label reach 0.47.
_STRONG_PULL = 0.6
_TIMES_THE_OTHERS = 2
_DEVIATIONS = 3
_OFTEN = 3
# Sums are folded into fewer values, so that memory and checkpoints hardly grow with the sites.
_VALUES_A_SITE, _VALUES_IN_ALL = 16_384, 2_000_000


class Tally(BaseModel):
    """One site's updates in this phase. Its `row` of the sums holds their total."""

    row: int
    updates: int = 0
    squares: float = 0
    applied: float = 0
    """What its updates were multiplied by on their way into the model, added up."""
    too_long: int = 0
    last: str = ""
    repeated: bool = False


class Tallies(BaseModel):
    seed: int = Field(default_factory=lambda: secrets.randbits(63))
    """No site knows it, so none can choose an update that folds to nothing."""
    sites: dict[int, Tally] = Field(default_factory=dict)


class Screening:
    """One phase. Updates are measured in `reach`, the furthest that a site's data could pull."""

    def __init__(
        self, tallies: Tallies, size: int, sites: int, sums: NDArray[np.float32] | None = None
    ) -> None:
        width = min(size, _VALUES_A_SITE, _VALUES_IN_ALL // sites)
        self._tallies, self._seed, self._size = tallies.sites, tallies.seed, size
        self.sums = np.zeros((0, width), np.float32) if sums is None else sums.copy()

    @cached_property
    def _signs(self) -> NDArray[np.int8]:
        return 2 * np.random.default_rng(self._seed).integers(2, size=self._size, dtype=np.int8) - 1

    def note(self, node: int, update: Vector, reach: float, noised: bool, too_long: bool) -> None:
        tally = self._tallies.setdefault(node, Tally(row=len(self._tallies)))
        if tally.row == len(self.sums):
            self.sums = np.pad(self.sums, ((0, tally.row // 4 + 1), (0, 0)))
        width = self.sums.shape[1]
        signed = np.pad(update * self._signs, (0, -len(update) % width))
        folded = signed.reshape(-1, width).sum(0) / np.float32(reach)
        self.sums[tally.row] += folded
        digest = hashlib.sha256(folded.tobytes()).hexdigest()[:16]
        tally.repeated |= noised and digest == tally.last
        tally.last, tally.updates = digest, tally.updates + 1
        tally.squares += float(folded @ folded)
        tally.too_long += too_long

    def applied(self, node: int, factor: float) -> None:
        """Its last update, in reaches, moved the model by `factor` times itself."""
        self._tallies[node].applied += factor

    def findings(self, weights: dict[int, float]) -> dict[int, Finding]:
        """Among the sites in `weights`. Each is held against the others too, so that nobody is
        blamed for what is usual under this plan.
        """
        tallies = {n: t for n in weights if (t := self._tallies.get(n)) and t.updates > 1}
        if not tallies:
            return {}
        pulls = {node: self.pull(node) for node in tallies}
        usual = statistics.median_low(pull for pull, _ in pulls.values())
        typical = statistics.median(weights.values())
        rarely_long = not statistics.median_low(tally.too_long for tally in tallies.values())
        found: dict[int, Finding] = {}
        for node, tally in tallies.items():
            # A few rows can all agree, and weigh too little for that to matter.
            least = pulls[node][1] * (weights[node] / typical if weights[node] < typical else 1)
            if tally.repeated:
                found[node] = "repeats"
            elif least > max(_STRONG_PULL, _TIMES_THE_OTHERS * usual):
                found[node] = "pulls"
            elif tally.too_long >= _OFTEN and rarely_long:
                found[node] = "too long"
        return found

    def pull(self, node: int) -> tuple[float, float]:
        """The length of its mean update without the noise, and a lower bound on that length.

        It comes from products of different rounds' updates, in which independent noise cancels.
        """
        tally = self._tallies.get(node)
        if tally is None or (count := tally.updates) < 2:
            return 0.0, 0.0
        total = self.sums[tally.row].astype(np.float64)
        pairs, whole = count * (count - 1), float(total @ total)
        square = (whole - tally.squares) / pairs
        noise = max(tally.squares - whole / count, 0) / (count - 1)
        error = noise * math.sqrt(2 / len(total) / pairs)
        return math.sqrt(max(square, 0)), math.sqrt(max(square - _DEVIATIONS * error, 0))

    def contribution(self, node: int) -> NDArray[np.float64]:
        """How far its updates have moved the model. Where sums are folded, this is the part of it
        that they still hold.
        """
        tally, size = self._tallies[node], self._size
        folds = math.ceil(size / self.sums.shape[1])
        mean = np.resize(self.sums[tally.row], size) * self._signs / (folds * tally.updates)
        return np.asarray(tally.applied * mean, np.float64)
