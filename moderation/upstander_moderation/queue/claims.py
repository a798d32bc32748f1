"""Handing items out, so that no two people work on the same one."""

import math
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, delete, func, insert, select

from upstander_moderation import limits
from upstander_moderation.queue.items import Item, load
from upstander_moderation.queue.listing import Filter, matches
from upstander_moderation.store.database import Database
from upstander_moderation.store.tables import holds, items, seats


@dataclass(frozen=True)
class Hand:
    """`items` are this seat's alone. `others` counts, by moderator, the matches that they hold."""

    total: int
    exact: bool
    items: list[Item]
    others: dict[str, int]


def claim(
    database: Database,
    moderator: str,
    seat: str,
    wanted: Filter,
    count: int,
    keep: Sequence[int] = (),
) -> Hand:
    """The most urgent items that nobody else holds, after those to `keep`. The rest are let go.

    A seat is one open page. Its hold lapses unless it claims again, so a crash strands nothing.
    """
    seat = f"{moderator}:{seat}"
    sharing = bool(count) and not wanted.narrows and wanted.status == "open"
    with database.read() as connection:
        found = matches(connection, wanted, limits.COUNTED_MATCHES)
    with database.write(create=False) as connection:
        now = time.time()
        connection.execute(delete(seats).where((seats.c.until < now) | (seats.c.seat == seat)))
        holders = connection.execute(select(holds.c.item, seats.c.moderator).join(seats))
        held = {row.item: row.moderator for row in holders}
        if sharing and count <= limits.HAND:
            # Otherwise the first to arrive would hold the whole of a short queue.
            colleagues = connection.execute(select(func.count()).where(seats.c.sharing))
            count = min(count, math.ceil(found.total / (colleagues.scalar_one() + 1)))
        kept = _waiting(connection, [n for n in dict.fromkeys(keep) if n not in held], wanted)
        free = [number for number in found.numbers if number not in held and number not in kept]
        hand = kept + _waiting(connection, free[: max(0, count - len(kept))], wanted)
        if hand or count:
            row = {"seat": seat, "moderator": moderator, "sharing": sharing}
            connection.execute(insert(seats), row | {"until": now + limits.HOLD_SECONDS})
        if hand:
            connection.execute(insert(holds), [{"item": number, "seat": seat} for number in hand])
        others = Counter(held[number] for number in found.numbers if number in held)
        return Hand(found.total, found.exact, load(connection, hand), dict(others))


def _waiting(connection: Connection, numbers: list[int], wanted: Filter) -> list[int]:
    query = select(*items.c["id", "status"]).where(items.c.id.in_(numbers))
    still = {number for number, status in connection.execute(query) if status == wanted.status}
    return [number for number in numbers if number in still]
