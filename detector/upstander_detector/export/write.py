"""From a model folder to an export, which is checked against its original before it is kept."""

import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import torch
from scipy.special import expit
from tokenizers import Tokenizer

from upstander_common.errors import UpstanderError
from upstander_common.formats.checksums import checksums
from upstander_common.formats.files import check_unused
from upstander_detector.evaluation.calibration import calibration_path, load_calibration
from upstander_detector.export.card import card
from upstander_detector.export.graph import trace
from upstander_detector.model.identity import model_id
from upstander_detector.model.manifest import GRAPH, MANIFEST, ExportedMember, Manifest, is_export
from upstander_detector.model.personal_folder import PRIVATE, is_personal
from upstander_detector.model.verdict import Scored, Scores
from upstander_detector.onnx.exported import Exported
from upstander_detector.sentences.bundled import bundled_examples
from upstander_detector.torch.scorer import Trained

_CHECKED = 100
# The mean of each message's largest gap in a score. More means that the trace is wrong.
_FLOAT_TOLERANCE = 1e-4
_INT8_TOLERANCE = 0.03


@dataclass(frozen=True)
class Agreement:
    messages: int
    same_label: int
    largest_gap: float


def export(
    folder: Path, out: Path, int8: bool, with_calibration: bool, private: bool = False
) -> Agreement:
    check_unused(out)
    if is_personal(folder) and not private:
        raise UpstanderError(f"{folder}: {PRIVATE} Give --private to export it all the same.")
    if is_export(folder):
        raise UpstanderError(f"{folder} is an export already. Give the model that it came from.")
    model = Trained(folder, torch.device("cpu"), stock=True)
    manifest = _manifest(model, folder, int8, with_calibration)
    sentences = [example.text for example in bundled_examples()]
    texts = sentences[:: len(sentences) // _CHECKED][: _CHECKED - 1]
    texts.append(" ".join(texts[:20]))
    expected = model.scores(texts)
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".export-", dir=out.parent) as scratch:
        draft = Path(scratch)
        _write(model, manifest, draft)
        found = Exported(draft).scores(texts)
        gaps = np.abs(_chances(found) - _chances(expected)).max(1)
        if not gaps.mean() <= (_INT8_TOLERANCE if int8 else _FLOAT_TOLERANCE):
            raise UpstanderError(
                f"the export's scores differ from the model's by {gaps.mean():.2g} on average, "
                "so it was not kept." + " Try it without --int8." * int8
            )
        out.mkdir(exist_ok=True)
        # A service that watches the folder takes the manifest as the sign that all is there.
        for file in sorted(draft.iterdir(), key=lambda file: file.name == MANIFEST):
            shutil.move(file, out)
    same = int((found.scores.argmax(1) == expected.scores.argmax(1)).sum())
    return Agreement(len(texts), same, float(gaps.max()))


def _chances(scored: Scored) -> Scores:
    return np.hstack([scored.scores, expit(scored.attributes)])


def _manifest(model: Trained, folder: Path, int8: bool, with_calibration: bool) -> Manifest:
    calibration = load_calibration(folder, model.fingerprint) if with_calibration else None
    if with_calibration and not calibration:
        raise UpstanderError(
            f"{calibration_path(folder)} holds no calibration of this model. "
            "Run upstander calibrate first."
        )
    return Manifest(
        fingerprint=model.fingerprint + "-int8" * int8,
        model=model_id(folder),
        int8=int8,
        labels=model.labels,
        harmless=model.harmless,
        threshold=model.threshold,
        members=tuple(
            ExportedMember(name=member.name, max_tokens=member.encoder.max_tokens)
            for member in model.ensemble.members
        ),
        calibration=calibration,
        preprocess=model.ensemble.reader.steps,
        tone=model.ensemble.reader.reads_tone,
        attributes=model.attributes,
        languages=model.languages,
    )


def _write(model: Trained, manifest: Manifest, out: Path) -> None:
    for member, exported in zip(model.ensemble.members, manifest.members, strict=True):
        backend = getattr(member.encoder._tokeniser, "backend_tokenizer", None)
        if not isinstance(backend, Tokenizer):
            raise UpstanderError(f"{member.name} has a tokeniser that runs only in transformers.")
        backend.no_padding()
        backend.no_truncation()
        backend.save(str(out / exported.tokeniser), pretty=False)
    graph = trace(model.ensemble, manifest)
    onnx.helper.set_model_props(graph, {"fingerprint": manifest.fingerprint})
    onnx.save(graph, out / GRAPH)
    (out / "README.md").write_text(card(model.origin, manifest), encoding="utf-8")
    manifest = manifest.model_copy(update={"sha256": checksums(out, manifest.files)})
    (out / MANIFEST).write_text(manifest.model_dump_json(indent=1) + "\n", encoding="utf-8")
