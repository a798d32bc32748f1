"""Where the public corpora lie in a starter's features, for federations to centre and whiten by."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from safetensors.numpy import save

from upstander_common.disk import write_atomically
from upstander_detector.local.features import with_features
from upstander_detector.model.heads.corrected import WHITENED_DIRECTIONS
from upstander_detector.model.ops import NumpyOps, Weights
from upstander_detector.model.starters import GEOMETRY
from upstander_detector.scorer import Scorer
from upstander_detector.text.readings import read

_MOST_ROWS = 3000
# Two blocks of the embeddings, and the last state with and without adapters.
_BLOCKS = 4
# At 0.5 the directions would be levelled. Going part of the way did better on validation data.
_POWER = 0.3


def write_geometry(starter: Path, texts: Sequence[str]) -> None:
    runtime = Scorer(with_features(str(starter), None)).runtime
    own = (read(text, runtime.reader.rules.reading).own.text for text in texts[:_MOST_ROWS])
    windows = [runtime.reader.windows(text)[0] for text in own]
    pooled = runtime.run(windows, "pooled")
    blocks = np.split(pooled - (centre := pooled.mean(0)), _BLOCKS, 1)[:-1]
    found = {"centre": centre, "whitening": np.stack([_damping(block) for block in blocks])}
    write_atomically(starter / GEOMETRY, save({k: v.astype(np.float16) for k, v in found.items()}))


def _damping(centred: Weights) -> Weights:
    """The directions in which the block varies most, each as long as it is to be damped."""
    block = NumpyOps().unit(centred)
    variances, directions = (part[..., ::-1] for part in np.linalg.eigh(block.T @ block))
    kept = min(WHITENED_DIRECTIONS, len(variances) - 1)
    gains = (variances[kept].clip(min=0) / variances[:kept].clip(min=1e-12)) ** _POWER
    damping = directions[:, :kept].T * np.sqrt((1 - gains).clip(min=0))[:, None]
    return np.pad(damping, ((0, WHITENED_DIRECTIONS - kept), (0, 0)))
