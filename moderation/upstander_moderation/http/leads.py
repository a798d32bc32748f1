"""What only a lead may do with the queue. Each use is recorded."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import HTMLResponse
from pydantic import Field
from sqlalchemy import select

from upstander_common.pages import templates
from upstander_moderation import limits
from upstander_moderation.feedback import Feedback
from upstander_moderation.http.access import require_lead
from upstander_moderation.http.queue import Number, StrictBody
from upstander_moderation.queue import cases, retention, threads
from upstander_moderation.queue.erasure import Erased
from upstander_moderation.queue.items import stamp
from upstander_moderation.store import audit, tables
from upstander_moderation.strings import Short


class Erasure(StrictBody):
    author: Short = Field(description="Their id, or any name that came with it.")
    source: Short | None = Field(
        None, description="The key that they wrote through. Needed if several have that author."
    )
    cases: bool = Field(False, description="Also erases what a case holds of theirs.")


@dataclass
class Cases:
    cases: Sequence[cases.CaseSummary]


@dataclass
class Closed:
    closed: int


@dataclass
class Entry:
    time: str
    moderator: str
    event: audit.Event
    detail: str


@dataclass
class Record:
    entries: list[Entry]


def routes(feedback: Feedback) -> APIRouter:
    router = APIRouter(prefix="/v1", tags=["For leads"], dependencies=[Depends(require_lead)])
    database = feedback.database
    template = templates("upstander_moderation").get_template("web/case.html")

    def read(number: int, request: Request, event: audit.Event) -> cases.Case:
        with database.read() as connection:
            case = cases.load_case(connection, number)
        with database.write() as connection:
            audit.record(connection, request.user.name, event, f"case {number}")
        return case

    @router.get("/cases")
    def list_cases(request: Request) -> Cases:
        """List the cases with their notes, newest first."""
        with database.write(create=False) as connection:
            if found := cases.summaries(connection):
                audit.record(connection, request.user.name, "read case", "the list")
        return Cases(found)

    @router.get("/cases/{id}")
    def show_case(id: Number, request: Request) -> cases.Case:
        """Give a case with its items."""
        return read(id, request, "read case")

    @router.get("/cases/{id}/export", response_class=HTMLResponse)
    def export_case(id: Number, request: Request) -> Response:
        """Give a case as one page for a school's file, which needs no other file."""
        case = read(id, request, "exported case")
        with database.read() as connection:
            around = {i.id: threads.thread_around(connection, i.id) for i in case.items if i.thread}
        page = template.render(case=case, threads=around, by=request.user.name, now=stamp())
        saved = {"Content-Disposition": f'attachment; filename="case-{id}.html"'}
        return HTMLResponse(page, headers=saved)

    @router.delete("/cases/{id}")
    def close_case(id: Number, request: Request) -> Closed:
        """Close a case. Its notes are deleted, and its messages expire like any others."""
        retention.close_case(database, id, request.user.name)
        return Closed(id)

    @router.post("/erasures", response_model_exclude_defaults=True)
    def erase(body: Erasure, request: Request) -> Erased:
        """Delete all that one person wrote, from the queue and the corrections."""
        name = request.user.name
        return feedback.erase(body.author, source=body.source, cases=body.cases, by=name)

    @router.get("/audit")
    def show_record(
        limit: Annotated[int, Query(ge=0, le=limits.BATCH_MESSAGES)] = 100,
        offset: Annotated[int, Query(ge=0, lt=2**31)] = 0,
    ) -> Record:
        """List what leads have done, newest first."""
        query = select(tables.audit).order_by(tables.audit.c.id.desc()).limit(limit).offset(offset)
        with database.read() as connection:
            rows = connection.execute(query).all()
        return Record(
            [Entry(stamp(row.time), row.moderator, row.event, row.detail) for row in rows]
        )

    return router
