"""An empirical lower bound on ε from planted canaries (Steinke, Nasr and Jagielski 2023).

Each canary goes into a site's file on a coin toss. The server guesses the tosses from the updates,
and more right guesses than ε allows would prove the printed ε false.
"""

import argparse
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special, stats

from benchmarks.curious_server import CuriousServer
from upstander_client.privacy.randomness import Randomness
from upstander_detector.files.clean import Example, clean
from upstander_detector.files.table import Row

CONFIDENCE = 0.95
ROUNDS = 4

_GUESSED = 0.1
_MODES = {"local": [], "distributed": ["privacy.mode=distributed", "federation.clients=3"]}


class TurnedDown(Randomness):
    """A fault on purpose: less noise than the ledger books."""

    def __init__(self, share: float) -> None:
        super().__init__()
        self._share = share

    def normal(self, size: int) -> NDArray[np.float64]:
        return self._share * super().normal(size)


def lower_bound(canaries: int, guesses: int, right: int, delta: float) -> float:
    """The largest ε under which so many right guesses have a chance below 1 - CONFIDENCE."""

    def chance(epsilon: float) -> float:
        fewer = np.arange(right + 1)
        tails = stats.binom.sf(right - fewer - 1, guesses, special.expit(epsilon))
        return float(tails[0] + 2 * canaries * delta * np.max((tails[1:] - tails[0]) / fewer[1:]))

    if not right or chance(0) >= 1 - CONFIDENCE:
        return 0.0
    return float(optimize.brentq(lambda epsilon: chance(epsilon) - (1 - CONFIDENCE), 0, 30))


def make_canaries(server: CuriousServer, count: int) -> list[Example]:
    """Strings of unrelated words, so that their gradients hardly overlap. A starter finds them
    harmless, so a harmful label gives each a gradient that fills the clip.
    """
    random = np.random.default_rng(0)
    words = sorted(w for w in server.ensemble.members[0].encoder.vocabulary() if w.isalpha())
    model = server.plan.model
    labels = [label for label in model.labels if label not in model.harmless_labels]
    texts = (" ".join(words[i] for i in random.integers(len(words), size=4)) for _ in range(count))
    return clean(Row(n, text, labels[n % len(labels)]) for n, text in enumerate(texts)).examples


def audit(
    server: CuriousServer, canaries: Sequence[Example], sites: int, noise_share: float
) -> tuple[int, int, float]:
    """Right guesses, guesses, and the bound. Each site is new, and has its own tosses."""
    gradients = server.gradients(canaries, centre=True)
    overlap = gradients @ gradients.T
    unmix = np.linalg.solve(overlap + 0.5 * np.eye(len(canaries)), gradients)
    random, tosses, scores = np.random.default_rng(), [], []
    for _ in range(sites):
        tosses.append(random.random(len(canaries)) < 0.5)
        shard = [canary for canary, inside in zip(canaries, tosses[-1], strict=True) if inside]
        score = unmix @ server.observe(shard, ROUNDS, partial(TurnedDown, noise_share)).sum(0)
        scores.append((score - score.mean()) / score.std())
    inside, score = np.concatenate(tosses), np.concatenate(scores)
    surest = np.argsort(-np.abs(score))[: round(_GUESSED * len(score))]
    right = int(((score[surest] > 0) == inside[surest]).sum())
    return (
        right,
        len(surest),
        lower_bound(len(score), len(surest), right, server.plan.privacy.delta),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--canaries", type=int, default=400, help="at each site")
    parser.add_argument("--sites", type=int, default=25)
    arguments = parser.parse_args()
    print(f"| Mode | Noise | Printed ε | Right guesses | Lower bound on ε ({CONFIDENCE:.0%}) |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as cache:
        for mode, settings in _MODES.items():
            server = CuriousServer([f"federation.rounds={ROUNDS}", *settings], Path(cache))
            canaries = make_canaries(server, arguments.canaries)
            for share, name in ((1.0, "as planned"), (0.25, "a quarter"), (0.1, "a tenth")):
                right, guesses, bound = audit(server, canaries, arguments.sites, share)
                printed = f"{server.printed_epsilon:.3f}"
                print(f"| `{mode}` | {name} | {printed} | {right} of {guesses} | {bound:.2f} |")


if __name__ == "__main__":
    main()
