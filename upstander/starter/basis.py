"""A starter's public basis, from the corpora's validation rows, which it never trained on."""

import random
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from upstander.starter import corpora
from upstander.starter.sources import SOURCES
from upstander_detector.local.features import with_features
from upstander_detector.model import change, starters
from upstander_detector.model.basis import LONGEST_STRETCH, Basis
from upstander_detector.model.hub import locate
from upstander_detector.model.ops import Weights
from upstander_detector.scorer import Scorer
from upstander_detector.text.readings import read
from upstander_detector.torch.device import mixed_precision
from upstander_detector.torch.encoder import Encoder

_ROWS_OF_EACH, _MOST_WORDS = 600, 60
_FEATURE_DIRECTIONS, _ADAPTER_DIRECTIONS = 1024, 256
_RANK, _OUTPUT_DIRECTIONS, _SKETCH = 4, 8, 24
_SKETCHED_ROWS, _GRADIENT_ROWS, _BATCH = 320, 1600, 16
# Weights that must move further than this to matter no longer act as their gradient says.
_LONGEST_MOVE = 0.1

Passes = Mapping[str, tuple[Tensor, Tensor]]
"""By linear layer: its inputs, and the gradient of the log-odds of harm in its outputs."""


def public_texts(data: Path) -> list[str]:
    """In English, and less the posts that have no punctuation."""
    texts = []
    for name in sorted(SOURCES.keys() - {"de_germeval", "suicidal_posts"}):
        short = [row.text for row in corpora.read(data, name, "val") if row.words <= _MOST_WORDS]
        texts += random.Random(0).sample(short, min(len(short), _ROWS_OF_EACH))
    random.Random(0).shuffle(texts)
    return texts


def write_basis(folder: Path, texts: Sequence[str], device: torch.device) -> None:
    """The starter's geometry must be there already."""
    scorer = Scorer(with_features(str(folder), None))
    reader = scorer.runtime.reader
    windows = [reader.windows(read(text, reader.rules.reading).own.text)[0] for text in texts]
    after = 1 + len(scorer.labels) + len(scorer.attributes)  # The constant, and the logits.
    features = scorer.runtime.run(windows, "features")[:, :-after]
    whitened = _whitening(features, _FEATURE_DIRECTIONS, LONGEST_STRETCH)
    Basis(whitened, *_of_adapters(starters.find(folder), windows, device)).write(folder)


def _whitening(rows: Weights, most: int, longest: float) -> Weights:
    """A column for each of the directions in which rows vary most. A row comes out of length 1."""
    count, exact = min(most, *rows.shape), rows.astype(np.float64)
    variances, directions = (part[..., ::-1] for part in np.linalg.eigh(exact.T @ exact))
    variances = np.maximum(variances[:count], 1e-6 * variances[0]) / len(rows)
    stretches = np.minimum(1 / np.sqrt(variances * count), 0.99 * longest)
    return np.asarray(directions[:, :count] * stretches, np.float32)


def _of_adapters(
    starter: starters.Starter, windows: Sequence[str], device: torch.device
) -> tuple[dict[str, Weights], dict[str, Weights], Weights]:
    """Each layer keeps the directions, of its inputs and of its outputs, in which single messages'
    gradients are largest. What is left of all layers' gradients is then whitened together.
    """
    encoder = Encoder(
        locate(starter.manifest.encoder, starter.manifest.encoder_revision)[0], device, frozen=False
    )
    change.apply(starter.folder / starters.WEIGHTS, encoder.network)
    harm = torch.from_numpy(starter.change.head["weight"][0]).to(device)
    dice, probes, sketches = torch.Generator().manual_seed(0), {}, {}
    for passes in _passes(encoder, harm, windows[:_SKETCHED_ROWS]):
        for path, (x, slopes) in passes.items():
            for side, (own, other) in enumerate(((x, slopes), (slopes, x))):
                if (path, side) not in probes:
                    probes[path, side] = torch.randn(own.shape[-1], _SKETCH, generator=dice).to(x)
                    sketches[path, side] = torch.zeros_like(probes[path, side])
                sketches[path, side] += (
                    own.mT @ (other @ other.mT @ (own @ probes[path, side]))
                ).sum(0)
    tops = {key: torch.linalg.svd(y, full_matrices=False).U for key, y in sketches.items()}
    paths = sorted({path for path, _ in tops})
    inputs = {path: tops[path, 0][:, :_RANK] for path in paths}
    outputs = {path: tops[path, 1][:, :_OUTPUT_DIRECTIONS] for path in paths}
    rows = [
        torch.stack([(passes[p][1] @ outputs[p]).mT @ (passes[p][0] @ inputs[p]) for p in paths], 1)
        for passes in _passes(encoder, harm, windows[:_GRADIENT_ROWS])
    ]
    return (
        {path: values.T.cpu().numpy() for path, values in inputs.items()},
        {path: values.cpu().numpy() for path, values in outputs.items()},
        _whitening(torch.cat(rows).flatten(1).cpu().numpy(), _ADAPTER_DIRECTIONS, _LONGEST_MOVE).T,
    )


def _passes(encoder: Encoder, harm: Tensor, windows: Sequence[str]) -> Iterator[Passes]:
    seen: dict[str, tuple[Tensor, Tensor]] = {}
    hooks = [
        module.register_forward_hook(
            lambda _, x, y, path=path: seen.update({path: (x[0], y.requires_grad_())})
        )
        for path, module in encoder.layers.named_modules()
        if isinstance(module, nn.Linear)
    ]
    tokens = sorted(encoder.tokenise(windows), key=len)
    for start in range(0, len(tokens), _BATCH):
        with mixed_precision(encoder.device):
            states, _, mask = encoder.states(tokens[start : start + _BATCH])
        odds = ((states[-1].float() @ harm) * mask).sum(1) / mask.sum(1)
        slopes = torch.autograd.grad(odds.sum(), [output for _, output in seen.values()])
        pairs = zip(seen.items(), slopes, strict=True)
        yield {path: (x.detach().float(), slope.float()) for (path, (x, _)), slope in pairs}
    for hook in hooks:
        hook.remove()
