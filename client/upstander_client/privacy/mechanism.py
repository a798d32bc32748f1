"""The one door. Only this module samples, clips, noises and books, and only it makes the `Released`
values that a site will send.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Protocol, Self

import numpy as np
from numpy.typing import ArrayLike

from upstander_client.privacy.account import Account, Books, Unbooked, Units
from upstander_client.privacy.clip import clipped_sum
from upstander_client.privacy.ledger import Ledger
from upstander_client.privacy.noise import add_noise
from upstander_client.privacy.policy import Policy
from upstander_client.privacy.query import Indices, Query, Values
from upstander_client.privacy.randomness import Randomness
from upstander_client.privacy.sample import poisson
from upstander_common.errors import Reason, Rejected
from upstander_common.plan import Release, ResolvedPlan
from upstander_common.plan.events import Event, allowance, one_release
from upstander_common.plan.layout import Vector
from upstander_common.wire.compression import left_over
from upstander_common.wire.messages import Task

# Room for float64's rounding in a sum of gradients. `docs/privacy/accounting.md` has the bound.
_MARGIN = 1 - 1e-4
_MINT = object()


class Released:
    """Values that are booked, or that depend on no private data."""

    def __init__(self, mint: object, values: ArrayLike, share: bool = False) -> None:
        if mint is not _MINT:
            raise TypeError("only the mechanism releases values")
        self._values, self._share = np.asarray(values, np.float64), share

    def in_the_clear(self) -> Values:
        if self._share:
            raise Rejected(Reason.REFUSED, "a share of the noise leaves only in a secure sum.")
        return self._values

    def to_be_masked(self) -> Values:
        return self._values


class Optimiser(Protocol):
    """Turns noised sums into an update. It holds nothing private, so that is post-processing."""

    @property
    def weights(self) -> Vector:
        """Where the next gradient is taken."""

    @property
    def update(self) -> Values: ...

    def step(self, noised_sum: Values) -> None: ...


class Guard(Protocol):
    """Watches over what the mechanism cannot see: the device, and the time."""

    def before_booking(self, kind: Release) -> None:
        """Raises if the release could not be computed."""

    def private(self) -> AbstractContextManager[None]:
        """Around all work on the data."""

    def failed(self, kind: Release, error: Exception) -> None:
        """Raises, unless the fault can only be a unit's own."""


class _Unguarded:
    def before_booking(self, kind: Release) -> None:
        pass

    def private(self) -> AbstractContextManager[None]:
        return nullcontext()

    def failed(self, kind: Release, error: Exception) -> None:
        raise error


