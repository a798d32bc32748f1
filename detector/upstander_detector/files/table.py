"""A file of messages, read row by row in constant memory."""

import logging
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from upstander_common.errors import UpstanderError
from upstander_common.unit import author_unit
from upstander_detector.files import exports, formats, labels
from upstander_detector.files.detect import settle
from upstander_detector.files.exports import ORIGIN_COLUMNS, Origin
from upstander_detector.files.header import Columns
from upstander_detector.files.json_records import Record, field
from upstander_detector.files.reading import Reading
from upstander_detector.files.source import Source
from upstander_detector.text.readable import readable

log = logging.getLogger("upstander.data")

_EXPONENT = re.compile(r"\d([.,]\d+)?e\+\d+")
_NOWHERE = Origin()


@dataclass(frozen=True, slots=True)
class Row:
    number: int
    text: str
    """The cell as it stands. Privacy units come from this, so no repair can change them."""
    label: str = ""
    author: str = ""
    """A pseudonym. The name itself goes no further than the reader, except in `origin`."""
    more_labels: tuple[str, ...] = ()
    groups: frozenset[str] = frozenset()
    origin: Origin = _NOWHERE

    @property
    def message(self) -> str:
        """What the model reads and a moderator sees."""
        return readable(self.text)

    @property
    def stated(self) -> list[frozenset[str]]:
        """For each label that the row was given, the labels that it may stand for."""
        return [frozenset(n.split(labels.ANY_OF)) for n in (self.label, *self.more_labels) if n]

    @property
    def labels(self) -> frozenset[str]:
        return frozenset().union(*self.stated)

    def relabelled(self, label: str, *more: str) -> "Row":
        return replace(self, label=label, more_labels=more)


@contextmanager
def naming(name: object) -> Iterator[None]:
    try:
        yield
    except UpstanderError as error:
        raise UpstanderError(f"{name}: {error}") from None


class Table:
    """Authors are read only when there is a way to pseudonymise them, or with `origins`.

    Guarantee: under a site's `reading`, an added row changes no other row, or raises an error.
    """

    def __init__(
        self,
        path: Path,
        columns: Columns | None = None,
        *,
        labelled: bool = True,
        pseudonym: Callable[[str], str] | None = None,
        origins: bool = False,
        reading: Reading | None = None,
        name: str | None = None,
        max_bytes: int | None = None,
        announce: bool = True,
    ) -> None:
        columns = columns or Columns()
        self.path, self.name = path, name or ("standard input" if str(path) == "-" else str(path))
        self._pseudonym, self._origins, self._announce = pseudonym, origins, announce
        self._new_labels = columns.new_labels(path)
        wanted = {
            "text": True,
            "label": labelled,
            "author": pseudonym or (origins and columns.author),
            "group": columns.group,
            "origin": origins,
        }
        with naming(self.name):
            self._source = Source(path, max_bytes)
            roles = [role for role, needed in wanted.items() if needed]
            self.reading = reading or settle(self._source, columns, roles)
        self._export = exports.named(self.reading.export)

    def __iter__(self) -> Iterator[Row]:
        count = 0
        with naming(self.name):
            for number, record in formats.records(self._source, self.reading):
                try:
                    row = self._row(number, record)
                except (UpstanderError, UnicodeError) as error:
                    raise UpstanderError(f"row {number}: {error}") from None
                count += 1
                yield row
        if self._announce:
            log.info("%s: %s; %s rows.", self.name, self.reading, f"{count:,}")

    def _row(self, number: int, record: Record) -> Row:
        label, *more = self._labels(record) or [""]
        author = self._author(record) if self._pseudonym or self._origins else ""
        unit = author_unit(author)
        row = Row(
            number,
            self._text(record, "text"),
            label,
            self._pseudonym(unit) if unit and self._pseudonym else "",
            tuple(more),
        )
        if "group" in self.reading.columns:
            listed = ",".join(labels.in_cell(self._value(record, "group"), role="group")).casefold()
            groups = {name.strip() for name in re.split("[,;|]", listed)}
            row = replace(row, groups=frozenset(groups - {""}))
        if self._origins:
            found = {role: _first(self._value(record, role)) for role in ORIGIN_COLUMNS}
            row = replace(row, origin=Origin.of(found | {"author": author}, self._export))
        return row

    def _value(self, record: Record, role: str) -> Any:
        values = (field(record, name) for name in self.reading.columns.get(role, ()))
        return next((value for value in values if value not in (None, "", [])), "")

    def _text(self, record: Record, role: str) -> str:
        if isinstance(value := self._value(record, role), list | dict):
            raise UpstanderError(f"the {role} is a list or an object, not text.")
        return formats.cell_text(value)

    def _author(self, record: Record) -> str:
        author = self._text(record, "author")
        if isinstance(author, formats.Rounded) or _EXPONENT.fullmatch(author.strip().casefold()):
            raise UpstanderError(
                f"the author {author!r:.40} is a number that a spreadsheet has rounded, so "
                "different authors may have become one. Export it again with that column as text."
            )
        return author.strip()

    def _labels(self, record: Record) -> list[str]:
        if self.reading.flags:
            names = labels.in_flags({n: field(record, n) for n in self.reading.columns["label"]})
        else:
            names = labels.in_cell(self._value(record, "label"), self._export.label_separator)
        return labels.renamed(names, self._new_labels)


def _first(value: Any) -> str:
    value = value[0] if isinstance(value, list) else value
    return "" if isinstance(value, list | dict) else formats.cell_text(value).strip()
