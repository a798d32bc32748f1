"""One version of a model, ready to answer."""

import asyncio
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from upstander_common.task import canonical
from upstander_detector.detector import Explanation, Verdict
from upstander_detector.evaluation.calibration import calibration_path
from upstander_detector.load import read_model
from upstander_moderation import limits
from upstander_moderation.metrics import Metrics
from upstander_moderation.refusal import Refusal
from upstander_moderation.scoring.batcher import Batcher
from upstander_moderation.scoring.worker import Worker

# At worst a byte is a token, and this many tokens take about a tenth of a second.
_LONG_BYTES = 1_500


def files_of(folder: Path) -> list[Path]:
    """All that a verdict depends on. A hidden file is one that is still being written."""
    paths = [*sorted(folder.glob("[!.]*")), calibration_path(folder)]
    return [path for path in paths if path.is_file()]


class Model:
    """Explanations and long messages each have their own line, so neither holds up the rest."""

    def __init__(self, folder: Path, metrics: Metrics) -> None:
        # Most faults show without starting a process.
        self.name = read_model(folder).id
        self.folder, self._worker = folder, Worker(folder, lines=3)
        short, long, self._explainer = self._worker.lines
        try:
            about = self._worker.loaded()
        except BaseException:
            self._worker.close()
            raise
        self.labels, self.harmless = about.labels, about.harmless
        self.attributes, self.languages = about.attributes, about.languages
        self.calibration, self.calibrated = about.calibration, about.calibrated
        self._short = Batcher(partial(short.call, "predict"), metrics)
        self._long = Batcher(partial(long.call, "predict"), metrics)
        self._explanations = ThreadPoolExecutor(1)
        self._places = threading.Semaphore(limits.WAITING_EXPLANATIONS)

    @property
    def alive(self) -> bool:
        return self._worker.alive

    def label(self, spelling: str) -> str:
        if (label := canonical(spelling)) not in self.labels:
            raise Refusal(400, f"label: the model's labels are {', '.join(self.labels)}.")
        return label

    async def predict(self, texts: Sequence[str]) -> list[Verdict]:
        long = any(len(text.encode(errors="replace")) > _LONG_BYTES for text in texts)
        return await asyncio.wrap_future((self._long if long else self._short).submit(texts))

    async def explain(self, text: str, method: str) -> Explanation:
        if not self._places.acquire(blocking=False):
            waiting = limits.WAITING_EXPLANATIONS
            raise Refusal(429, f"{waiting} explanations are waiting already. Try again shortly.")
        future = self._explanations.submit(self._explainer.call, "explain", text, method)
        future.add_done_callback(lambda _: self._places.release())
        explanation: Explanation = await asyncio.wrap_future(future)
        return explanation

    def close(self) -> None:
        self._short.close()
        self._long.close()
        self._worker.close()
        self._explanations.shutdown()
