"""Is it working? The backlog, and how the model's verdicts stood up to moderators."""

from dataclasses import dataclass

from sqlalchemy import Connection, func, select

from upstander_moderation import limits
from upstander_moderation.queue import sums
from upstander_moderation.queue.items import stamp
from upstander_moderation.queue.urgency import DANGER
from upstander_moderation.store.options import options
from upstander_moderation.store.tables import deliveries, items


@dataclass(frozen=True)
class Backlog:
    """`danger` counts the open threats and self-harm. `oldest` is the start of the longest wait."""

    open: int
    danger: int
    oldest: str | None
    decided: int
    dismissed: int
    sample: int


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
    Only `sample` is a fair draw of allowed messages. `webhook` is null if none is set.
    """

    backlog: Backlog
    outcomes: dict[str, Outcome]
    webhook: Reports | None
    keep_days: float
    sample_share: float


def summary(connection: Connection) -> Summary:
    chosen = options(connection)
    reports = _reports(connection) if chosen.webhook else None
    return Summary(
        _backlog(connection), _outcomes(connection), reports, chosen.keep_days, chosen.sample
    )


def _backlog(connection: Connection) -> Backlog:
    sizes, waiting = sums.sizes(connection), items.c.status == "open"
    danger = select(func.count()).where(waiting, items.c.priority >= DANGER)
    oldest = connection.scalar(select(func.min(items.c.changed)).where(waiting))
    return Backlog(
        danger=connection.execute(danger).scalar_one(),
        oldest=stamp(oldest) if oldest else None,
        **{status: sizes.get(status, 0) for status in ("open", "decided", "dismissed", "sample")},
    )


def _outcomes(connection: Connection) -> dict[str, Outcome]:
    latest = select(*items.c["sampled", "verdict", "harmful", "label", "suggested"])
    latest = latest.where(items.c.status == "decided").order_by(items.c.changed.desc())
    found = {name: [0, 0, 0] for name in ("flag", "review", "allow", "sample")}
    for sampled, verdict, harmful, label, suggested in connection.execute(
        latest.limit(limits.SUMMARISED_DECISIONS)
    ):
        counts = found["sample" if sampled else verdict]
        counts[0] += 1
        counts[1] += harmful
        counts[2] += label != suggested
    return {name: Outcome(*counts) for name, counts in found.items()}


def _reports(connection: Connection) -> Reports:
    waiting = connection.execute(select(func.count()).select_from(deliveries)).scalar_one()
    oldest = select(deliveries.c.problem).order_by(deliveries.c.id).limit(1)
    return Reports(waiting, connection.scalar(oldest))
