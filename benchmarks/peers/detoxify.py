"""Detoxify's model in transformers, as its users run it. Nothing of Upstander's is imported.

python -m benchmarks.peers.detoxify FOLDER TEXT
"""

import sys
from collections.abc import Sequence
from pathlib import Path

import torch
import transformers

BATCH = 32


class Detoxify:
    def __init__(self, folder: Path) -> None:
        transformers.logging.disable_progress_bar()
        self._tokeniser = transformers.AutoTokenizer.from_pretrained(folder)
        self._network = transformers.AutoModelForSequenceClassification.from_pretrained(folder)

    @torch.inference_mode()
    def predict(self, texts: Sequence[str]) -> list[list[float]]:
        """In batches of similar numbers of tokens, and in that order."""
        rows, scores = sorted(self._tokeniser(texts, truncation=True)["input_ids"], key=len), []
        for start in range(0, len(rows), BATCH):
            batch = {"input_ids": rows[start : start + BATCH]}
            logits = self._network(**self._tokeniser.pad(batch, return_tensors="pt")).logits
            scores += logits.sigmoid().tolist()
        return scores


if __name__ == "__main__":
    print(Detoxify(Path(sys.argv[1])).predict(sys.argv[2:]))
