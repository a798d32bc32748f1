"""A detector in a process of its own, where nothing else competes for the interpreter."""

import logging
import multiprocessing
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import cache
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from upstander_common.errors import UpstanderError
from upstander_detector.detector import Detector, Verdict
from upstander_detector.evaluation.calibration import Calibration
from upstander_detector.load import personal_model
from upstander_detector.model.personal_folder import Personal
from upstander_detector.scorer import Scorer, open_model
from upstander_moderation.refusal import Refusal, log_failure

# Python's usual 5 ms would make a verdict wait that long each time that it needs the interpreter.
_SWITCH_SECONDS = 0.0005

COMPANION = "companion"
"""Like "predict", but by the starter in a folder, which is loaded when it is first needed."""


@dataclass(frozen=True)
class About:
    """What the service needs to know of the detector."""

    labels: tuple[str, ...]
    harmless: tuple[str, ...]
    attributes: tuple[str, ...]
    languages: tuple[str, ...]
    calibration: Calibration
    calibrated: bool


@dataclass(frozen=True)
class Effect:
    """How many `recent` messages change sides, and the check's `figures` before and after."""

    examples: int
    recent: int
    now_queued: int
    now_allowed: int
    figures: dict[str, tuple[float, float]]


@dataclass(frozen=True, eq=False)
class Refitted:
    """A model with what moderators' decisions taught it. It is `calibrated` if its base was."""

    model: Personal
    thresholds: Calibration
    calibrated: bool
    effect: Effect


class Line:
    """To one of the worker's threads. One thread at a time may use it."""

    def __init__(self, pipe: Connection) -> None:
        self._pipe = pipe

    def call(self, method: str, *arguments: object) -> Any:
        try:
            self._pipe.send((method, arguments))
            return self.answer()
        except (EOFError, OSError):
            raise Refusal(503, "the model's process stopped, and is being started again.") from None

    def answer(self) -> Any:
        answer = self._pipe.recv()
        if isinstance(answer, UpstanderError):
            raise answer
        if answer is None:
            raise Refusal(500, "the model failed. The service's log says where.")
        return answer


class Worker:
    """Starts at once. `job` gets the `arguments`, and then the other end of each line."""

    def __init__(self, job: Callable[..., None], arguments: Sequence[object], lines: int) -> None:
        context = multiprocessing.get_context("spawn")
        ours, theirs = zip(*(context.Pipe() for _ in range(lines)), strict=True)
        self.lines = [Line(pipe) for pipe in ours]
        self._process = context.Process(target=job, args=(*arguments, *theirs), daemon=True)
        self._process.start()
        for pipe in theirs:
            pipe.close()

    @property
    def alive(self) -> bool:
        return self._process.is_alive()

    def loaded(self) -> About:
        """Waits for the model."""
        try:
            about: About = self.lines[0].answer()
        except (EOFError, OSError):
            raise UpstanderError("the model's process died while loading. Check memory.") from None
        return about

    def close(self) -> None:
        self._process.kill()
        self._process.join()


def detect(folder: Path, refitted: Refitted | None, first: Connection, *others: Connection) -> None:
    """The lines share one detector, and none waits for another."""
    # Ctrl-C reaches the whole group, and the service still needs this process to finish its work.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    # The service says it once, in its own log.
    logging.getLogger("upstander.calibration").disabled = True
    with suppress(ConnectionError):
        try:
            if refitted:
                detector = Detector(Scorer(personal_model(refitted.model)), refitted.thresholds)
            else:
                detector = Detector.load(folder)
            # Only a text that is not plainly English loads all that the others need.
            detector.predict("Das erste Urteil lädt, was die anderen brauchen.")
        except Exception as error:
            first.send(UpstanderError(str(error)))
            return
        sys.setswitchinterval(_SWITCH_SECONDS)
        about = About(*(getattr(detector, field.name) for field in fields(About)))
        first.send(replace(about, calibrated=refitted.calibrated) if refitted else about)
        for pipe in others:
            threading.Thread(target=_answer, args=(detector, pipe), daemon=True).start()
        _answer(detector, first)


def _answer(detector: Detector, pipe: Connection) -> None:
    # The pipe ends when the service does, however it went.
    with suppress(EOFError, ConnectionError):
        while True:
            pipe.send(_attempt(detector, *pipe.recv()))


def _predict_with(folder: Path, texts: list[str]) -> list[Verdict]:
    return _uncalibrated(folder).predict(texts)


@cache
def _uncalibrated(folder: Path) -> Detector:
    return Detector(open_model(folder))


def _attempt(detector: Detector, method: str, arguments: tuple[Any, ...]) -> object:
    try:
        return (_predict_with if method == COMPANION else getattr(detector, method))(*arguments)
    except UpstanderError as error:
        return error
    except Exception as error:
        log_failure(error)
        return None
