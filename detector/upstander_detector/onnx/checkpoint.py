"""The files of an encoder of the BERT family, read without torch or transformers."""

import json
import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer, normalizers

from upstander_detector.model.family import PARTS, is_plain_bert
from upstander_detector.onnx.tensor_file import DTYPES, TensorFile
from upstander_detector.onnx.tokeniser import Tokeniser

Weights = NDArray[np.float32]
Change = Callable[[str, slice], Weights | None]
"""What to add to some rows of a tensor, if anything."""

_WEIGHTS = "model.safetensors"
_WORDS = "embeddings.word_embeddings.weight"
# Most of a message's tokens are among so many.
_KEPT_WORDS = 4096
_OLD_NAMES = {"LayerNorm.gamma": "LayerNorm.weight", "LayerNorm.beta": "LayerNorm.bias"}
_PREFIXES = ("bert", "distilbert", "roberta", "electra")


class NeedsTorchError(Exception):
    """The graph has no counterpart for something in this model."""


class Checkpoint:
    """Tensors have the names that they have in transformers' model without a task's head."""

    def __init__(self, folder: Path, max_tokens: int, change: Change = lambda *_: None) -> None:
        config = json.loads((folder / "config.json").read_bytes())
        if not is_plain_bert(config):
            raise NeedsTorchError(f"its architecture is {config.get('model_type')}")
        if not ((folder / _WEIGHTS).is_file() and (folder / "tokenizer.json").is_file()):
            raise NeedsTorchError(f"a member has no {_WEIGHTS} or no tokenizer.json")
        kind = config["model_type"]
        self.parts, distilled = PARTS[kind], kind == "distilbert"
        self.stack = "transformer.layer" if distilled else "encoder.layer"
        self.depth: int = config["n_layers" if distilled else "num_hidden_layers"]
        self.heads: int = config["n_heads" if distilled else "num_attention_heads"]
        self.width: int = config["dim" if distilled else "hidden_size"]
        self.epsilon = 1e-12 if distilled else float(config.get("layer_norm_eps", 1e-12))
        self.first_position: int = config.get("pad_token_id", 1) + 1 if "roberta" in kind else 0
        self._file, self._change = TensorFile(folder / _WEIGHTS), change
        self._names = {_usual(name): name for name in self._file.shapes}
        if (dtype := self._file.dtypes[self._names[_WORDS]]) not in DTYPES:
            raise NeedsTorchError(f"a member's weights are in {dtype}")
        self._word = lru_cache(_KEPT_WORDS)(lambda i: self._rows(_WORDS, slice(i, i + 1)).tobytes())
        self.tokeniser = _tokeniser(folder, min(max_tokens, config["max_position_embeddings"] - 2))

    @property
    def size(self) -> int:
        """How many weights lie outside the vocabulary."""
        layers = (stored for name, stored in self._names.items() if name.startswith(self.stack))
        return sum(math.prod(self._file.shapes[name]) for name in layers)

    def __contains__(self, name: str) -> bool:
        return name in self._names

    def __getitem__(self, name: str) -> Weights:
        return self._rows(name, slice(None))

    @property
    def vocabulary(self) -> Weights:
        return self[_WORDS]

    def words(self, ids: Sequence[int]) -> Weights:
        """The vocabulary is half of a small encoder, so its rarer rows stay on disk."""
        return np.frombuffer(b"".join(map(self._word, ids)), np.float32).reshape(len(ids), -1)

    def _rows(self, name: str, rows: slice) -> Weights:
        values, change = self._file.rows(self._names[name], rows), self._change(name, rows)
        return values if change is None else np.add(values, change, out=values)


def _usual(name: str) -> str:
    prefix, _, rest = name.partition(".")
    name = rest if prefix in _PREFIXES else name
    for old, new in _OLD_NAMES.items():
        name = name.replace(old, new)
    return name


def _tokeniser(folder: Path, max_tokens: int) -> Tokeniser:
    tokeniser = Tokenizer.from_file(str(folder / "tokenizer.json"))
    path = folder / "tokenizer_config.json"
    settings = json.loads(path.read_bytes()) if path.is_file() else {}
    # Transformers goes by these settings where the two files disagree, and so training did.
    rebuilt = "BertTokenizer" in settings.get("tokenizer_class", "BertTokenizer")
    if rebuilt and isinstance(tokeniser.normalizer, normalizers.BertNormalizer):
        tokeniser.normalizer = normalizers.BertNormalizer(
            handle_chinese_chars=settings.get("tokenize_chinese_chars", True),
            strip_accents=settings.get("strip_accents"),
            lowercase=settings.get("do_lower_case", True),
        )
    return Tokeniser(tokeniser, int(min(max_tokens, settings.get("model_max_length", max_tokens))))