class Mechanism:
    """One site in one run. Queries come as functions, so a refusal comes before any work."""

    def __init__(
        self, plan: ResolvedPlan, books: Books, randomness: Randomness, guard: Guard | None = None
    ) -> None:
        self._plan, self._books, self._randomness = plan, books, randomness
        self._guard = guard or _Unguarded()
        self.role = books.role
        self.may_be_spent = books.may_be_spent

    @classmethod
    def at_site(
        cls,
        plan: ResolvedPlan,
        ledger: Ledger,
        policy: Policy,
        units: Units,
        randomness: Randomness,
        guard: Guard | None = None,
    ) -> Self:
        return cls(plan, Account(ledger, policy, plan, units, randomness.secret), randomness, guard)

    @classmethod
    def for_experiment(cls, plan: ResolvedPlan, key: bytes) -> Self:
        """It has no ledger and its noise is not secret, so nothing from it has a guarantee."""
        return cls(plan, Unbooked(), Randomness(key))

    def count(self, kind: Release, question: str, query: Callable[[], Query]) -> Released:
        """Guarantee: one Gaussian mechanism of sensitivity 1 for each question. Asked the same one
        again, the site repeats its answer.
        """
        answer = self._books.answer(question)
        if answer is None:
            event = self._allowed(kind)
            with self._guard.private():
                answer = self._noised_sum(kind, event, query(), 1.0, 1.0).astype("<f4").tobytes()
                self._book(kind, event, question, answer)
        return Released(_MINT, np.frombuffer(answer, "<f4"))

    def update(
        self, task: Task, query: Callable[[Vector], Query], optimiser: Optimiser
    ) -> Released:
        """Guarantee: a function of the booked steps and of public values."""
        clip = self._plan.privacy.clip

        def steps(event: Event) -> Values:
            for _ in range(event.steps):
                at = query(optimiser.weights)
                optimiser.step(self._noised_sum(task.phase, event, at, clip, _MARGIN))
            return optimiser.update

        return self._round(task, steps)

    def exact_update(self, task: Task, train: Callable[[], Values]) -> Released:
        """No guarantee, and the ledger says so: with privacy off, every event has no noise."""
        self._require_privacy_off()
        return self._round(task, lambda _: train())

    def exact_scores(self, score: Callable[[], Values]) -> Released:
        self._require_privacy_off()
        self._book("features", self._allowed("features"))
        return Released(_MINT, score())

    def _round(self, task: Task, compute: Callable[[Event], Values]) -> Released:
        """A repeat of the last round gets the same bytes. But shared noise enters one sum only, and
        so is never kept. What compression left out of the last update, already noised, is added.
        """
        plan, request = self._plan, task.model_dump_json(exclude={"attempt"})
        answered, data = self._books.last_update()
        last = np.frombuffer(data, "<f4")
        # Not the whole task: a resumed server may round its step size differently.
        kept = Task.model_validate_json(answered) if answered else None
        if kept and (kept.round, kept.phase) == (task.round, task.phase):
            return Released(_MINT, last)
        owed = left_over(plan.federation, last) if plan.federation.compresses and data else ()
        del last, data
        event = self._allowed(task.phase)
        with self._guard.private():  # A booking lists its units.
            self._book(task.phase, event)
        update = compute(event)
        if plan.privacy.mode == "distributed":
            return Released(_MINT, update, share=True)
        if len(owed) == len(update):
            update += owed
        update[:] = rounded = update.astype("<f4")
        self._books.keep_update(request, rounded.tobytes())
        return Released(_MINT, update)

    def _noised_sum(
        self, kind: Release, event: Event, query: Query, clip: float, margin: float
    ) -> Values:
        """Guarantee: one step of `event`, on units that it is booked against. An empty batch is
        noise alone.
        """
        with self._guard.private():
            units = query.units
            if len(set(units)) < len(units) or not self._books.covers(kind, units):
                raise ValueError("a query names a unit twice, or one that is not booked")
            batch = poisson(self._randomness, len(units), event.sample_rate)
            total = clipped_sum(query, batch, margin * clip, partial(self._guard.failed, kind))
        return add_noise(self._randomness, total, event.alone().noise_multiplier * clip)

    def _allowed(self, kind: Release) -> Event:
        """The one value from which both the noise and the booking come."""
        if self._books.released(kind) >= allowance(self._plan, kind):
            raise Rejected(Reason.BUDGET_SPENT, f"the plan allows no more {kind} releases.")
        self._guard.before_booking(kind)
        return one_release(self._plan, self._plan.resolved.noise, kind)

    def _book(self, kind: Release, event: Event, question: str = "", answer: bytes = b"") -> None:
        """A count is stored with its booking, so a crash cannot use up a run's only one."""
        booked = event if self._randomness.secret else replace(event, noise_multiplier=0.0)
        self._books.book(kind, booked, question, answer)

    def _require_privacy_off(self) -> None:
        if self._plan.privacy.mode != "off":
            raise Rejected(Reason.REFUSED, "exact values leave only with privacy off.")


def declared_public(policy: Policy, values: ArrayLike) -> Released:
    if not policy.public:
        raise Rejected(Reason.REFUSED, "this site's data is not public.")
    return Released(_MINT, values)


def from_bundled_text(values: ArrayLike) -> Released:
    """For what a recipe works out from the package's own sentences, with no site's data at hand."""
    return Released(_MINT, values)


def public_sum(query: Query, batch: Indices, clip: float) -> Values:
    """Clipped as a private sum is, so that the two weigh alike. It cannot be sent as it is."""
    return clipped_sum(query, batch, clip)
