"""The review page, the API's reference, and what the page asks of the service."""

import asyncio
import re
import tempfile
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Annotated

import jinja2
from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import FileResponse, HTMLResponse

from upstander_client.data.clean import MAX_CHARACTERS
from upstander_client.data.header import Columns
from upstander_client.data.table import Row, Table
from upstander_client.moderation import limits
from upstander_client.moderation.api import OneMessage
from upstander_client.moderation.feedback import Feedback
from upstander_client.moderation.guard import UPLOAD
from upstander_client.moderation.live import LiveModel
from upstander_client.moderation.refusal import Refusal
from upstander_client.moderation.store import message_key
from upstander_client.moderation.text import Message, encodable
from upstander_common.errors import UpstanderError

_PAGE = Path(__file__).with_name("page")
_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_FLAG = re.compile(r"with --(?:(text|author)-column|(encoding))")

Short = Annotated[str, Query(max_length=255)]


class Pasted(OneMessage):
    author: Message = ""


@dataclass
class Setup:
    labels: tuple[str, ...]
    harmless: tuple[str, ...]
    by_author: bool
    trains: bool
    upload_bytes: int
    calibrated: bool
    review: float
    flag: float


@dataclass
class Item:
    text: str
    author: str
    label: str | None
    """Of an earlier correction, so that a file can be taken up where it was left."""


@dataclass
class Items:
    items: list[Item]
    skipped: dict[str, int]


def routes(live: LiveModel, feedback: Feedback) -> APIRouter:
    router = APIRouter(include_in_schema=False)
    assets = {path.name: path for path in _PAGE.iterdir() if path.suffix in _TYPES}
    reference = jinja2.Template((_PAGE / "docs.html").read_text("utf-8"), autoescape=True)
    uploads = asyncio.Semaphore(limits.UPLOADS_AT_ONCE)

    @router.get("/")
    async def page() -> Response:
        return FileResponse(_PAGE / "review.html")

    @router.get("/page/{name}")
    async def asset(name: str) -> Response:
        if name not in assets:
            raise Refusal(404, "there is no such file.")
        return FileResponse(assets[name], media_type=_TYPES[assets[name].suffix])

    @router.get("/docs")
    def docs(request: Request) -> Response:
        return HTMLResponse(reference.render(request.app.openapi()))

    @router.get("/review/setup")
    async def setup() -> Setup:
        model = live.model
        return Setup(
            model.labels,
            model.harmless,
            feedback.by_author,
            feedback.trains,
            limits.UPLOAD_BYTES,
            model.calibrated,
            model.calibration.review,
            model.calibration.flag,
        )

    @router.post("/review/message")
    def read_message(body: Pasted) -> Items:
        return _items([Row(1, body.text, author=body.author)], feedback)

    @router.post(UPLOAD)
    async def read_file(
        request: Request, name: Short, text: Short = "", author: Short = "", encoding: Short = ""
    ) -> Items:
        if uploads.locked():
            raise Refusal(429, "other files are being read. Try again shortly.")
        columns = Columns(text or None, None, author or None, encoding or None)
        async with uploads:
            with tempfile.TemporaryDirectory(prefix="upstander-") as folder:
                # The reader needs only the ending, and the rest of the name is the caller's.
                path = Path(
                    folder, "upload" + re.sub(r"[^.a-z]", "", PurePath(name).suffix.lower())
                )
                with path.open("wb") as file:
                    async for chunk in request.stream():
                        file.write(chunk)
                return await asyncio.to_thread(_read, path, name, columns, feedback)

    return router


def _read(path: Path, name: str, columns: Columns, feedback: Feedback) -> Items:
    # With the @ put back, the name means the same when the page returns it in a correction.
    handle = "@{}".format if feedback.by_author else None
    try:
        return _items(Table(path, columns, labelled=False, pseudonym=handle), feedback)
    except UpstanderError as error:
        words = _FLAG.sub("under “File options”", str(error).replace(str(path), name))
        raise Refusal(400, words) from None


def _items(rows: Iterable[Row], feedback: Feedback) -> Items:
    """A correction holds for every copy of a message, so the queue needs only one."""
    earlier = feedback.store.labels_by_message()
    items: dict[tuple[bytes, str], Item] = {}
    skipped: Counter[str] = Counter()
    characters = 0
    for count, row in enumerate(rows):
        characters += len(row.text)
        if count == limits.UPLOAD_ROWS or characters > limits.UPLOAD_BYTES:
            raise UpstanderError(
                f"a file may have {limits.UPLOAD_ROWS:,} rows and {limits.UPLOAD_BYTES:,} "
                "characters. Split it."
            )
        if len(row.text) > MAX_CHARACTERS:
            skipped["too long"] += 1
            continue
        key = (message_key(row.text), feedback.pseudonym(row.author))
        faults = {
            "empty": key[0] == message_key(""),
            "without an author": feedback.by_author and not key[1],
            "repeated": key in items,
        }
        if reason := next((name for name, found in faults.items() if found), None):
            skipped[reason] += 1
        else:
            text, author = str(encodable(row.text)), str(encodable(row.author))
            items[key] = Item(text, author, earlier.get(key))
    return Items(list(items.values()), skipped)
