"""What is fitted exactly, and so only on public data or with privacy off."""

import warnings

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.feature_selection import mutual_info_classif
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import precision_recall_curve
from sklearn.preprocessing import scale
from torch import Tensor, nn

from upstander_client.training.features import blocks
from upstander_client.training.shard import Shard
from upstander_common.plan.layout import Vector
from upstander_detector.evaluation.fit import best_temperature
from upstander_detector.torch.ensemble import Ensemble
from upstander_detector.torch.papers.heads import FusedHead

_MOST_ROWS = 10_000
_FEWEST_OF_A_LABEL = 4
# Stacking is pulled towards the mean as if by this many rows, so a small file cannot derail it.
_PRIOR_ROWS = 10.0
_L1_STRENGTH = 0.1


def feature_scores(ensemble: Ensemble, shard: Shard, vector: Vector) -> NDArray[np.float64]:
    """How much each input of each member's GBLS tells of the label, in the members' order."""
    inputs, labels = _sample(ensemble, shard, vector)
    if (np.bincount(labels) >= _FEWEST_OF_A_LABEL).sum() < 2:
        return np.zeros(sum(ensemble.input_widths))
    scores = []
    for features in (scale(x.cpu().double().numpy()) for x in inputs[:-1]):
        if ensemble.architecture.model.gbls.selection == "mutual_information":
            scores.append(mutual_info_classif(features, labels, random_state=0))
            continue
        sparse = LogisticRegression(C=_L1_STRENGTH, l1_ratio=1, solver="saga", random_state=0)
        with warnings.catch_warnings(action="ignore"):  # A ranking needs no full convergence.
            scores.append(np.abs(sparse.fit(features, labels).coef_).sum(0))
    return np.concatenate(scores)


def fusion_change(ensemble: Ensemble, shard: Shard, vector: Vector) -> NDArray[np.float64]:
    """From the loaded fusion to the best for this data, with its temperature and its threshold."""
    model, head = ensemble.architecture.model, ensemble.head
    assert isinstance(head, FusedHead) and head.fusion
    fusion = head.fusion
    inputs, labels = _sample(ensemble, shard, vector)
    with torch.no_grad():
        opinions = head.opinions(inputs) if inputs else []
    if not opinions:
        return np.zeros(fusion.weights.shape)
    evidence, truth = fusion.testimony(opinions).cpu().double(), torch.from_numpy(labels)
    shares = torch.ones(fusion.blocks).double()
    if model.fusion == "weighted":
        shares = torch.stack([(z.argmax(1).cpu() == truth).sum() + 1 for z in opinions]).double()
    each = torch.kron(shares / shares.sum(), torch.eye(len(model.labels)).double())
    weights = nn.functional.pad(each, (0, 1))
    logits = evidence @ weights.T
    weights /= best_temperature(labels, lambda t: (logits / t).softmax(1).numpy())
    if model.fusion == "stacking":
        weights = _stacked(evidence, truth, weights)
    if model.head == "gbls" and model.gbls.tune_threshold:
        harmless = torch.tensor([label in model.harmless_labels for label in model.labels])
        usual = float(np.log(model.threshold / (1 - model.threshold)))
        weights[harmless, -1] += _best_cut(evidence @ weights.T, truth, harmless, usual) - usual
    return (weights - fusion.weights.cpu()).numpy()


def _sample(
    ensemble: Ensemble, shard: Shard, vector: Vector
) -> tuple[list[Tensor], NDArray[np.int64]]:
    ensemble.load(vector)
    examples = np.sort(np.random.default_rng(0).permutation(len(shard))[:_MOST_ROWS])
    parts = [shard.features.kept(block) for block in blocks(shard.deciding_windows(examples))]
    return [torch.cat(x) for x in zip(*parts, strict=True)], shard.labels[examples]


def _stacked(evidence: Tensor, truth: Tensor, start: Tensor) -> Tensor:
    weights = start.clone().requires_grad_()
    optimiser = torch.optim.LBFGS([weights], max_iter=200, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        fit = nn.functional.cross_entropy(evidence @ weights.T, truth, reduction="sum")
        total = (fit + _PRIOR_ROWS * (weights - start).square().sum()) / len(truth)
        total.backward()
        return total

    optimiser.step(loss)
    return weights.detach()


def _best_cut(logits: Tensor, truth: Tensor, harmless: Tensor, usual: float) -> float:
    """The log-odds of harm at which the mean F1 of harmful and harmless is highest."""
    harmful = ~harmless[truth].numpy()
    if harmful.all() or not harmful.any():
        return usual
    odds = (logits[:, ~harmless].logsumexp(1) - logits[:, harmless].logsumexp(1)).numpy()
    _, recall, cuts = precision_recall_curve(harmful, odds)
    caught = recall[:-1] * harmful.sum()
    flagged = len(odds) - np.sort(odds).searchsorted(cuts)
    passed = (~harmful).sum() - (flagged - caught)
    f1 = caught / (flagged + harmful.sum()) + passed / (len(odds) - flagged + (~harmful).sum())
    best = int(f1.argmax())
    return float(cuts[max(best - 1, 0)] + cuts[best]) / 2
