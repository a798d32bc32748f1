"""A model folder of tiny members with fitted heads, made without running a federation."""

import numpy as np
import torch

from tests.tiny import messages
from upstander_client.recipes import compile_recipe
from upstander_common.formats.model_folder import save_model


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
    with torch.no_grad():
        pooled = [m.encode(m.encoder.tokenise(texts))[0] for m in ensemble.members]
    optimiser = torch.optim.Adam(
        [t.requires_grad_() for t in recipe.gradients["heads"].tensors.values()], lr=0.3
    )
    for _ in range(100):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(
            ensemble.fuse(pooled, ensemble.tone(texts)), truth
        ).backward()
        optimiser.step()
    save_model(folder, plan, ensemble.values())
    return folder
