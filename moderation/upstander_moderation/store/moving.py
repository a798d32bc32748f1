"""Pointing a folder at another database, and taking along what its own file holds."""

import logging
from itertools import chain, count
from pathlib import Path

import tomli_w
from sqlalchemy import Connection, Table, func, insert, select

from upstander_common.disk import write_atomically
from upstander_common.errors import UpstanderError
from upstander_moderation.store import tables
from upstander_moderation.store.database import (
    FEEDBACK,
    LOCATION,
    MOVED,
    Database,
    Location,
    parse_url,
)
from upstander_moderation.store.options import choose, options

_ROWS_AT_ONCE = 1_000
_LASTING = (tables.messages, tables.accounts, tables.deliveries, tables.alerts)

_log = logging.getLogger("upstander.serve")


def relocate(folder: Path, url: str) -> None:
    """From now on the site's client and every command find that database through the folder."""
    new, own = Database(folder, parse_url(url)), Database(folder)
    if new.path and own.path and new.path.resolve() == own.path.resolve():
        (folder / LOCATION).unlink(missing_ok=True)
        return
    with new.write() as destination:
        if own.exists:
            with own.read() as source:
                _move(source, destination, f"{own} and {new}")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    location = Location(url=new.url.render_as_string(hide_password=False))
    # Only once the copy is committed, and in turn with any process that is starting beside this.
    with new.write():
        # The URL may hold a password, so the file is as private as the site's key beside it.
        write_atomically(folder / LOCATION, tomli_w.dumps(location.model_dump()).encode(), 0o600)
        if own.exists:
            names = chain([MOVED], (MOVED.replace(".sqlite", f"-{n}.sqlite") for n in count(2)))
            name = next(name for name in names if not (folder / name).exists())
            (folder / FEEDBACK).replace(folder / name).touch()
            _log.info("Moved what %s held to %s. The file is now %s.", own, new, name)


def add_corrections(source: Connection, destination: Connection, shift: int | None = None) -> None:
    """Where both have corrected a message, the destination's correction stands. With `shift`, the
    decisions came along too, and their numbers grew by that much.
    """
    table = tables.corrections
    known = set(map(tuple, destination.execute(select(table.c.message, table.c.author))))
    renumber = bool(known)
    for rows in source.execute(select(table).order_by(table.c.id)).mappings().partitions(100):
        new = [dict(row) for row in rows if (row["message"], row["author"]) not in known]
        for row in new:
            row["action"] = None if None in (shift, row["action"]) else row["action"] + shift
            if renumber:
                del row["id"]
        if new:
            destination.execute(insert(table), new)
    if not renumber:
        number_on(destination, table)
    choose(destination, origins=[*options(destination).origins, *options(source).origins])


def number_on(connection: Connection, table: Table, last: int | None = None) -> None:
    """PostgreSQL's counter does not notice rows that came with numbers of their own."""
    last = last or connection.scalar(select(func.max(table.c.id)))
    if last and connection.dialect.name == "postgresql":
        connection.scalar(select(func.setval(func.pg_get_serial_sequence(table.name, "id"), last)))


def _move(source: Connection, destination: Connection, both: str) -> None:
    if not _uses(destination, tables.corrections, *_LASTING):
        for table in tables.metadata.sorted_tables:
            destination.execute(table.delete())
            _copy(source, destination, table)
    elif _uses(source, *_LASTING):
        raise UpstanderError(
            f"{both} each hold a queue or accounts, which cannot be merged. "
            "Give --database an empty one, or --feedback another folder."
        )
    else:
        add_corrections(source, destination)


def _uses(connection: Connection, *some: Table) -> bool:
    return any(connection.execute(select(table).limit(1)).first() for table in some)


def _copy(source: Connection, destination: Connection, table: Table) -> None:
    for rows in source.execute(select(table)).mappings().partitions(_ROWS_AT_ONCE):
        destination.execute(insert(table), [dict(row) for row in rows])
    counter = "SELECT seq FROM sqlite_sequence WHERE name = ?"
    if last := source.exec_driver_sql(counter, (table.name,)).scalar():
        number_on(destination, table, last)
