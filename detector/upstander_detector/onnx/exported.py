"""An export, run by ONNX Runtime. It needs no network, and no other file."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from tokenizers import Tokenizer

from upstander_common.formats.checksums import verify
from upstander_common.formats.stored import Format
from upstander_detector.model.manifest import FIRST_ONLY, GRAPH, TONE
from upstander_detector.model.reader import Reader
from upstander_detector.model.runtime import Output
from upstander_detector.model.stored import Export
from upstander_detector.model.verdict import Logits
from upstander_detector.onnx.batches import TOGETHER, Feed, in_batches, padded
from upstander_detector.onnx.session import open_session
from upstander_detector.onnx.tokeniser import Tokeniser


class ExportRuntime:
    """It gives logits alone."""

    together = TOGETHER

    def __init__(self, export: Export) -> None:
        folder, manifest = export.folder, export.manifest
        self._members, self._outputs = manifest.members, manifest.outputs
        try:
            tokenisers = [
                Tokeniser(Tokenizer.from_file(str(folder / member.tokeniser)), member.max_tokens)
                for member in self._members
            ]
            self._session = open_session(folder / GRAPH)
            about = self._session.get_modelmeta().custom_metadata_map
            if about.get("fingerprint") != manifest.fingerprint:
                raise ValueError(f"{GRAPH} belongs to another export")
            verify(folder, manifest.files, manifest.sha256)
        except Exception as error:  # Neither library has a base class for its errors.
            raise Format.EXPORT.damaged(
                folder, str(error).strip().partition("\n")[0][:200]
            ) from None
        # In a graph that torch traced, a batch's shape would change the order of the sums.
        self._most = TOGETHER if about.get("rows") == "apart" else 1
        self.reader = Reader(tokenisers, manifest.rules, manifest.preprocess, manifest.tone)

    def run(self, windows: Sequence[str], output: Output, first_only: bool = False) -> Logits:
        return in_batches(partial(self._run, first_only), windows, self._most)

    def _run(self, first_only: bool, windows: Sequence[str]) -> Logits:
        reader, texts = self.reader, [self.reader.text(window) for window in windows]
        feed: Feed = {TONE: reader.tone(windows)} if reader.reads_tone else {}
        feed |= {FIRST_ONLY: np.array(True)} if first_only else {}
        for member, tokeniser in zip(self._members, reader.tokenisers, strict=True):
            idle = first_only and member is not self._members[0]
            feed |= padded(member.name, [[0]] * len(texts) if idle else tokeniser.tokenise(texts))
        return np.hstack(self._session.run(self._outputs, feed))
