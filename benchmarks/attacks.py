"""What a curious server learns from a site's updates, with privacy off and on."""

import argparse
import tempfile
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import transformers
from sklearn.metrics import roc_auc_score

from benchmarks.curious_server import CuriousServer
from upstander_detector.files.clean import Example, clean
from upstander_detector.files.table import Table
from upstander_detector.model.hub import locate

ROUNDS = 50
SHARD = 500
VICTIMS = 40

_SETTINGS = {"off": "privacy.mode=off", "ε = 8": "privacy.epsilon=8", "ε = 1": "privacy.epsilon=1"}


def membership(server: CuriousServer, candidates: Sequence[Example]) -> tuple[float, float]:
    """AUC from one update and from a whole run's. The server knows the candidates; half are in."""
    gradients = server.gradients(candidates, centre=True)
    inside = np.random.default_rng(0).permutation(len(candidates)) < SHARD
    updates = server.observe([c for c, i in zip(candidates, inside, strict=True) if i], ROUNDS)
    unmix = np.linalg.solve(gradients @ gradients.T + 0.3 * np.eye(len(candidates)), gradients)
    return roc_auc_score(inside, unmix @ updates[0]), roc_auc_score(inside, unmix @ updates.sum(0))


class WordFinder:
    """Matching pursuit over the vocabulary, on the head's block of mean embeddings."""

    def __init__(self, server: CuriousServer) -> None:
        self._server, self._member = server, server.ensemble.members[-1]
        source = server.plan.model.members[-1]
        folder, _ = locate(source, server.plan.model.revisions[source])
        layer = transformers.AutoModel.from_pretrained(folder).requires_grad_(False).embeddings
        words = layer.word_embeddings.weight.numpy()
        gain, bias = layer.LayerNorm.weight.numpy(), layer.LayerNorm.bias.numpy()
        positions = layer.position_embeddings.weight.numpy()[:64]
        shared = np.vstack([positions * gain, words.mean(0) * gain, gain, bias])
        basis = np.linalg.qr(shared.T)[0]
        self._remove_shared = np.eye(len(gain), dtype=np.float32) - basis @ basis.T
        atoms = (words * gain) @ self._remove_shared
        self._atoms = atoms / np.linalg.norm(atoms, axis=1, keepdims=True)

    def tokens(self, example: Example) -> set[int]:
        return set(self._member.encoder.tokenise([example.text])[0][1:-1])

    def guess(self, update: np.ndarray, label: str, count: int) -> set[int]:
        server = self._server
        tensors = server.ensemble.layout.split(
            np.pad(update, (0, len(server.vector) - server.size))
        )
        row = -tensors[f"{self._member.name}.head"][server.plan.model.labels.index(label)]
        target = residual = row[: self._atoms.shape[1]] @ self._remove_shared
        found: list[int] = []
        for _ in range(count):
            found.append(int((self._atoms @ residual).argmax()))
            chosen = self._atoms[found].T
            residual = target - chosen @ np.linalg.lstsq(chosen, target)[0]
        return set(found)


def recovery(server: CuriousServer, victims: Sequence[Example]) -> float:
    """The worst case: the site holds one message, whose label and length the server knows."""
    server.vector[:] = 0
    finder, shares = WordFinder(server), []
    for victim in victims:
        truth = finder.tokens(victim)
        guessed = finder.guess(server.observe([victim], 1)[0], victim.label, len(truth))
        shares.append(len(truth & guessed) / len(truth))
    return float(np.mean(shares))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a file with SOSNet's labels")
    examples = clean(islice(Table(parser.parse_args().data), 3 * SHARD)).examples[: 2 * SHARD]
    print("| Privacy | Membership AUC, one update | Membership AUC, whole run | Tokens recovered |")
    print("|---|---|---|---|")
    with tempfile.TemporaryDirectory() as cache:
        for name, setting in _SETTINGS.items():
            server = CuriousServer([f"federation.rounds={ROUNDS}", setting], Path(cache), "classic")
            one, whole = membership(server, examples)
            print(
                f"| {name} | {one:.2f} | {whole:.2f} | {recovery(server, examples[:VICTIMS]):.1%} |"
            )


if __name__ == "__main__":
    main()
