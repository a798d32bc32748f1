"""A model folder of tiny members with fitted heads, made without running a federation."""

import numpy as np
import torch

from tests.tiny import messages
from upstander_client.recipes import compile_recipe
from upstander_common.formats.model_folder import save_model
from upstander_detector.model.verdict import scored


def save_fitted(folder, plan, seed=0):
    """The adapters are random and far from zero, so that leaving them out changes the scores."""
    recipe = compile_recipe(plan, torch.device("cpu"))
    ensemble = recipe.ensemble
    heads, adapters = ensemble.layout.trained("heads"), ensemble.layout.trained("adapters")
    vector = np.zeros(ensemble.layout.size, np.float32)
    vector[heads:adapters] = np.random.default_rng(seed).normal(size=adapters - heads) * 10
    ensemble.load(vector)
    texts, labels = zip(*messages(300), strict=True)
    truth = torch.tensor([ensemble.labels.index(label) for label in labels])
    inputs = ensemble.head.inputs([*ensemble.pooled(texts), *ensemble.extras(texts)])
    optimiser = torch.optim.Adam(
        [t.requires_grad_() for t in recipe.gradients["heads"].tensors.values()], lr=0.3
    )
    for _ in range(100):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(ensemble.head.logits(inputs), truth).backward()
        optimiser.step()
    save_model(folder, plan, ensemble.values())
    return folder


@torch.no_grad()
def scores_of(ensemble, texts):
    """By the weights that are loaded, as a verdict would have them."""

    def logits(windows):
        inputs = ensemble.head.inputs([*ensemble.pooled(windows), *ensemble.extras(windows)])
        return torch.cat(
            [ensemble.head.logits(inputs), *ensemble.head.attributes(inputs)], 1
        ).numpy()

    return scored(texts, ensemble.reader, logits, len(ensemble.labels), ensemble.harmless)
