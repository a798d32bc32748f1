"""The ensemble's own code, traced into one ONNX graph."""

import logging
import warnings
from collections.abc import Sequence
from typing import Any

import onnx
import torch
from torch import Tensor, nn

from upstander_common.errors import UpstanderError
from upstander_detector.export.int8 import quantise
from upstander_detector.model.manifest import TONE, Manifest
from upstander_detector.torch.encoder import Encoder
from upstander_detector.torch.ensemble import Ensemble

# A protocol buffer holds 2 GiB, and the graph itself needs some of it.
MAX_BYTES = 2_000_000_000
_SAMPLES = ("a", "a b c", "a b")
_OPSET = 21


def trace(ensemble: Ensemble, manifest: Manifest) -> onnx.ModelProto:
    """Logits from each member's token ids and mask. The ensemble is of no use afterwards."""
    members, int8 = manifest.members, manifest.int8
    samples = [
        tensor.long()
        for member in ensemble.members
        for tensor in member.encoder.states(member.encoder.tokenise(_SAMPLES))[1:]
    ]
    whole = _Whole(ensemble).eval().requires_grad_(False)
    if (size := sum(p.nbytes for p in whole.parameters())) > MAX_BYTES:
        raise UpstanderError(
            f"the members hold {size:,} bytes of weights, and one ONNX file may hold {MAX_BYTES:,}."
        )
    if int8:
        for network in whole.networks:
            network.set_input_embeddings(_Int8Embedding(network.get_input_embeddings()))
    axes = [{0: "windows", 1: f"tokens_{i}"} for i in range(len(members)) for _ in range(2)]
    names = [name for member in members for name in member.inputs]
    if ensemble.reader.reads_tone:
        tone = ensemble.tone(_SAMPLES)
        samples, axes, names = [*samples, tone], [*axes, {0: "windows"}], [*names, TONE]
    for library in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(library).setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                whole,
                (samples,),
                input_names=names,
                output_names=manifest.outputs,
                dynamic_shapes=(axes,),
                opset_version=_OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0][:200]
        raise UpstanderError(f"torch cannot export these members to ONNX: {cause}") from error
    assert program is not None
    graph: onnx.ModelProto = program.model_proto
    # The exporter notes a stack trace on each node, with this machine's paths in it.
    for node in graph.graph.node:
        del node.metadata_props[:]
    if int8:
        quantise(graph)
    return graph


class _Whole(nn.Module):
    def __init__(self, ensemble: Ensemble) -> None:
        super().__init__()
        self.ensemble = ensemble
        self.networks: Any = nn.ModuleList(m.encoder.network for m in ensemble.members)
        self.heads = nn.ModuleList(member.head for member in ensemble.members)
        self.adapters = nn.ParameterList(a.b for m in ensemble.members for a in m.adapters.values())
        self.starter = ensemble.starter.head if ensemble.starter else None
        for member in ensemble.members:
            _unaccelerated(member.encoder.layers)
            member.encoder = _TensorEncoder(member.encoder)  # type: ignore[assignment]

    def forward(self, inputs: list[Any]) -> list[Tensor]:
        members = enumerate(self.ensemble.members)
        pooled = [m.encode_padded(inputs[2 * i : 2 * i + 2])[0] for i, m in members]
        return self.ensemble.outputs(pooled, inputs[-1] if len(inputs) % 2 else pooled[0][:, :0])


class _TensorEncoder:
    """Stands in for an encoder, but takes padded ids and their mask: lists cannot be traced."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder, self.depth = encoder, encoder.depth

    def states(
        self, tokens: Sequence[Tensor], resume: tuple[int, Tensor] | None = None
    ) -> tuple[list[Tensor], Tensor, Tensor]:
        (ids, mask), encoder = tokens, self._encoder
        encoder._states, encoder._resume = [], resume
        output = encoder.network(input_ids=ids, attention_mask=mask)
        return [*encoder._states, output.last_hidden_state], ids, mask.bool()


def _unaccelerated(layers: nn.Module) -> None:
    """ONNX has no name for the oneDNN product that frozen linear layers were given."""
    for layer in layers.modules():
        if type(layer) is nn.Linear:
            vars(layer).pop("forward", None)


class _Int8Embedding(nn.Module):
    """A third of the weights are the vocabulary's, which no product reads."""

    def __init__(self, embedding: nn.Embedding) -> None:
        super().__init__()
        scales = embedding.weight.abs().amax(1, keepdim=True).clamp(min=1e-12) / 127
        self.scales = nn.Buffer(scales)
        self.table = nn.Buffer((embedding.weight / scales).round().to(torch.int8))

    def forward(self, ids: Tensor) -> Tensor:
        look_up = nn.functional.embedding
        return look_up(ids, self.table).float() * look_up(ids, self.scales)
