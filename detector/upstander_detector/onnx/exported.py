"""An export, run by ONNX Runtime. Nothing here imports torch or uses the network."""

from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

import numpy as np
from tokenizers import Tokenizer

from upstander_common.errors import UpstanderError
from upstander_common.formats.checksums import verify
from upstander_detector.explain.words import Passage
from upstander_detector.model.cores import shared_out
from upstander_detector.model.manifest import GRAPH, TONE, damaged, read_manifest
from upstander_detector.model.reader import Reader
from upstander_detector.model.verdict import Logits, Scored, scored
from upstander_detector.onnx.runtime import Tokeniser, open_session


class Exported:
    """Gives what `Ensemble.scores` gives. Any number of threads may call it at once."""

    together = 4

    def __init__(self, folder: Path) -> None:
        manifest = read_manifest(folder)
        self.labels, self.harmless = manifest.labels, manifest.harmless
        self.threshold, self.calibration = manifest.threshold, manifest.calibration
        self.fingerprint = manifest.fingerprint
        self.attributes, self.languages = manifest.attributes, manifest.languages
        self._members, self._outputs = manifest.members, manifest.outputs
        self._harmless = [manifest.labels.index(label) for label in manifest.harmless]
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
            raise damaged(folder, error) from None
        self._reader = Reader(tokenisers, manifest.preprocess, manifest.tone)

    def scores(self, normalised: Sequence[str]) -> Scored:
        return scored(normalised, self._reader, self._logits, len(self.labels), self._harmless)

    def gradients(self, passage: Passage, output: int, temperature: float) -> NoReturn:
        raise UpstanderError(
            "an export has no gradients. Use the method lime, or the model that was exported."
        )

    def _logits(self, windows: Sequence[str]) -> Logits:
        return np.concatenate(shared_out(self._run, windows))

    def _run(self, window: str) -> Logits:
        """Alone, so that no other window can move its 8-bit scales or the order of its sums."""
        reader = self._reader
        feed: dict[str, object] = {TONE: reader.tone([window])} if reader.reads_tone else {}
        for member, tokeniser in zip(self._members, reader.tokenisers, strict=True):
            ids = np.array(tokeniser.tokenise([reader.text(window)]), np.int64)
            feed |= dict(zip(member.inputs, (ids, np.ones_like(ids)), strict=True))
        return np.hstack(self._session.run(self._outputs, feed))
