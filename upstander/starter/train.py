"""Fine-tune an encoder and a linear head, with a loss on the known answers only."""

import random
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import torch
from torch import nn

from upstander.starter.recipes import Recipe
from upstander.starter.targets import Example
from upstander_detector.model.starters import OUTPUTS
from upstander_detector.torch.encoder import Encoder

_MAX_TOKENS = 112
_BATCH_TOKENS = 640
_TYPICAL_BATCH = 32
_WARM_UP, _DECAY = 0.02, 0.7
# The lower layers settle first, and without them a step takes a third less time.
_SETTLED = 0.45
_ATTRIBUTE_WEIGHT = 0.25
_HEAD_RATE, _EMBEDDING_RATE = 10, 3


class Student:
    def __init__(self, encoder: Encoder, recipe: Recipe) -> None:
        self.encoder = encoder
        torch.manual_seed(0)
        self.head = nn.Linear(encoder.widths[-1], len(OUTPUTS), device=encoder.device)
        nn.init.constant_(self.head.bias, -2.0)
        layers = encoder.layers[recipe.frozen_layers :].requires_grad_(True)
        rate = recipe.learning_rate
        groups = [
            {"params": list(layers.parameters()), "lr": rate},
            {"params": list(self.head.parameters()), "lr": rate * _HEAD_RATE},
        ]
        self._clipped = [*layers.parameters(), *self.head.parameters()]
        self._optimisers: list[torch.optim.Optimizer] = [
            torch.optim.AdamW(groups, betas=(0.9, 0.99), weight_decay=0.0, fused=True)
        ]
        if recipe.trains_embeddings:
            words = encoder.network.get_input_embeddings().requires_grad_(True)
            words.sparse = True
            self._optimisers.append(torch.optim.SparseAdam([words.weight], rate * _EMBEDDING_RATE))
        self._rates = [group["lr"] for each in self._optimisers for group in each.param_groups]
        named = encoder.network.named_parameters()
        self.trained = {name: tensor for name, tensor in named if tensor.requires_grad}

    def fit(
        self, parts: Sequence[Sequence[Example]], checkpoint: Path, say: Callable[[str], None]
    ) -> None:
        """Goes on from the checkpoint, which is written after each part."""
        done = self.restore(checkpoint) if checkpoint.exists() else 0
        for index, part in enumerate(parts[done:], done):
            if index >= _SETTLED * len(parts):
                self._freeze_lower_half()
            began, batches = time.monotonic(), list(self._batches(part, random.Random(index)))
            losses = [
                self._step(batch, (index + (i + 1) / len(batches)) / len(parts))
                for i, batch in enumerate(batches)
            ]
            self._save(checkpoint, index + 1)
            say(
                f"Part {index + 1} of {len(parts)}: {len(part):,} rows, loss "
                f"{sum(losses) / max(1, len(part)):.3f}, {time.monotonic() - began:.0f} s."
            )

    def restore(self, checkpoint: Path) -> int:
        state = torch.load(checkpoint, self.encoder.device, weights_only=True)
        self.encoder.network.load_state_dict(state["encoder"], strict=False)
        self.head.load_state_dict(state["head"])
        for optimiser, saved in zip(self._optimisers, state["optimisers"], strict=True):
            optimiser.load_state_dict(saved)
        return int(state["done"])

    def _freeze_lower_half(self) -> None:
        self.encoder.network.get_input_embeddings().requires_grad_(False)
        self.encoder.layers[: len(self.encoder.layers) // 2].requires_grad_(False)

    def _save(self, checkpoint: Path, done: int) -> None:
        state = {"encoder": self.trained, "head": self.head.state_dict(), "done": done}
        state["optimisers"] = [optimiser.state_dict() for optimiser in self._optimisers]
        torch.save(state, partial := checkpoint.with_suffix(".partial"))
        partial.replace(checkpoint)

    def _batches(
        self, part: Sequence[Example], chance: random.Random
    ) -> Iterator[list[tuple[list[int], Example]]]:
        tokens = self.encoder.tokenise([example.text for example in part])
        cut = (ids[:-1][: _MAX_TOKENS - 1] + ids[-1:] for ids in tokens)
        rows = list(zip(cut, part, strict=True))
        chance.shuffle(rows)
        batches: list[list[tuple[list[int], Example]]] = []
        for row in sorted(rows, key=lambda row: len(row[0])):
            if not batches or (len(batches[-1]) + 1) * len(row[0]) > _BATCH_TOKENS:
                batches.append([])
            batches[-1].append(row)
        chance.shuffle(batches)
        yield from batches

    def _step(self, batch: Sequence[tuple[list[int], Example]], progress: float) -> float:
        groups = (group for each in self._optimisers for group in each.param_groups)
        for group, rate in zip(groups, self._rates, strict=True):
            group["lr"] = rate * min(progress / _WARM_UP, 1.0, (1.005 - progress) / _DECAY)
        states, _, mask = self.encoder.states([ids for ids, _ in batch])
        logits = self.head((states[-1] * mask[..., None]).sum(1) / mask.sum(1, keepdim=True))
        cells = [[e.targets.get(name, (0.0, 0.0)) for name in OUTPUTS] for _, e in batch]
        values, weights = torch.tensor(cells, device=logits.device).unbind(2)
        weights[:, 1:] *= _ATTRIBUTE_WEIGHT
        loss = nn.functional.binary_cross_entropy_with_logits(
            logits, values, weights, reduction="sum"
        )
        (loss / _TYPICAL_BATCH).backward()
        nn.utils.clip_grad_norm_(self._clipped, 2.0, foreach=True)
        for optimiser in self._optimisers:
            optimiser.step()
            optimiser.zero_grad()
        return loss.item()
