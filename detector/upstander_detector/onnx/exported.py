"""An export, run by ONNX Runtime. It needs no network, and no other file."""

from collections.abc import Sequence

import numpy as np
from tokenizers import Tokenizer

from upstander_common.formats.checksums import verify
from upstander_common.formats.stored import Format
from upstander_detector.model.cores import shared_out
from upstander_detector.model.manifest import GRAPH, TONE
from upstander_detector.model.reader import Reader
from upstander_detector.model.runtime import Output
from upstander_detector.model.stored import Export
from upstander_detector.model.verdict import Logits
from upstander_detector.onnx.session import open_session
from upstander_detector.onnx.tokeniser import Tokeniser


class ExportRuntime:
    """It gives logits alone, and every member reads every window."""

    together = 16

    def __init__(self, export: Export) -> None:
        folder, manifest = export.folder, export.manifest
        self._members, self._outputs = manifest.members, manifest.outputs
        try:
            tokenisers = [
                Tokeniser(Tokenizer.from_file(str(folder / member.tokeniser)), member.max_tokens)
                for member in self._members
            ]
            self._session = open_session(folder / GRAPH)
            found = self._session.get_modelmeta().custom_metadata_map.get("fingerprint")
            if found != manifest.fingerprint:
                raise ValueError(f"{GRAPH} belongs to another export")
            verify(folder, manifest.files, manifest.sha256)
        except Exception as error:  # Neither library has a base class for its errors.
            raise Format.EXPORT.damaged(
                folder, str(error).strip().partition("\n")[0][:200]
            ) from None
        self.reader = Reader(tokenisers, manifest.rules, manifest.preprocess, manifest.tone)

    def run(self, windows: Sequence[str], output: Output, first_only: bool = False) -> Logits:
        return np.concatenate(shared_out(self._run, windows))

    def _run(self, window: str) -> Logits:
        """Alone, so that no other window can move its 8-bit scales or the order of its sums."""
        reader = self.reader
        feed: dict[str, object] = {TONE: reader.tone([window])} if reader.reads_tone else {}
        for member, tokeniser in zip(self._members, reader.tokenisers, strict=True):
            ids = np.array(tokeniser.tokenise([reader.text(window)]), np.int64)
            feed |= dict(zip(member.inputs, (ids, np.ones_like(ids)), strict=True))
        return np.hstack(self._session.run(self._outputs, feed))
