"""Steps in a public basis, where noise decides how many directions are learnt.

A starter ranks the directions of its head's features, and of its adapters' gradients, by how much
public messages vary in them, and whitens them. So their curvature is known from their number alone,
and both ends can work out everything here from the plan and the sites' noised counts.

An update stays in the units of a clipped gradient. `change` turns it into a change of the weights,
and is linear, so the mean of the sites' updates is the mean of their local models.
"""

import numpy as np
from numpy.typing import NDArray

from upstander_common.plan import PhaseName, ResolvedPlan
from upstander_common.plan.events import noise_level
from upstander_common.plan.layout import Layout, Vector

Values = NDArray[np.float64]

BIAS_FEATURE = 0.2
"""The value of the feature whose weight is the bias. The others together have length 1, so at
1 it would take half of every clip.
"""

# These were chosen on the validation rows of four corpora. `docs/design/model.md` explains them.
_DECAY = 0.7
_WIDTH_TIMES_NOISE, _NARROWEST, _WIDEST = 0.06, 6.0, 200.0
_BIAS_SCALE, _BIAS_PRIOR, _BIAS_PACE = 1.5, 25.0, 3.0
_CURVATURE = 0.13
_PRIOR_DEVIATION, _PRIOR_ROWS, _DRIFT = 3.0, 5.0, 10.0
_ANCHOR = 0.5
_LONGEST_STEP = 0.5
# Adapters get half of their largest share at this noise.
_MOST_FOR_ADAPTERS, _HALF_AT = 0.7, 2e-3
# A smaller share teaches them nothing, and would still cost a pass through every encoder.
_LEAST_FOR_ADAPTERS = 0.05
_PARTS: dict[str, PhaseName] = {"head": "heads", "adapter": "adapters"}


def deepest(plan: ResolvedPlan, phase: PhaseName, rows: float) -> PhaseName:
    """The deepest weights whose gradient a round of this phase needs."""
    if phase == "adapters" and plan.model.public_basis:
        return phase if Newton(plan, phase, rows).adapters_share else "heads"
    return phase


