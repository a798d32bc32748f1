"""The Gaussian mechanisms that a plan allows, as plain data."""

import math
from dataclasses import dataclass, replace

from upstander_common.plan import PHASES, Noise, PhaseName, Plan, Release, ResolvedPlan


@dataclass(frozen=True)
class Event:
    """`steps` Poisson-sampled Gaussian mechanisms. A multiplier of 0 is a release without noise.

    When `shares` is over 1, a site adds that fraction of the variance and a secure sum the rest.
    """

    noise_multiplier: float
    sample_rate: float
    steps: int
    shares: int = 1
    known: int = 0
    """How many more sites add a share, which is left out of account since they know it."""

    def against_server(self) -> "Event":
        """What holds against a server that follows the protocol, and whom no site helps."""
        return self._with(self.shares + self.known)

    def against_peer(self) -> "Event":
        """What holds against another site in the sum, which can take its own noise out again."""
        return self if self.known else self._with(max(self.shares - 1, 1))

    def alone(self) -> "Event":
        """What holds if the secure sum hides nothing."""
        return self._with(1)

    def _with(self, shares: int) -> "Event":
        multiplier = self.noise_multiplier / math.sqrt(self.shares / shares)
        return Event(multiplier, self.sample_rate, self.steps, shares)


def one_release(plan: Plan, noise: Noise, kind: Release) -> Event:
    """The single source of both the noise that is added and the noise that is booked."""
    if kind == "features":
        return Event(0.0, 1.0, 1)
    if kind == "count" or kind == "evaluation":
        return Event(getattr(noise, kind), 1.0, 1)
    rate = plan.phase(kind).sample_rate
    return Event(getattr(noise, kind), rate, plan.steps(kind), plan.noise_shares, plan.known_shares)


def allowance(plan: Plan, kind: Release) -> int:
    """How many releases of a kind one site may make in a run."""
    if kind == "evaluation":
        # A run that starts from a model scores that one too, to tell whether it did better.
        inherits = isinstance(plan, ResolvedPlan) and plan.resolved.parent is not None
        return plan.evaluation.releases + inherits if plan.evaluation.holdout else 0
    if kind == "features":
        return plan.federation.rounds if plan.privacy.mode == "off" else 0
    return 1 if kind == "count" else plan.cap(kind)


def training_events(plan: Plan, noise: Noise) -> list[Event]:
    """The most that a run can cost a message that it trains on."""
    return _all_releases(plan, noise, ("count", *PHASES))


def held_out_events(plan: Plan, noise: Noise) -> list[Event]:
    """The most that a run can cost a message that it holds out."""
    return _all_releases(plan, noise, ("evaluation",))


def _all_releases(plan: Plan, noise: Noise, kinds: tuple[Release, ...]) -> list[Event]:
    allowed = [(one_release(plan, noise, kind), allowance(plan, kind)) for kind in kinds]
    return [replace(event, steps=event.steps * times) for event, times in allowed if times]


def count_noise(plan: ResolvedPlan) -> float:
    """The standard deviation in a site's size, which is added up from a noised label count."""
    return plan.resolved.noise.count * math.sqrt(len(plan.model.labels))


def noise_level(plan: Plan, noise: Noise, phase: PhaseName, round_rows: float) -> float:
    """The noise in one value of a phase's mean gradient, in clips, if a round has so many rows."""
    event = one_release(plan, noise, phase).alone()
    in_round = event.noise_multiplier * math.sqrt(plan.sites_per_round)
    steps = plan.rounds(phase) * event.steps
    return in_round / (event.sample_rate * round_rows * math.sqrt(steps))
