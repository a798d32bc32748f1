"""One version of a model, ready to answer."""

import asyncio
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import zip_longest
from pathlib import Path

from upstander_common.task import canonical
from upstander_detector.detector import Explanation, Verdict
from upstander_detector.evaluation.calibration import calibration_path
from upstander_detector.load import read_model
from upstander_detector.model import personal_folder, starters
from upstander_moderation import limits
from upstander_moderation.metrics import Metrics
from upstander_moderation.refusal import Refusal
from upstander_moderation.scoring import companions
from upstander_moderation.scoring.batcher import Batcher
from upstander_moderation.scoring.scored import Scored, with_second_reading
from upstander_moderation.scoring.worker import COMPANION, Refitted, Worker, detect

# At worst a byte is a token, and this many tokens take about a tenth of a second.
_LONG_BYTES = 1_500


def files_of(folder: Path) -> list[Path]:
    """All that a verdict depends on. A hidden file is one that is still being written."""
    paths = [*sorted(folder.glob("[!.]*")), calibration_path(folder)]
    return [path for path in paths if path.is_file()]


class Model:
    """Explanations and long messages each have their own line, so neither holds up the rest."""

    def __init__(
        self,
        folder: Path,
        metrics: Metrics,
        public: Path | None = None,
        refitted: Refitted | None = None,
    ) -> None:
        """`public` is the starter that picks which decisions may enter a run."""
        # Most faults show without starting a process.
        stored = read_model(folder)
        self.name, self.kind, self.refitted = stored.id, stored.kind, refitted
        self.personal, self.learnt_from = bool(refitted) or self.kind == "personal", 0
        if refitted:
            self.learnt_from = refitted.model.about.decisions
        elif self.personal:
            self.learnt_from = personal_folder.About.read(folder / personal_folder.ABOUT).decisions
        self.folder, self._worker = folder, Worker(detect, [folder, refitted], lines=5)
        short, long, self._explainer, *spare = self._worker.lines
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
        self._public = public
        folders = public, starters.folder_of(companions.MULTILINGUAL)
        # Theirs are second opinions, which the metrics would count as verdicts given.
        self._by_public, self._by_multilingual = (
            Batcher(partial(line.call, COMPANION, other), Metrics())
            for line, other in zip(spare, folders, strict=True)
        )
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

    async def score(self, texts: Sequence[str]) -> list[Scored]:
        """For the queue, which also asks the public model, and one that reads other languages."""
        is_public = self._public == self.folder and not (self.calibrated or self.refitted)
        others = self._by_public.submit(texts) if self._public and not is_public else None
        own: list[Verdict] = await self.predict(texts)
        public = await asyncio.wrap_future(others) if others else own if is_public else []
        scores = [Scored(*pair) for pair in zip_longest(own, public)]
        unread = [place for place, scored in enumerate(scores) if scored.unread]
        if unread and companions.multilingual_model() not in (None, self.folder):
            again = self._by_multilingual.submit([texts[place] for place in unread])
            for place, second in zip(unread, await asyncio.wrap_future(again), strict=True):
                verdict = with_second_reading(own[place], second, self.harmless)
                scores[place] = replace(scores[place], verdict=verdict)
        return scores

    async def explain(self, text: str, method: str) -> Explanation:
        if not self._places.acquire(blocking=False):
            waiting = limits.WAITING_EXPLANATIONS
            raise Refusal(429, f"{waiting} explanations are waiting already. Try again shortly.")
        future = self._explanations.submit(self._explainer.call, "explain", text, method)
        future.add_done_callback(lambda _: self._places.release())
        explanation: Explanation = await asyncio.wrap_future(future)
        return explanation

    def close(self) -> None:
        for batcher in (self._short, self._long, self._by_public, self._by_multilingual):
            batcher.close()
        self._worker.close()
        self._explanations.shutdown()
