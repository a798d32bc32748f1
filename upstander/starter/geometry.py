"""Where the public corpora lie in a starter's features, for federations to centre and whiten by."""

import random
from pathlib import Path

from safetensors.torch import save

from upstander.starter import corpora
from upstander.starter.sources import SOURCES
from upstander_client.recipes.plain import sentences
from upstander_common.formats.files import write_atomically
from upstander_detector.local.personal import starter_recipe
from upstander_detector.torch.whitening import GEOMETRY, geometry

_ROWS_OF_EACH = 250
_MOST_WORDS = 60


def write_geometry(starter: Path, data: Path) -> None:
    recipe, texts = starter_recipe(str(starter), None), list[str]()
    for name in sorted(SOURCES):
        short = [row.text for row in corpora.read(data, name, "val") if row.words <= _MOST_WORDS]
        texts += random.Random(0).sample(short, min(len(short), _ROWS_OF_EACH))
    shard = recipe.shard(sentences(texts, recipe.outputs[0]), private=False)
    (pooled,), (member,) = shard.features.frozen(shard.windows()), recipe.ensemble.members
    found = geometry(pooled, [width for width, _ in member.pooling.blocks])
    write_atomically(starter / GEOMETRY, save({key: t.half() for key, t in found.items()}))
