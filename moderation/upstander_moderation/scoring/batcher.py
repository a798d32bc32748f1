"""Concurrent requests as shared batches."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field

from upstander_detector.detector import Verdict
from upstander_moderation import limits
from upstander_moderation.metrics import Metrics
from upstander_moderation.refusal import Refusal

_BATCH_MESSAGES = 64
_BATCH_CHARACTERS = 5_000


@dataclass(eq=False)
class _Request:
    texts: Sequence[str]
    taken: int = 0
    verdicts: list[Verdict] = field(default_factory=list)
    answer: Future[list[Verdict]] = field(default_factory=Future)


class Batcher:
    """A batch is whatever gathered while the last one ran, so a lone request never waits.

    Requests take turns, a message each, so a large one delays a small one by one batch.
    """

    def __init__(self, predict: Callable[[list[str]], list[Verdict]], metrics: Metrics) -> None:
        self._predict, self._metrics = predict, metrics
        self._turns: deque[_Request] = deque()
        self._changed = threading.Condition()
        self._messages = self._characters = 0
        self._closed = False
        threading.Thread(target=self._run, daemon=True).start()

    def submit(self, texts: Sequence[str]) -> Future[list[Verdict]]:
        request = _Request(texts)
        request.answer.set_running_or_notify_cancel()
        if not texts:
            request.answer.set_result([])
            return request.answer
        with self._changed:
            if (
                self._messages + len(texts) > limits.WAITING_MESSAGES
                or self._characters + sum(map(len, texts)) > limits.WAITING_CHARACTERS
            ):
                raise Refusal(
                    429,
                    f"the queue is full: it holds {limits.WAITING_MESSAGES:,} messages or "
                    f"{limits.WAITING_CHARACTERS:,} characters. Try again shortly.",
                )
            self._count(texts, 1)
            self._turns.append(request)
            self._changed.notify()
        return request.answer

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()

    def _count(self, texts: Sequence[str], sign: int) -> None:
        self._messages += sign * len(texts)
        self._characters += sign * sum(map(len, texts))
        self._metrics.waiting.inc(sign * len(texts))

    def _run(self) -> None:
        while batch := self._next_batch():
            self._metrics.batches.observe(len(batch))
            try:
                verdicts = self._predict([text for _, text in batch])
            except Exception as error:
                for request in {request for request, _ in batch}:
                    self._fail(request, error)
                continue
            for (request, _), verdict in zip(batch, verdicts, strict=True):
                self._metrics.verdicts.labels(verdict.label, verdict.action).inc()
                request.verdicts.append(verdict)
                if len(request.verdicts) == len(request.texts):
                    request.answer.set_result(request.verdicts)

    def _next_batch(self) -> list[tuple[_Request, str]]:
        batch: list[tuple[_Request, str]] = []
        room = _BATCH_CHARACTERS
        with self._changed:
            self._changed.wait_for(lambda: self._turns or self._closed)
            while self._turns and len(batch) < _BATCH_MESSAGES:
                request = self._turns[0]
                text = request.texts[request.taken]
                if batch and len(text) > room:
                    break
                batch.append((request, text))
                room -= len(text)
                request.taken += 1
                self._turns.popleft()
                if request.taken < len(request.texts):
                    self._turns.append(request)
            self._count([text for _, text in batch], -1)
        return batch

    def _fail(self, request: _Request, error: Exception) -> None:
        with self._changed:
            if request.taken < len(request.texts):
                self._turns.remove(request)
                self._count(request.texts[request.taken :], -1)
        request.answer.set_exception(error)
