"""`--per-day`: a threshold that follows the site's own stream, and needs no labels.

A message is queued if it ranks high enough among those that the model recently wanted queued. Days
go by when messages were written, so that an archive is paced as it was when it was live.
"""

from collections.abc import Sequence

import numpy as np
from sqlalchemy import Connection, bindparam, func, insert, select

from upstander_moderation.store.tables import arrivals

DAY = 86_400
WINDOW_DAYS = 3
USUAL_ABUSE = 0.05

# A shorter stream says nothing of how many messages the day will bring.
_BURST_DAYS = 0.01
_BURST_PACE, _FASTEST_PACE = 0.5, 20
_FEEDBACK = 2

_A = arrivals.c
_NEW = insert(arrivals)
_RECENT = select(
    func.count().filter(_A.harm >= bindparam("harm"), ~_A.exempt),
    func.count().filter(_A.exempt),
    func.count().filter(_A.queued, _A.written > bindparam("yesterday")),
    func.min(_A.written),
    func.max(_A.written),
).where(_A.written > bindparam("start"), _A.written < bindparam("end"))


def has_room(connection: Connection, per_day: int, written: float, harm: float) -> bool:
    window = {"start": written - WINDOW_DAYS * DAY, "end": written + DAY}
    found = connection.execute(_RECENT, window | {"harm": harm, "yesterday": written - DAY})
    higher, exempt, today, first, last = found.one()
    days = 0 if first is None else (max(last, written) - min(first, written)) / DAY
    return bool(higher + exempt < _places(per_day, today, days))


def record(
    connection: Connection, written: float, now: float, harm: float, queued: bool, exempt: bool
) -> None:
    """An item that is `exempt` always passes, and leaves less room for the others."""
    row = {"written": written, "received": now, "harm": harm, "queued": queued, "exempt": exempt}
    connection.execute(_NEW, row)


def unseen_share(harms: Sequence[float], queued: Sequence[bool]) -> float:
    """Of a stream's abuse, by the model's scores. Those assume far more abuse than a site has, so
    their odds are scaled until `USUAL_ABUSE` of the stream is abuse.
    """
    harm = np.clip(harms, 1e-9, 1 - 1e-9)
    odds = np.outer(np.geomspace(1e-6, 1e3, 200), harm / (1 - harm))
    chances = odds / (1 + odds)
    scaled = chances[abs(chances.mean(1) - USUAL_ABUSE).argmin()]
    return float(scaled[~np.array(queued)].sum() / scaled.sum())


def _places(per_day: int, today: int, days: float) -> float:
    """How many of the messages in the last `days` deserved a place."""
    spare = per_day - today
    if days >= 1:
        # The last day's count corrects for a stream, or a model, that has changed.
        return days * min(max(per_day + _FEEDBACK * spare, per_day / 10), 2 * per_day)
    if days < _BURST_DAYS:
        return spare * _BURST_PACE
    return spare * min(days / (1 - days), _FASTEST_PACE)
