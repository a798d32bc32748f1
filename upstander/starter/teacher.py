"""The models that teach a starter: Detoxify's, and earlier starters. Their scores are kept."""

import hashlib
import json
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from scipy.special import logit

from upstander_common.errors import UpstanderError
from upstander_detector.detector import Detector
from upstander_detector.model.hub import locate

Logits = NDArray[np.float32]
Say = Callable[[str], None]

NAME = "unitary/toxic-bert"
REVISION = "4d6c22e74ba2fdd26bc4f7238f50766b045a0d94"
# Its outputs, in order, by our names for them.
ANSWERS = ("toxicity", "severe_toxicity", "profanity", "threat", "insult", "identity_attack")
_BATCH, _STARTERS_BATCH = 32, 2048
_REPORT_EVERY = 10_000
_LINE = re.compile(r'\["[0-9a-f]{20}", \[[-+.,e\d ]+\]\]')


def logits(
    texts: Sequence[str],
    cache: Path,
    device: torch.device,
    rough: bool = False,
    say: Say = lambda _: None,
) -> Logits:
    """Detoxify's, a row for each text. `rough` allows 8-bit arithmetic, which is twice as fast."""

    def score(missing: list[str]) -> Iterator[tuple[str, list[float]]]:
        folder, _ = locate(NAME, REVISION)
        tokeniser = transformers.AutoTokenizer.from_pretrained(folder)
        network = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
        network = _in_8_bits(network) if rough and device.type == "cpu" else network.to(device)
        tokens = tokeniser(missing, truncation=True)["input_ids"]
        rows = sorted(zip(tokens, missing, strict=True), key=lambda row: len(row[0]))
        for start in range(0, len(rows), _BATCH):
            ids, batch = zip(*rows[start : start + _BATCH], strict=True)
            inputs = tokeniser.pad({"input_ids": list(ids)}, return_tensors="pt").to(device)
            with torch.inference_mode():
                found = network(**inputs).logits.tolist()
            yield from zip(batch, found, strict=True)

    return _kept(texts, cache, score, say).reshape(-1, len(ANSWERS))


def starter_logits(starter: Path, texts: Sequence[str], cache: Path, say: Say) -> Logits:
    """A starter's log-odds of harm, and then of each of its attributes."""

    def score(missing: list[str]) -> Iterator[tuple[str, list[float]]]:
        detector = Detector.load(starter)
        for start in range(0, len(missing), _STARTERS_BATCH):
            batch = missing[start : start + _STARTERS_BATCH]
            chances = [[v.harm, *v.attributes.values()] for v in detector.predict(batch)]
            yield from zip(batch, logit(np.clip(chances, 1e-6, 1 - 1e-6)).tolist(), strict=True)

    return _kept(texts, cache, score, say)


def _kept(
    texts: Sequence[str],
    cache: Path,
    score: Callable[[list[str]], Iterator[tuple[str, list[float]]]],
    say: Say,
) -> Logits:
    lines = _whole_lines(cache)
    known: dict[str, list[float]] = dict(map(json.loads, lines))
    if missing := [text for text in dict.fromkeys(texts) if _key(text) not in known]:
        cache.write_text("".join(f"{line}\n" for line in lines), "ascii")
        with cache.open("a", encoding="ascii") as file:
            for done, (text, row) in enumerate(score(missing)):
                known[_key(text)] = [round(value, 3) for value in row]
                print(json.dumps([_key(text), known[_key(text)]]), file=file)
                if done % _REPORT_EVERY == 0:
                    say(f"The teacher {cache.stem} has scored {done:,} of {len(missing):,} rows.")
    return np.array([known[_key(text)] for text in texts], np.float32)


def _whole_lines(cache: Path) -> list[str]:
    """A last line without its end was being written when an earlier run stopped."""
    cache.parent.mkdir(parents=True, exist_ok=True)
    cache.touch()
    *lines, last = cache.read_text("ascii", "replace").split("\n")
    if not (all(map(_LINE.fullmatch, lines)) and '["'.startswith(last[:2])):
        raise UpstanderError(
            f"{cache} is not the teacher's scores. Move it, or use another folder."
        )
    return lines


def _key(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:20]


def _in_8_bits(network: torch.nn.Module) -> torch.nn.Module:
    quantisation = torch.ao.quantization
    with warnings.catch_warnings(action="ignore"):
        layers = {torch.nn.Linear: quantisation.per_channel_dynamic_qconfig}
        rounded: torch.nn.Module = quantisation.quantize_dynamic(network, layers, inplace=True)
    return rounded
