"""Scoring messages and handing them to the queue, however they came."""

from collections.abc import Sequence

from starlette.concurrency import run_in_threadpool

from upstander_detector.detector import Verdict
from upstander_moderation.queue import intake
from upstander_moderation.queue.sent import Sent
from upstander_moderation.scoring.live import LiveModel
from upstander_moderation.store import Database


async def receive(
    live: LiveModel, database: Database, batch: Sequence[Sent], asked: bool = False
) -> list[tuple[Verdict, int | None]]:
    """Each message's verdict, and its item. With `asked`, every message gets one."""
    with live.use() as model:
        scores = await model.score([sent.text for sent in batch])
        taken = await run_in_threadpool(intake.take, database, batch, scores, model.harmless, asked)
        items = [one.item for one in taken]
        if runs := {place: one.run for place, one in enumerate(taken) if one.run}:
            verdicts = await model.predict([run.text for run in runs.values()])
            found = await run_in_threadpool(
                intake.take_runs, database, list(runs.values()), verdicts, model.harmless
            )
            for place, item in zip(runs, found, strict=True):
                items[place] = item
    if not asked:
        for sent, scored, item in zip(batch, scores, items, strict=True):
            live.recent.add(sent.source, sent.identity, sent.text, scored.verdict.harm, bool(item))
    return [(scored.verdict, item) for scored, item in zip(scores, items, strict=True)]
