"""What 8-bit arithmetic costs: a model's AUC in float32, in int8, and as rounded without VNNI."""

import argparse
import os
from pathlib import Path
from unittest.mock import patch

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.quality import corpora
from upstander import Detector
from upstander_detector.model.compute import PRECISION


def detectors(model: str) -> dict[str, Detector]:
    with patch.dict(os.environ, {PRECISION: "float32"}):
        found = {"float32": Detector.load(model)}
    for name, largest in (("int8", 127), ("int8 without VNNI", 64)):
        with patch("upstander_detector.onnx.running.largest_weight") as weight:
            weight.return_value = largest
            found[name] = Detector.load(model)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="corpora, as in docs/evidence/quality.md")
    parser.add_argument("--model", default="starter")
    parser.add_argument("--part", choices=corpora.PARTS, default="test")
    parser.add_argument("--rows", type=int, default=1000, help="the most from each corpus")
    parser.add_argument("--foreign", action="store_true", help="the corpora in other languages")
    given = parser.parse_args()
    ways, source = detectors(given.model), corpora.foreign if given.foreign else corpora.english
    print("| Corpus | Arithmetic | AUC | Same action | Same label | Gap in harm: mean, largest |")
    print("|---" * 6 + "|")
    for corpus, sample in source(given.data, given.part, given.rows).items():
        (texts, truth), exact = zip(*sample, strict=True), None
        for name, detector in ways.items():
            verdicts = detector.predict(texts)
            pairs = list(zip(verdicts, exact := exact or verdicts, strict=True))
            gaps = np.abs([a.harm - b.harm for a, b in pairs])
            cells = (
                f"{roc_auc_score(truth, [verdict.harm for verdict in verdicts]):.4f}",
                f"{np.mean([a.action == b.action for a, b in pairs]):.1%}",
                f"{np.mean([a.label == b.label for a, b in pairs]):.1%}",
                f"{gaps.mean():.4f}, {gaps.max():.3f}",
            )
            print(f"| {corpus} | {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
