"""From a model folder to an export, which is checked against its original before it is kept."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from upstander_common.errors import UpstanderError
from upstander_common.formats.checksums import checksums
from upstander_common.formats.files import check_unused
from upstander_common.formats.transaction import new_folder
from upstander_common.missing import not_installed
from upstander_detector.evaluation.calibration import calibration_path, load_calibration
from upstander_detector.export.card import card
from upstander_detector.export.graph import exported_graph
from upstander_detector.load import read_model
from upstander_detector.model.manifest import GRAPH, MANIFEST, ExportedMember, Manifest
from upstander_detector.model.rules import Rules
from upstander_detector.model.stored import Export, Network, StoredModel
from upstander_detector.model.verdict import Scored, Scores, sigmoid
from upstander_detector.onnx.assembly import Assembly
from upstander_detector.onnx.checkpoint import NeedsTorchError
from upstander_detector.onnx.running import OnnxRuntime
from upstander_detector.scorer import Scorer, open_model
from upstander_detector.sentences.bundled import bundled_examples

_CHECKED = 100
# The mean of each message's largest gap in a score. More means that the graph is wrong.
_FLOAT_TOLERANCE = 1e-4
_INT8_TOLERANCE = 0.03


@dataclass(frozen=True)
class Agreement:
    messages: int
    same_label: int
    largest_gap: float


@dataclass(frozen=True)
class _Source:
    """The model in float32, and what its export is made of."""

    exact: Scorer
    tokenisers: list[Tokenizer]
    graph: Callable[[Manifest], bytes]
    rules: Rules


def export(
    folder: Path, out: Path, int8: bool, with_calibration: bool, private: bool = False
) -> Agreement:
    check_unused(out)
    stored = read_model(folder)
    if stored.kind == "personal" and not private:
        raise UpstanderError(
            f"{folder}: {stored.privacy} Give --private to export it all the same."
        )
    if isinstance(network := stored.weights, Export):
        raise UpstanderError(f"{folder} is an export already. Give the model that it came from.")
    source = _source(stored, network)
    manifest = _manifest(source, network, folder, int8, with_calibration)
    sentences = [example.text for example in bundled_examples()]
    texts = sentences[:: len(sentences) // _CHECKED][: _CHECKED - 1]
    texts.append(" ".join(texts[:20]))
    expected = source.exact.scores(texts, by_all=True)
    with new_folder(out) as draft:
        _write(source, network, manifest, draft)
        found = open_model(draft).scores(texts, by_all=True)
        gaps = np.abs(_chances(found) - _chances(expected)).max(1)
        if not gaps.mean() <= (_INT8_TOLERANCE if int8 else _FLOAT_TOLERANCE):
            raise UpstanderError(
                f"the export's scores differ from the model's by {gaps.mean():.2g} on average, "
                "so it was not kept." + " Try it without --int8." * int8
            )
    same = int((found.scores.argmax(1) == expected.scores.argmax(1)).sum())
    return Agreement(len(texts), same, float(gaps.max()))


def _chances(scored: Scored) -> Scores:
    return np.hstack([scored.scores, sigmoid(scored.attributes)])


def _source(stored: StoredModel, network: Network) -> _Source:
    try:
        assembly = Assembly(network)
    except NeedsTorchError as reason:
        return _traced(stored, network, f"{reason}, so its export")
    tokenisers = [member.checkpoint.tokeniser.backend for member in assembly.members]
    exact = Scorer(stored, OnnxRuntime(network, exact=True))
    return _Source(exact, tokenisers, partial(exported_graph, assembly), stored.rules)


def _traced(stored: StoredModel, network: Network, purpose: str) -> _Source:
    try:
        import torch

        from upstander_detector.export.traced import traced_graph
        from upstander_detector.torch.running import TorchRuntime
    except ModuleNotFoundError as error:
        raise not_installed(purpose, error) from None
    runtime, tokenisers = TorchRuntime(network, torch.device("cpu"), stock=True), []
    for member in runtime.ensemble.members:
        backend = getattr(member.encoder._tokeniser, "backend_tokenizer", None)
        if not isinstance(backend, Tokenizer):
            raise UpstanderError(f"{member.name} has a tokeniser that runs only in transformers.")
        tokenisers.append(backend)
    # A trace has no branches, so every member reads every window.
    rules = stored.rules.model_copy(update={"clearly_allowed": None})
    return _Source(Scorer(stored, runtime), tokenisers, partial(traced_graph, runtime), rules)


def _manifest(
    source: _Source, network: Network, folder: Path, int8: bool, with_calibration: bool
) -> Manifest:
    stored, reader = source.exact.stored, source.exact.runtime.reader
    calibration = load_calibration(folder, stored.fingerprint) if with_calibration else None
    if with_calibration and not calibration:
        raise UpstanderError(
            f"{calibration_path(folder)} holds no calibration of this model. "
            "Run upstander calibrate first."
        )
    members = zip(network.architecture.members, reader.tokenisers, strict=True)
    return Manifest(
        fingerprint=stored.fingerprint + "-int8" * int8,
        model=stored.id,
        int8=int8,
        labels=stored.labels,
        harmless=stored.harmless,
        threshold=stored.threshold,
        members=tuple(ExportedMember(name=m.name, max_tokens=t.max_tokens) for m, t in members),
        calibration=calibration,
        preprocess=reader.steps,
        tone=reader.reads_tone,
        attributes=stored.attributes,
        languages=stored.languages,
        rules=source.rules,
    )


def _write(source: _Source, network: Network, manifest: Manifest, out: Path) -> None:
    for tokeniser, member in zip(source.tokenisers, manifest.members, strict=True):
        tokeniser.no_padding()
        tokeniser.no_truncation()
        tokeniser.save(str(out / member.tokeniser), pretty=False)
    (out / GRAPH).write_bytes(source.graph(manifest))
    (out / "README.md").write_text(card(source.exact.stored, network, manifest), encoding="utf-8")
    manifest = manifest.model_copy(update={"sha256": checksums(out, manifest.files)})
    (out / MANIFEST).write_text(manifest.model_dump_json(indent=1) + "\n", encoding="utf-8")
