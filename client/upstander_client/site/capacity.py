"""Whether this machine is what a plan asks for. The site decides, so only a code leaves."""

import psutil

from upstander_common.plan import Plan
from upstander_detector.torch.device import best_device


def shortfall(plan: Plan) -> str | None:
    federation, memory = plan.federation, psutil.virtual_memory().total / 1e9
    if federation.require_gpu and best_device().type == "cpu":
        return "the plan asks for a GPU, and PyTorch finds none here"
    if memory < federation.min_memory:
        return (
            f"the plan asks for {federation.min_memory:g} GB of memory, and there are {memory:.1f}"
        )
    return None
