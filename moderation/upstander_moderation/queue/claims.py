"""Holds, which tell moderators what a colleague is working on. They stop nobody from deciding."""

import math
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, delete, func, insert, select

from upstander_moderation import limits
from upstander_moderation.queue.items import WAITING, Item, load
from upstander_moderation.queue.listing import Filter, matches
from upstander_moderation.store.database import Database
from upstander_moderation.store.tables import holds, items, seats


@dataclass(frozen=True)
class Claimed:
    """No other seat holds `items`. `others` counts, by moderator, the matches that they hold."""

    total: int
    exact: bool
    items: list[Item]
    others: dict[str, int]


def seat_of(moderator: str, page: str) -> str:
    """A seat is one open page or script. Its holds lapse, so a crash strands nothing."""
    return f"{moderator}:{page}"


def hold(database: Database, moderator: str, page: str, number: int | None) -> None:
    """Says which item a page is showing, unless another holds it. The page's others are let go."""
    with database.write(create=False) as connection:
        held = _release(connection, seat := seat_of(moderator, page))
        if number not in held and (free := _having(connection, [number or 0], WAITING)):
            _hold(connection, seat, moderator, free, sharing=False)


def claim(
    database: Database,
    moderator: str,
    page: str,
    wanted: Filter,
    count: int,
    keep: Sequence[int] = (),
) -> Claimed:
    """The most urgent items that nobody else holds, after those to `keep`. The rest are let go."""
    sharing = bool(count) and not wanted.narrows and wanted.status == "open"
    with database.read() as connection:
        found = matches(connection, wanted, limits.COUNTED_MATCHES)
    with database.write(create=False) as connection:
        held = _release(connection, seat := seat_of(moderator, page))
        if sharing and count <= limits.CLAIMED:
            # Otherwise the first to arrive would hold the whole of a short queue.
            colleagues = connection.execute(select(func.count()).where(seats.c.sharing))
            count = min(count, math.ceil(found.total / (colleagues.scalar_one() + 1)))
        statuses = wanted.statuses
        kept = _having(connection, [n for n in dict.fromkeys(keep) if n not in held], statuses)
        free = [number for number in found.numbers if number not in held and number not in kept]
        taken = kept + _having(connection, free[: max(0, count - len(kept))], statuses)
        if taken or count:
            _hold(connection, seat, moderator, taken, sharing)
        others = Counter(held[number] for number in found.numbers if number in held)
        return Claimed(found.total, found.exact, load(connection, taken, seat), dict(others))


def _release(connection: Connection, seat: str) -> dict[int, str]:
    """Returns who holds each item that is still held."""
    connection.execute(delete(seats).where((seats.c.until < time.time()) | (seats.c.seat == seat)))
    holders = connection.execute(select(holds.c.item, seats.c.moderator).join(seats))
    return {row.item: row.moderator for row in holders}


def _hold(
    connection: Connection, seat: str, moderator: str, numbers: list[int], sharing: bool
) -> None:
    row = {"seat": seat, "moderator": moderator, "sharing": sharing}
    connection.execute(insert(seats), row | {"until": time.time() + limits.HOLD_SECONDS})
    if numbers:
        connection.execute(insert(holds), [{"item": number, "seat": seat} for number in numbers])


def _having(connection: Connection, numbers: list[int], statuses: Sequence[str]) -> list[int]:
    query = select(*items.c["id", "status"]).where(items.c.id.in_(numbers))
    still = {number for number, status in connection.execute(query) if status in statuses}
    return [number for number in numbers if number in still]
