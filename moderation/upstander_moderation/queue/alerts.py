"""Telling a person of danger, at any address that Apprise knows.

Guarantee: an alert is stored with its item, and is tried until it is accepted. It holds a count and
a link, and never a message or a name.
"""

import logging
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from sqlalchemy import Connection, case, delete, func, insert, select, update

from upstander_common.errors import UpstanderError
from upstander_moderation.queue.urgency import DANGER
from upstander_moderation.store.database import Database
from upstander_moderation.store.tables import alerts, items

if TYPE_CHECKING:
    from apprise import NotifyBase

# What comes sooner after an alert shares the next one.
SPACING_SECONDS = 30
# While one process sends an alert the others leave it alone, unless that one has died.
_SENDING_SECONDS = 40
_LONGEST_WAIT_SECONDS = 30
_SAME_INCIDENT_SECONDS = 3_600
_FAILED = "the address did not accept the alert"
_PENDING = alerts.c.dangers + alerts.c.cases > 0

_log = logging.getLogger("upstander.serve")


@dataclass(frozen=True)
class Address:
    """`url` has no password. `waiting` counts what it has yet to hear of."""

    url: str
    waiting: int
    problem: str | None


def add(database: Database, url: str) -> None:
    _service(url)
    with database.write() as connection:
        if not connection.execute(select(alerts).filter_by(url=url)).first():
            empty = {"dangers": 0, "cases": 0, "due": 0, "attempts": 0}
            connection.execute(insert(alerts), empty | {"url": url})


def remove(database: Database, url: str) -> None:
    """By the address as it was added, or as it is listed."""
    with database.write(create=False) as connection:
        known = connection.scalars(select(alerts.c.url)).all()
        found = [url] if url in known else [one for one in known if shown(one) == url]
        if not connection.execute(delete(alerts).where(alerts.c.url.in_(found))).rowcount:
            raise UpstanderError("no alerts go to that address. upstander alerts list shows them.")


def addresses(connection: Connection) -> list[Address]:
    rows = connection.execute(select(alerts).order_by(alerts.c.url))
    return [Address(shown(row.url), row.dangers + row.cases, row.problem) for row in rows]


def shown(url: str) -> str:
    """Apprise's own spelling hides a password, but adds every default, so a plain one stays."""
    service: Any = _service(url)
    private: str = service.url(privacy=True)
    return url if private == service.url() and not service.password else private.partition("?")[0]


def send_test(database: Database) -> dict[str, bool]:
    """Whether each address accepted it."""
    with database.read() as connection:
        urls = connection.scalars(select(alerts.c.url).order_by(alerts.c.url)).all()
    body = "This address will hear of threats, of people at risk and of new cases."
    return {shown(url): _send(url, "Upstander: a test of alerts", body) for url in urls}


def of_danger(connection: Connection, item: Mapping[str, Any]) -> None:
    """Danger that is waiting speaks for the rest of its incident, so a raid sends one alert."""
    about = "author" if item["at_risk"] else "target" if item["target"] else "thread"
    others = select(items.c.id).filter_by(**{about: item[about]}, status="open")
    others = others.where(
        items.c.priority >= DANGER,
        # The added nothing keeps SQLite on the index that has the priority.
        items.c.space + "" == item["space"],
        items.c.at_risk == item["at_risk"],
        items.c.changed + 0 > item["changed"] - _SAME_INCIDENT_SECONDS,
        items.c.id != item["id"],
    )
    if not (item[about] and connection.scalar(others.limit(1))):
        first = func.coalesce(alerts.c.item, item["id"])
        connection.execute(update(alerts).values(dangers=alerts.c.dangers + 1, item=first))


def of_case(connection: Connection) -> None:
    connection.execute(update(alerts).values(cases=alerts.c.cases + 1))


def deliver_next(database: Database, page: str) -> bool:
    """Tries the address that has been due longest. False if none is."""
    with database.read() as connection:
        if not _due(connection):
            return False
    with database.write() as connection:
        if not (alert := _due(connection)):
            return False
        this = update(alerts).filter_by(url=alert.url)
        connection.execute(this.values(due=time.time() + _SENDING_SECONDS))
    change: dict[str, Any]
    if _send(alert.url, *_words(alert, page)):
        change = {name: alerts.c[name] - getattr(alert, name) for name in ("dangers", "cases")}
        change |= {"due": time.time() + SPACING_SECONDS, "attempts": 0, "problem": None}
        change["item"] = case((alerts.c.item == alert.item, None), else_=alerts.c.item)
    else:
        wait = min(2 ** min(alert.attempts, 10), _LONGEST_WAIT_SECONDS)
        change = {"due": time.time() + wait, "attempts": alert.attempts + 1, "problem": _FAILED}
        if not alert.attempts:
            _log.warning("An alert to %s failed, and will be tried again.", shown(alert.url))
    with database.write() as connection:
        connection.execute(this.values(change))
    return True


def _due(connection: Connection) -> Any:
    now = time.time()
    # A time that is too far off was set by a clock that has since been put back.
    due = (alerts.c.due <= now) | (alerts.c.due > now + 2 * _SENDING_SECONDS)
    return connection.execute(select(alerts).where(_PENDING, due).order_by(alerts.c.due)).first()


def _words(alert: Any, page: str) -> tuple[str, str]:
    lines = []
    if alert.dangers == 1 and alert.item:
        lines.append(
            f"A message may be a threat, or show someone at risk: {page}#item/{alert.item}"
        )
    elif alert.dangers:
        lines.append(f"There may be threats, or people at risk: {page}#queue?reason=danger")
    if alert.cases:
        lines.append(f"A moderator has opened a case for a lead: {page}#cases")
    title = "someone may be in danger" if alert.dangers else "a case needs a lead"
    return f"Upstander: {title}", "\n".join(lines)


def _send(url: str, title: str, body: str) -> bool:
    from apprise import Apprise, NotifyType

    return bool(Apprise(_service(url)).notify(body, title, NotifyType.WARNING))


def _service(url: str) -> "NotifyBase":
    from apprise import Apprise

    # Its own log quotes addresses, with their secrets.
    logging.getLogger("apprise").disabled = True
    if (service := Apprise.instantiate(url)) is None:
        raise UpstanderError(
            "Apprise does not know that address. For email, write "
            "mailtos://USER:PASSWORD@school.example?smtp=mail.school.example&to=lead@school.example."
        )
    return service
