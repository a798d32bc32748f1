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
from upstander_detector.model import starters
from upstander_detector.model.hub import locate
from upstander_detector.torch.device import best_device

Batch = Sequence[tuple[str, int]]


class PeftEnsemble(nn.Module):
    """Every linear layer is adapted, at the rank of our basis, and A is frozen here too."""

    def __init__(self, plan: Plan) -> None:
        super().__init__()
        self.tokenisers, self.networks, self.heads = [], nn.ModuleList(), nn.ModuleList()
        for folder in _folders(plan):
            network = transformers.AutoModel.from_pretrained(folder)
            linear = (n for n, m in network.named_modules() if isinstance(m, nn.Linear))
            lora = LoraConfig(r=4, target_modules=[n for n in linear if ".layer." in n])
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
            ).to(head.weight.device)
            mask = batch["attention_mask"]
            states = network(input_ids=batch["input_ids"], attention_mask=mask).last_hidden_state
            logits.append(head((states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)))
        return torch.stack(logits).mean(0)


def private_steps(plan: Plan, batches: Sequence[Batch]) -> Iterator[float]:
    """Each step's seconds. Dropout is off, as it is on our side."""
    warnings.filterwarnings("ignore", "Full backward hook")
    device = best_device()
    model = GradSampleModule(PeftEnsemble(plan).to(device)).train()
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
        nn.functional.cross_entropy(model(list(texts)), torch.tensor(labels).to(device)).backward()
        optimiser.step()
        optimiser.params[0].cpu()  # A GPU has finished only when its result is here.
        yield time.perf_counter() - started


def _folders(plan: Plan) -> list[Path]:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    members = starters.expanded(plan.model.members)
    return [locate(*starters.pretrained(name, pin))[0] for name, pin in members.items()]
