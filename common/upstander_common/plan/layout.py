"""Where each tensor lies in the one flat vector: heads, adapters, then what is not trained."""

import math
from collections.abc import Iterable, Mapping
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from upstander_common.errors import UpstanderError
from upstander_common.plan import PhaseName, Plan
from upstander_common.plan.sizes import compressed_bytes

Vector = NDArray[np.float32]
Float = TypeVar("Float", bound=np.floating)

FUSION = "fusion.matrix"

# Upper bounds on the bytes around an update. Tests hold them against real messages.
ENVELOPE_BYTES = 200
SECURE_SUM_BYTES = 1500
SECURE_SUM_BYTES_PER_PEER = 300


class Layout:
    """Tensors are named `<member>.head`, `<member>.adapter.<module>` and `<member>.centre`.

    A GBLS's `<member>.neck.*` and a full fine-tuning's `<member>.weights.*` count as adapters.
    `centres` covers all that is fitted and not trained: `judge.*`, `fusion.*` and `*.dropped` too.
    """

    def __init__(self, tensors: Mapping[str, tuple[int, ...]]) -> None:
        self._shapes = dict(sorted(tensors.items(), key=lambda item: (_part(item[0]), item[0])))
        sizes = [0, 0, 0]
        for name, shape in tensors.items():
            sizes[_part(name)] += math.prod(shape)
        self._heads, self._trainable, self.size = sizes[0], sizes[0] + sizes[1], sum(sizes)
        self.centres = slice(self._trainable, self.size)

    def trained(self, phase: PhaseName) -> int:
        """How many leading values a phase trains, and so how many an update holds."""
        return self._heads if phase == "heads" else self._trainable

    @property
    def centre_names(self) -> list[str]:
        """The members' centres, which are all that a site is asked for before round 1."""
        return [n for n in self._shapes if n.endswith(".centre") and not n.startswith("judge.")]

    def size_of(self, names: Iterable[str]) -> int:
        return sum(math.prod(self._shapes[name]) for name in names)

    def names(self) -> list[str]:
        return list(self._shapes)

    def split(self, vector: NDArray[Float]) -> dict[str, NDArray[Float]]:
        ends = np.cumsum([math.prod(shape) for shape in self._shapes.values()])
        parts = zip(self._shapes.items(), np.split(vector, ends[:-1]), strict=True)
        return {name: values.reshape(shape) for (name, shape), values in parts}

    def join(self, tensors: Mapping[str, Vector]) -> Vector:
        if {name: tensor.shape for name, tensor in tensors.items()} != self._shapes:
            raise ValueError("the tensors are not those that the plan describes")
        return np.concatenate([tensors[name].ravel() for name in self._shapes], dtype=np.float32)


def _part(name: str) -> int:
    return {"head": 0, "adapter": 1, "neck": 1, "weights": 1}.get(name.split(".")[1], 2)


def update_bytes(plan: Plan, layout: Layout) -> int:
    """The most that one site sends in one round."""
    values = layout.trained("adapters" if plan.rounds("adapters") else "heads")
    extra = SECURE_SUM_BYTES + SECURE_SUM_BYTES_PER_PEER * plan.sites_per_round
    return (
        compressed_bytes(plan.federation, values) + ENVELOPE_BYTES + (extra if plan.secure else 0)
    )


def answer_bytes(plan: Plan, layout: Layout) -> int:
    """The most that a site sends outside the rounds: centres, a confusion matrix, or a fit."""
    fitted = [name for name in layout.names() if name == FUSION or name.endswith(".dropped")]
    sizes = layout.size_of(layout.centre_names), layout.size_of(fitted), len(plan.model.labels) ** 2
    return 4 * max(sizes) + 2 * ENVELOPE_BYTES


def check_update_fits(plan: Plan, layout: Layout) -> None:
    """And every other answer, since the server holds them all to the one budget."""
    needed, budget = update_bytes(plan, layout), plan.federation.max_update_bytes
    if needed > budget:
        raise UpstanderError(
            f"an update would take {needed:,} bytes, and federation.max_update_bytes is "
            f"{budget:,}. Raise that, or lower model.rank or model.adapted_layers, or use fewer "
            "model.members, federation.bits = 8 or federation.top_k. "
            f"The heads alone take {4 * layout.trained('heads'):,} bytes."
        )
    if (needed := answer_bytes(plan, layout)) > budget:
        raise UpstanderError(
            f"a site's answers outside the rounds are never compressed, and would take {needed:,} "
            f"bytes. Raise federation.max_update_bytes, which is {budget:,}."
        )
