"""A file of messages, read and scored into the queue."""

import asyncio
import json
import re
import tempfile
from collections import Counter
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field
from starlette.concurrency import run_in_threadpool

from upstander_common.errors import UpstanderError
from upstander_detector.files.clean import MAX_CHARACTERS
from upstander_detector.files.header import Columns
from upstander_detector.files.table import Row, Table
from upstander_moderation import limits
from upstander_moderation.feedback import Feedback
from upstander_moderation.http.guard import UPLOAD
from upstander_moderation.http.queue import seconds_of
from upstander_moderation.http.receiving import receive
from upstander_moderation.queue import intake
from upstander_moderation.queue.sent import Sent, identity_of
from upstander_moderation.refusal import Refusal
from upstander_moderation.scoring.live import LiveModel
from upstander_moderation.strings import encodable

_FLAG = re.compile(r"with --(?:(text|author)-column|(encoding))")
_SLICE_MESSAGES = 64
_SLICE_CHARACTERS = 100_000

Printable = Annotated[str, Field(max_length=limits.NAME_CHARACTERS, pattern=r"^[^\x00-\x1f]*$")]


class Upload(BaseModel):
    name: Printable
    text: Printable = ""
    author: Printable = ""
    encoding: Printable = ""
    everything: bool = False


@dataclass(frozen=True)
class _Read:
    batch: list[Sent]
    left_out: Counter[str]
    columns: dict[str, Sequence[str]]
    notes: list[str]


def routes(live: LiveModel, feedback: Feedback) -> APIRouter:
    router = APIRouter(include_in_schema=False)
    places = asyncio.Semaphore(limits.UPLOADS_AT_ONCE)

    async def place() -> AsyncIterator[None]:
        if places.locked():
            raise Refusal(429, "other files are being read. Try again shortly.")
        async with places:
            yield

    @router.post(UPLOAD, dependencies=[Depends(place)])
    async def upload(request: Request, options: Annotated[Upload, Query()]) -> Response:
        """A file with a fault is refused whole. Otherwise each line of the answer is progress."""
        # The file has no name, so no kill can leave its text behind. The reader is given a link.
        with tempfile.TemporaryFile() as file, tempfile.TemporaryDirectory() as folder:
            # The reader needs only the endings, and the rest of the name is the caller's.
            endings = "".join(PurePath(options.name.lower()).suffixes[-2:])
            path = Path(folder, "upload" + re.sub(r"[^.a-z]", "", endings)[-32:])
            path.symlink_to(f"/dev/fd/{file.fileno()}")
            async for chunk in request.stream():
                file.write(chunk)
            file.seek(0)
            read = await run_in_threadpool(_read, path, options, feedback.by_author)
        progress = _queue(live, feedback, read, options.everything)
        lines = (json.dumps(report) + "\n" async for report in progress)
        unbuffered = {"X-Accel-Buffering": "no"}
        return StreamingResponse(lines, headers=unbuffered, media_type="application/x-ndjson")

    return router


async def _queue(
    live: LiveModel, feedback: Feedback, read: _Read, everything: bool
) -> AsyncIterator[dict[str, object]]:
    """What a report counts is stored. So a file that was stopped can simply be sent again."""
    database, left_out, done, queued = feedback.database, read.left_out, 0, 0

    def report() -> dict[str, object]:
        counts = {"rows": len(read.batch), "done": done, "queued": queued, "left_out": +left_out}
        return counts | {"columns": read.columns, "notes": read.notes}

    yield report()
    for some in _slices(read.batch):
        try:
            known = await run_in_threadpool(intake.queued_before, database, some)
            fresh = [sent for sent in some if sent.identity not in known]
            taken = [item for _, item in await receive(live, database, fresh, everything)]
        except (Refusal, UpstanderError) as error:
            yield report() | {"error": getattr(error, "detail", str(error))}
            return
        done, queued = done + len(some), queued + len(taken) - taken.count(None)
        left_out.update({"allowed": taken.count(None), "queued before": len(some) - len(fresh)})
        yield report()


def _slices(batch: Iterable[Sent]) -> Iterator[list[Sent]]:
    some: list[Sent] = []
    for sent in batch:
        some.append(sent)
        if len(some) == _SLICE_MESSAGES or sum(len(s.text) for s in some) >= _SLICE_CHARACTERS:
            yield some
            some = []
    if some:
        yield some


def _read(path: Path, options: Upload, by_author: bool) -> _Read:
    columns = Columns(options.text or None, None, options.author or None, options.encoding or None)
    try:
        table = Table(
            path,
            columns,
            labelled=False,
            # Asking for pseudonyms is what makes the reader insist on an author's column.
            pseudonym=str if by_author else None,
            origins=True,
            name=options.name,
            announce=False,
            max_bytes=limits.UPLOAD_BYTES,
        )
        used = {role: table.reading.columns.get(role) for role in ("text", "author")}
        return _Read(*_distinct(table), {r: c for r, c in used.items() if c}, table.notes)
    except UpstanderError as error:
        raise Refusal(400, _FLAG.sub("under “File options”", str(error))) from None


def _distinct(rows: Iterable[Row]) -> tuple[list[Sent], Counter[str]]:
    batch: dict[bytes | None, Sent] = {}
    left_out: Counter[str] = Counter()
    characters = 0
    for count, row in enumerate(rows):
        characters += len(row.text)
        if count == limits.UPLOAD_ROWS or characters > limits.UPLOAD_BYTES:
            raise UpstanderError(
                f"a file may have {limits.UPLOAD_ROWS:,} rows and {limits.UPLOAD_BYTES:,} "
                "characters. Split it."
            )
        if len(row.text) > MAX_CHARACTERS:
            left_out["too long"] += 1
        elif not row.message.strip():
            left_out["empty"] += 1
        elif (sent := _sent(row)).identity in batch:
            left_out["repeated"] += 1
        else:
            batch[sent.identity] = sent
    return list(batch.values()), left_out


def _sent(row: Row) -> Sent:
    """Files number their rows from 1, so an id alone does not tell two files' messages apart."""
    origin, written = row.origin, None
    names = [origin.id, origin.author, origin.target, origin.thread, origin.name]
    if max(map(len, names)) > limits.NAME_CHARACTERS or len(origin.link) > limits.URL_CHARACTERS:
        raise UpstanderError(
            f"row {row.number}: an id, author, target or thread may have "
            f"{limits.NAME_CHARACTERS} characters, and a link {limits.URL_CHARACTERS:,}."
        )
    with suppress(ValueError):
        written = seconds_of(origin.time)
    text = str(encodable(row.text))
    number, author, target, thread, name, url, time = (
        str(encodable(value)) or None for value in (*names, origin.link, origin.time)
    )
    identity = identity_of(text, number, author, target, thread, time or origin.date or None)
    others = tuple(str(encodable(other))[: limits.NAME_CHARACTERS] for other in origin.names)
    return Sent(
        text, number, author, target, thread, url, time, name, written, identity, names=others
    )
