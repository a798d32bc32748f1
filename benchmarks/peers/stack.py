"""transformers, PEFT and Opacus on a plan's members, with dynamic padding."""

import time
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
import transformers
from opacus import GradSampleModule
from opacus.optimizers import DPOptimizer
from peft import LoraConfig, get_peft_model
from torch import Tensor, nn

from upstander_common.plan import Plan
from upstander_detector.model.hub import locate

Batch = Sequence[tuple[str, int]]


class PeftEnsemble(nn.Module):
    """The same layers are adapted at the same rank, and A is frozen here too."""

    def __init__(self, plan: Plan) -> None:
        super().__init__()
        self.tokenisers, self.networks, self.heads = [], nn.ModuleList(), nn.ModuleList()
        for folder in _folders(plan):
            network = transformers.AutoModel.from_pretrained(folder)
            depth, distilled = (
                network.config.num_hidden_layers,
                "distil" in network.config.model_type,
            )
            lora = LoraConfig(
                r=plan.model.rank,
                target_modules=["q_lin", "v_lin"] if distilled else ["query", "value"],
                layers_to_transform=list(range(depth - plan.model.adapted_layers, depth)),
            )
            self.tokenisers.append(transformers.AutoTokenizer.from_pretrained(folder))
            self.networks.append(get_peft_model(network, lora))
            self.heads.append(nn.Linear(network.config.hidden_size, len(plan.model.labels)))
        for name, parameter in self.named_parameters():
            parameter.requires_grad_(parameter.requires_grad and "lora_A" not in name)

    def forward(self, texts: list[str]) -> Tensor:
        logits = []
        for tokeniser, network, head in zip(
            self.tokenisers, self.networks, self.heads, strict=True
        ):
            batch = tokeniser(
                texts, padding=True, truncation=True, max_length=128, return_tensors="pt"
            )
            mask = batch["attention_mask"]
            states = network(input_ids=batch["input_ids"], attention_mask=mask).last_hidden_state
            logits.append(head((states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)))
        return torch.stack(logits).mean(0)


def private_steps(plan: Plan, batches: Sequence[Batch]) -> Iterator[float]:
    """Each step's seconds. Dropout is off, as it is on our side."""
    warnings.filterwarnings("ignore", "Full backward hook")
    model = GradSampleModule(PeftEnsemble(plan)).train()
    for module in model.modules():
        for name in ("p", "dropout", "dropout_prob"):
            if isinstance(getattr(module, name, None), float):
                setattr(module, name, 0.0)
    optimiser = DPOptimizer(
        torch.optim.SGD([p for p in model.parameters() if p.requires_grad], 0.1),
        noise_multiplier=1.0,
        max_grad_norm=plan.privacy.clip,
        expected_batch_size=len(batches[0]),
    )
    for batch in batches:
        started, (texts, labels) = time.perf_counter(), zip(*batch, strict=True)
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(list(texts)), torch.tensor(labels)).backward()
        optimiser.step()
        yield time.perf_counter() - started


def _folders(plan: Plan) -> list[Path]:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return [locate(name, plan.model.revisions.get(name))[0] for name in plan.model.members]
