"""Fine-tune an encoder and a linear head, with a loss on the known answers only."""

import random
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
import transformers
from torch import Tensor, nn

from upstander.starter.recipes import Recipe
from upstander.starter.targets import DANGERS, Example
from upstander_detector.model import change
from upstander_detector.model.starters import OUTPUTS

_MAX_TOKENS = 112
_BATCH_TOKENS = 768
_TYPICAL_BATCH = 32
_WARM_UP, _DECAY = 0.03, 0.75
_HEAD_RATE = 10
_LOSS_WEIGHTS = [1.0 if name == "harmful" else 0.7 if name in DANGERS else 0.2 for name in OUTPUTS]

Batch = list[tuple[list[int], Example]]


class Student:
    """The network runs in bfloat16 where that is fast, and the optimiser keeps float32 weights."""

    def __init__(
        self, encoder: Path, start: Path | None, recipe: Recipe, device: torch.device
    ) -> None:
        """`start` is the weights file of a starter on the same encoder."""
        self._tokeniser = transformers.AutoTokenizer.from_pretrained(encoder)
        # On a CPU, a step with the fused attention takes half as long again in bfloat16.
        network = transformers.AutoModel.from_pretrained(
            encoder, dtype=torch.float32, attn_implementation="eager"
        )
        self._pretrained = {name: p.detach().clone() for name, p in network.named_parameters()}
        self.done = 0
        torch.manual_seed(0)
        self.head = nn.Linear(network.config.hidden_size, len(OUTPUTS))
        nn.init.constant_(self.head.bias, -3.0)
        if start:
            change.apply(start, network)
            for name, values in change.Change(start).head.items():
                getattr(self.head, name).data[: len(values)] = torch.from_numpy(values)
        layers = max((m for m in network.modules() if isinstance(m, nn.ModuleList)), key=len)
        network.requires_grad_(False)
        layers[recipe.frozen_layers :].requires_grad_(True)
        self._weights = {
            name: p.detach().to(device, copy=True) for name, p in network.named_parameters()
        }
        self._network, self._device = network.to(device, _precision(device)).eval(), device
        self._trained = {name: p for name, p in network.named_parameters() if p.requires_grad}
        self._rates = recipe.learning_rate, recipe.learning_rate * _HEAD_RATE
        groups = [self._weights[name] for name in self._trained], self.head.to(device).parameters()
        self._optimiser = torch.optim.AdamW(
            [{"params": list(group)} for group in groups],
            betas=(0.9, 0.99),
            weight_decay=0.0,
            fused=True,
        )

    def changes(self) -> dict[str, Tensor]:
        """From the pretrained encoder, for each tensor that has moved."""
        every = ((name, now.cpu() - self._pretrained[name]) for name, now in self._weights.items())
        return {name: moved for name, moved in every if moved.any()}

    def fit(
        self, parts: Sequence[Sequence[Example]], checkpoint: Path, say: Callable[[str], None]
    ) -> None:
        """Goes on after the parts that are `done`, and writes the checkpoint after each."""
        for index, part in enumerate(parts[self.done :], self.done):
            began, batches = time.monotonic(), self._batches(part, random.Random(index))
            losses = [
                self._step(batch, (index + (i + 1) / len(batches)) / len(parts))
                for i, batch in enumerate(batches)
            ]
            self.done = index + 1
            self._save(checkpoint)
            say(
                f"Part {index + 1} of {len(parts)}: {len(part):,} rows in {len(batches)} steps, "
                f"loss {sum(losses) / max(1, len(part)):.3f}, {time.monotonic() - began:.0f} s."
            )

    def restore(self, checkpoint: Path) -> None:
        state = torch.load(checkpoint, self._device, weights_only=True)
        for name, running in self._trained.items():
            running.data.copy_(self._weights[name].copy_(state["encoder"][name]))
        self.head.load_state_dict(state["head"])
        self._optimiser.load_state_dict(state["optimiser"])
        self.done = int(state["done"])

    def _save(self, checkpoint: Path) -> None:
        state = {
            "encoder": {name: self._weights[name] for name in self._trained},
            "head": self.head.state_dict(),
            "optimiser": self._optimiser.state_dict(),
            "done": self.done,
        }
        torch.save(state, partial := checkpoint.with_suffix(".partial"))
        partial.replace(checkpoint)

    def _batches(self, part: Sequence[Example], chance: random.Random) -> list[Batch]:
        """Rows of like length go together, so that little is padding."""
        texts = [example.text for example in part]
        encoded = self._tokeniser(texts or [""], truncation=True, max_length=_MAX_TOKENS)
        rows = list(zip(encoded["input_ids"], part, strict=False))
        chance.shuffle(rows)
        batches: list[Batch] = []
        for row in sorted(rows, key=lambda row: len(row[0])):
            if not batches or (len(batches[-1]) + 1) * len(row[0]) > _BATCH_TOKENS:
                batches.append([])
            batches[-1].append(row)
        chance.shuffle(batches)
        return batches

    def _step(self, batch: Batch, progress: float) -> float:
        inputs = self._tokeniser.pad({"input_ids": [ids for ids, _ in batch]}, return_tensors="pt")
        mask = inputs.to(self._device)["attention_mask"][..., None]
        states = self._network(**inputs).last_hidden_state.float()
        logits = self.head((states * mask).sum(1) / mask.sum(1))
        cells = [[e.targets.get(name, (0.0, 0.0)) for name in OUTPUTS] for _, e in batch]
        values, weights = logits.new_tensor(cells).unbind(2)
        loss = nn.functional.binary_cross_entropy_with_logits(
            logits, values, weights * logits.new_tensor(_LOSS_WEIGHTS), reduction="sum"
        )
        (loss / _TYPICAL_BATCH).backward()
        for name, running in self._trained.items():
            self._weights[name].grad, running.grad = running.grad.float(), None
        groups = self._optimiser.param_groups
        for group, rate in zip(groups, self._rates, strict=True):
            group["lr"] = rate * min(progress / _WARM_UP, 1.0, (1.005 - progress) / _DECAY)
        nn.utils.clip_grad_norm_([p for g in groups for p in g["params"]], 2.0, foreach=True)
        self._optimiser.step()
        self._optimiser.zero_grad()
        for name, running in self._trained.items():
            running.data.copy_(self._weights[name])
        return loss.item()


def _precision(device: torch.device) -> torch.dtype:
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported() else torch.float32
    fast = device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16", False)
    return torch.bfloat16 if fast else torch.float32