class Newton:
    """One phase, in a federation whose usual round has so many `rows`.

    Guarantee: it knows nothing of a site but what has been noised.
    """

    def __init__(self, plan: ResolvedPlan, phase: PhaseName, rows: float) -> None:
        self._plan, self._rows = plan, max(rows, 1.0)
        self._layout = layout = Layout(plan.resolved.tensors)
        self.adapters_share = 0.0
        if phase == "adapters":
            share = _MOST_FOR_ADAPTERS / (1 + (self._noise("adapters") / _HALF_AT) ** 2)
            self.adapters_share = share if share >= _LEAST_FOR_ADAPTERS else 0.0
        trained = layout.trained(phase)
        vectors = [np.zeros(layout.size) for _ in range(5)]
        for name in layout.names():
            part = _PARTS.get(name.split(".")[1])
            if part and part in ("heads", phase):
                found = self._of_tensor(part, phase, plan.resolved.tensors[name][-1])
                for vector, values in zip(vectors, found, strict=True):
                    layout.split(vector)[name][:] = values
        self.scales, self._gains, self.rates, self._shrinkage, self._anchoring = (
            vector[:trained] for vector in vectors
        )
        """A gradient is multiplied by `scales` before the clip. `rates` are a round's steps."""

    def change(self, update: Values) -> Values:
        return self._gains * update

    def step(self, update: Values, weights: Vector, origin: Vector) -> Values:
        """The server's change: the sites' mean, less what noise and public messages take back."""
        now = weights.astype(np.float64)
        moved, start = now[: len(update)], origin[: len(update)]
        moved[:] = start + (moved + self.change(update) - start) / (1 + self._shrinkage)
        if self._plan.training.public_examples and self._plan.model.harmless_labels:
            self._anchor(now)
        return moved - weights[: len(update)]

    def influence(self) -> float:
        """How far, in logits, one message at the clip ends up moving its own verdict."""
        rows = self._rows * self._plan.federation.clients / self._plan.sites_per_round
        name = next(name for name in self._layout.names() if name.endswith(".head"))
        scales, gains, *_ = self._of_tensor("heads", "heads", self._plan.resolved.tensors[name][-1])
        own = (scales * gains)[:-1].mean() / self._pace("heads", "heads")
        return float(own * self._plan.privacy.clip / rows)

    def _of_tensor(self, part: PhaseName, phase: PhaseName, width: int) -> list[Values]:
        """The more noise, the more of the clip goes to the first few directions."""
        noise, clip = self._noise(part), self._plan.privacy.clip
        directions = width - (part == "heads")
        spread = np.clip(_WIDTH_TIMES_NOISE / max(noise, 1e-9), _NARROWEST, _WIDEST)
        shares = (1 + np.arange(directions) / spread) ** (-2 * _DECAY)
        shares *= (self.adapters_share if part == "adapters" else 1) / shares.sum()
        scales, pace = np.sqrt(shares * directions), np.full(width, self._pace(part, phase))
        if part == "heads":
            scales = np.append(scales, _BIAS_SCALE)
            shares = np.append(shares, (_BIAS_SCALE * BIAS_FEATURE) ** 2)
        curvature = _CURVATURE * clip * shares + 1e-30
        error = noise * clip
        prior = _PRIOR_ROWS * clip / self._seen(part) + error / _DRIFT
        prior += (error / _PRIOR_DEVIATION) ** 2 / curvature
        if part == "heads":
            prior[-1] /= _BIAS_PRIOR
            pace[-1] = min(pace[-1] * _BIAS_PACE, 1)
        step = pace / (curvature + prior)
        # Beside the adapters, the heads keep their step with a smaller part of the clip.
        left = np.sqrt(1 - self.adapters_share) if part == "heads" else 1
        return [scales * left, step * scales / left, step, step * prior, step * curvature]

    def _anchor(self, weights: Values) -> None:
        """Holds the odds of harm of public messages near the starter's, harder the further they
        have gone. Their spread follows from the weights, since the directions are whitened.
        """
        model, padding = self._plan.model, self._layout.size - len(self._anchoring)
        calm = np.isin(model.labels, model.harmless_labels)
        contrast = np.zeros(len(model.labels) + len(model.taught))
        contrast[: len(calm)] = np.where(calm, -1 / calm.sum(), 1 / (~calm).sum())
        tensors = self._layout.split(weights)
        rates = self._layout.split(np.pad(self._anchoring, (0, padding)))
        heads = [name for name in tensors if name.endswith(".head")]
        adapters = [name for name in tensors if ".adapter." in name]
        odds = {name: contrast @ tensors[name] for name in heads}
        # Each harmful label's own spread counts, since the highest of them sets the odds.
        rows = (tensors[name][: len(calm), :-1] for name in heads)
        variance = sum(np.square(own[~calm] - own[calm].mean(0)).mean() for own in rows)
        variance += sum(np.square(tensors[name]).mean() for name in adapters)
        strength = _ANCHOR * (variance / len(heads)) ** 2
        for name in heads:
            taken = odds[name] * (1 - 1 / (1 + strength * rates[name][0]))
            tensors[name] -= np.outer(contrast / (contrast @ contrast), taken)
        for name in adapters:
            tensors[name] /= 1 + strength * rates[name]

    def _pace(self, part: PhaseName, phase: PhaseName) -> float:
        """A phase's `step_size` is the number of whole Newton steps that its rounds add up to.
        Beside the adapters, the heads move only as far as that phase's budget tells them more.
        """
        total = self._plan.phase(phase).step_size
        if part != phase and self._plan.rounds("heads"):
            total = 2 * self._plan.training.adapters.share_of_budget * (1 - self.adapters_share)
        return min(total / max(self._plan.rounds(phase), 1), _LONGEST_STEP)

    def _noise(self, part: PhaseName) -> float:
        phase = part if self._plan.rounds(part) else "adapters"
        return noise_level(self._plan, self._plan.resolved.noise, phase, self._rows)

    def _seen(self, part: PhaseName) -> float:
        """About how many different messages teach it."""
        plan, phase = self._plan, part if self._plan.rounds(part) else "adapters"
        draws = plan.rounds(phase) * plan.steps(phase) * plan.phase(phase).sample_rate
        return self._rows * min(draws, plan.federation.clients / plan.sites_per_round)
