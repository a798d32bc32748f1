"""Fitting to moderators' decisions in a process of its own, where it holds up no verdict."""

import os
import signal
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

from upstander_common.errors import UpstanderError
from upstander_detector.evaluation.calibration import Action
from upstander_detector.local.check import NAMES, Answers
from upstander_detector.local.learning import Learner, Refit
from upstander_detector.model.personal_folder import Personal
from upstander_moderation.refusal import log_failure
from upstander_moderation.scoring.worker import Effect, Refitted

_NICENESS = 5
_MOST_CHANGES = 50


class Decision(NamedTuple):
    text: str
    labels: tuple[str, ...]
    chance: float | None = None


@dataclass(frozen=True)
class Change:
    text: str
    before: Action
    after: Action


@dataclass(frozen=True)
class Preview:
    """`changes` are the first of those that `changed`, among the recent messages `read`."""

    examples: list[Change]
    read: int
    changed: int
    changes: list[Change]


class Fitter:
    """Decisions come newest first. `stream` is a fair run of the site's recent messages."""

    def __init__(self, base: Path) -> None:
        self._learner = Learner(base)
        self._last: tuple[Sequence[Decision], Refit | None] = [], None

    def fit(self, decisions: Sequence[Decision], stream: Sequence[str]) -> list[Refitted]:
        """Empty if nothing that passes the check was learnt."""
        if not (refit := self._learnt(decisions, stream)):
            return []
        was, now = (self._actions(stream, model) for model in (None, refit))
        moves = [(a == "allow") - (b == "allow") for a, b in zip(was, now, strict=True)]
        check = refit.model.comparison
        figures = {NAMES[key]: (check.before[key], check.after[key]) for key in check.after}
        examples = sum(decision.chance is None for decision in decisions)
        effect = Effect(examples, len(stream), moves.count(1), moves.count(-1), figures)
        # The rest of a fitted model is the messages that it was checked on.
        model = Personal(*(getattr(refit.model, field.name) for field in fields(Personal)))
        return [Refitted(model, refit.thresholds, refit.calibration is not None, effect)]

    def preview(
        self,
        examples: Sequence[Decision],
        decisions: Sequence[Decision],
        stream: Sequence[str],
        stored: Sequence[str],
    ) -> Preview:
        own = [example.text for example in examples]
        texts = list(dict.fromkeys([*own, *stream, *stored]))
        was = self._actions(texts, self._learnt(decisions, stream))
        now = self._actions(texts, self._learnt([*examples, *decisions], stream))
        every = list(map(Change, texts, was, now))
        changes = [change for change in every[len(own) :] if change.before != change.after]
        read = len(texts) - len(own)
        return Preview(every[: len(own)], read, len(changes), changes[:_MOST_CHANGES])

    def _learnt(self, decisions: Sequence[Decision], stream: Sequence[str]) -> Refit | None:
        if decisions != self._last[0]:
            self._last = decisions, self._learner.learn(decisions)
        refit = self._last[1]
        return refit and self._learner.at_same_workload(refit, stream)

    def _actions(self, texts: Sequence[str], refit: Refit | None) -> list[Action]:
        return _actions(self._learner.answers(texts, refit)) if texts else []


def work(base: Path, pipe: Connection) -> None:
    # Ctrl-C reaches the whole group. SIGTERM is left, since Python ends its children so at exit.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.nice(_NICENESS)
    fitter = None
    with suppress(EOFError, ConnectionError):
        while True:
            method, arguments = pipe.recv()
            try:
                fitter = fitter or Fitter(base)
                answer = getattr(fitter, method)(*arguments)
            except UpstanderError as error:
                answer = error
            except Exception as error:
                log_failure(error)
                answer = None
            pipe.send(answer)


def _actions(answers: Answers) -> list[Action]:
    pairs = zip(answers.flagged, answers.allowed, strict=True)
    return ["flag" if flagged else "allow" if allowed else "review" for flagged, allowed in pairs]
