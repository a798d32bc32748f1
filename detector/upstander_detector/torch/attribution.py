"""Integrated Gradients through the whole ensemble, from every member's word embeddings at once."""

from collections.abc import Collection

import numpy as np
import torch
from captum.attr import IntegratedGradients
from numpy.typing import NDArray
from torch import Tensor

from upstander_common.plan.learning import Step
from upstander_detector.explain.words import Passage
from upstander_detector.model.stored import Network
from upstander_detector.text.preprocess import traced
from upstander_detector.torch.ensemble import Ensemble
from upstander_detector.torch.member import Member

_STEPS = (16, 64, 256)
_TOLERANCE = 0.05
_BATCH_TOKENS = 512


def integrated_gradients(
    network: Network, ensemble: Ensemble, passage: Passage, output: int, temperature: float
) -> tuple[NDArray[np.float64], float]:
    """Each term's share of an output's log-odds, and the completeness error. The outputs are the
    labels, and then the attributes.

    The error is how far all tokens' shares are from adding up to the change in the log-odds
    between the baseline and the text. It comes from taking the integral in steps.
    """
    with ensemble.lock:
        readings = [_Reading(member, passage, ensemble.reader.steps) for member in ensemble.members]
    extras = ensemble.extras([passage.text])

    def log_odds(*embeddings: Tensor) -> Tensor:
        same = [extra.expand(len(embeddings[0]), -1) for extra in extras]
        with ensemble.lock:
            pooled = [r.pooled(given) for r, given in zip(readings, embeddings, strict=True)]
            logits, *attributes = network.outputs(
                ensemble.head, ensemble.head.inputs(pooled + same)
            )
        if output >= (labels := logits.shape[1]):
            return torch.select(attributes[0], 1, output - labels)
        logits, others = logits / temperature, [i for i in range(labels) if i != output]
        return torch.sub(logits[:, output], logits[:, others].logsumexp(1))

    for steps in _STEPS:
        shares, delta = IntegratedGradients(log_odds).attribute(
            tuple(reading.embeddings for reading in readings),
            tuple(reading.baseline for reading in readings),
            n_steps=steps,
            internal_batch_size=max(1, _BATCH_TOKENS // max(len(r.ids) for r in readings)),
            return_convergence_delta=True,
        )
        if (error := abs(float(delta))) <= _TOLERANCE:
            break
    by_member = [r.by_term(share) for r, share in zip(readings, shares, strict=True)]
    return np.sum(by_member, 0), error


class _Reading:
    """A passage as one member's tokens. In the baseline, the words' tokens are masked."""

    def __init__(self, member: Member, passage: Passage, steps: Collection[Step]) -> None:
        self._member, encoder = member, member.encoder
        self._layer = encoder.network.get_input_embeddings()
        text, sources = traced(passage.text, steps)
        encoded = encoder._tokeniser(text, split_special_tokens=True, return_offsets_mapping=True)
        self.ids: list[int] = encoded["input_ids"]
        offsets = encoded["offset_mapping"]
        tokens = np.array(
            [(sources[a][0], sources[b - 1][1]) if b > a else (0, 0) for a, b in offsets]
        )
        words = np.array(passage.spans)
        overlaps = (tokens[:, :1] < words[:, 1]) & (tokens[:, 1:] > words[:, 0])
        self._in_word, self._size = overlaps.any(1), passage.size
        self._terms = passage.terms[overlaps.argmax(1)]
        self.embeddings = self._layer(torch.tensor([self.ids], device=encoder.device))
        self.baseline = self.embeddings.clone()
        blank = encoder._tokeniser.mask_token_id or encoder._tokeniser.pad_token_id
        self.baseline[0, torch.from_numpy(self._in_word)] = self._layer.weight[blank]

    def pooled(self, embeddings: Tensor) -> Tensor:
        with self._layer.register_forward_hook(lambda *_: embeddings):
            return self._member.encode_padded([self.ids] * len(embeddings))[0]

    def by_term(self, shares: Tensor) -> NDArray[np.float64]:
        by_token = shares[0].detach().sum(1).cpu().numpy()
        return np.bincount(self._terms, by_token * self._in_word, self._size).astype(np.float64)
