"""Is it working? The backlog, and how the model's verdicts stood up to moderators."""

from dataclasses import dataclass
from typing import get_args

from sqlalchemy import Connection, func, select

from upstander_moderation import limits
from upstander_moderation.queue import sums
from upstander_moderation.queue.items import NEEDS_HELP, Status, stamp
from upstander_moderation.queue.urgency import DANGER
from upstander_moderation.queue.webhook import GONE
from upstander_moderation.store.options import options
from upstander_moderation.store.tables import alerts, cases, deliveries, items

_OPEN = items.c.status == "open"


@dataclass(frozen=True)
class Backlog:
    """`danger` counts the open threats and people at risk. `oldest` and `oldest_danger` are the
    starts of the longest waits. `unread` counts the allowed messages in a language that no model
    here reads.
    """

    open: int
    danger: int
    oldest: str | None
    oldest_danger: str | None
    decided: int
    dismissed: int
    sample: int
    escalated: int
    cases: int
    unread: int


@dataclass(frozen=True)
class Outcome:
    """Of the messages `decided`, moderators called some `harmful`, and `overruled` the suggested
    label of some.
    """

    decided: int
    harmful: int
    overruled: int


@dataclass(frozen=True)
class Reports:
    waiting: int
    problem: str | None


@dataclass(frozen=True)
class Summary:
    """`outcomes` covers the latest 5,000 decisions, by `flag`, `review`, `allow` and `sample`.
    Only `sample` is a fair draw of allowed messages. `webhook` and `alerts` are null if
    none is set.
    """

    backlog: Backlog
    outcomes: dict[str, Outcome]
    webhook: Reports | None
    alerts: Reports | None
    keep_days: float
    sample_share: float


def summary(connection: Connection) -> Summary:
    chosen = options(connection)
    reports = _reports(connection, chosen.webhook_gone) if chosen.webhook else None
    backlog, outcomes = _backlog(connection), _outcomes(connection)
    return Summary(backlog, outcomes, reports, _alerts(connection), chosen.keep_days, chosen.sample)


def open_danger(connection: Connection) -> tuple[int, float | None]:
    """How many items, and since when the first has waited."""
    query = select(func.count(), func.min(items.c.changed)).where(_OPEN, items.c.priority >= DANGER)
    count, since = connection.execute(query).one()
    return count, since


def _backlog(connection: Connection) -> Backlog:
    sizes, (danger, since) = sums.sizes(connection), open_danger(connection)
    oldest = connection.scalar(select(func.min(items.c.changed)).where(_OPEN))
    return Backlog(
        danger=danger,
        oldest=stamp(oldest) if oldest else None,
        oldest_danger=stamp(since) if since else None,
        cases=connection.execute(select(func.count()).select_from(cases)).scalar_one(),
        **{name: sizes.get(name, 0) for name in (*get_args(Status), sums.UNREAD)},
    )


def _outcomes(connection: Connection) -> dict[str, Outcome]:
    latest = select(*items.c["sampled", "verdict", "harmful", "label", "suggested"])
    latest = latest.where(items.c.status == "decided", items.c.label + "" != NEEDS_HELP)
    latest = latest.order_by(items.c.changed.desc())
    found = {name: [0, 0, 0] for name in ("flag", "review", "allow", "sample")}
    for sampled, verdict, harmful, label, suggested in connection.execute(
        latest.limit(limits.SUMMARISED_DECISIONS)
    ):
        counts = found["sample" if sampled else verdict]
        counts[0] += 1
        counts[1] += harmful
        counts[2] += label != suggested
    return {name: Outcome(*counts) for name, counts in found.items()}


def _reports(connection: Connection, gone: bool) -> Reports:
    waiting = connection.execute(select(func.count()).select_from(deliveries)).scalar_one()
    oldest = select(deliveries.c.problem).order_by(deliveries.c.id).limit(1)
    return Reports(waiting, GONE if gone else connection.scalar(oldest))


def _alerts(connection: Connection) -> Reports | None:
    waiting = func.max(alerts.c.dangers + alerts.c.cases)
    count, problem = connection.execute(select(waiting, func.max(alerts.c.problem))).one()
    return None if count is None else Reports(count, problem)
