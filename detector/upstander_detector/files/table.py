"""A file of messages, read row by row in constant memory."""

import logging
import re
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from upstander_common.errors import UpstanderError
from upstander_common.unit import author_unit
from upstander_detector.files import authors, dates, exports, formats, label_studio, labels
from upstander_detector.files.archive import Files
from upstander_detector.files.cells import cell_text, first_text, is_rounded
from upstander_detector.files.detect import detect
from upstander_detector.files.exports import Origin
from upstander_detector.files.formats import naming
from upstander_detector.files.header import Columns
from upstander_detector.files.json_records import DAY_FIRST, Record, field
from upstander_detector.files.reading import Reading
from upstander_detector.files.source import Malformed
from upstander_detector.text.garbled import from_latin1, repaired
from upstander_detector.text.readable import readable

log = logging.getLogger("upstander.data")

_NOWHERE = Origin()


@dataclass(frozen=True, slots=True)
class Row:
    number: int
    text: str
    """The cell as it stands. Privacy units come from this, so no repair can change them."""
    label: str = ""
    author: str = ""
    """The privacy unit: `account`, or `handle` under a `verbatim` reading. Like those and
    `names`, it is a pseudonym. The names go no further than the reader, except in `origin`.
    """
    more_labels: tuple[str, ...] = ()
    groups: frozenset[str] = frozenset()
    origin: Origin = _NOWHERE
    account: str = ""
    """The platform's id where the row has one, and otherwise the author's name."""
    handle: str = ""
    """What the author's column holds."""
    names: frozenset[str] = frozenset()
    """All that the row calls its author, with those two."""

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


class Table:
    """Authors are read only when there is a way to pseudonymise them, or with `origins`."""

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
            self._files = Files(path, max_bytes)
            roles = [role for role, needed in wanted.items() if needed]
            self.reading = reading or detect(self._files, columns, roles)
        self._export = export = exports.named(self.reading.export)
        whole = not self.reading.verbatim and export.holds_the_text_in(self.reading.columns["text"])
        self._words = export.words if whole else None

    @property
    def notes(self) -> list[str]:
        """What was left unread or could be read two ways. It is complete after the last row."""
        return list(self._files.notes)

    def __iter__(self) -> Iterator[Row]:
        count = 0
        with naming(self.name):
            for number, record in formats.records(self._files, self.reading):
                try:
                    row = record if isinstance(record, Malformed) else self._row(number, record)
                except (MemoryError, OSError):
                    raise
                except Exception as error:  # An odd cell can fail in a library, with any class.
                    row = Malformed(f"row {number}: {error}")
                if isinstance(row, Malformed):
                    self._malformed(number, row)
                elif row:
                    count += 1
                    yield row
        if self._announce:
            log.info("%s: %s; %s rows.", self.name, self.reading, f"{count:,}")
            for note in self.notes:
                log.warning("%s: %s", self.name, note)

    def _malformed(self, number: int, cause: str) -> None:
        raise UpstanderError(cause)

    def _row(self, number: int, record: Record) -> Row | None:
        text = self._words(record) if self._words else self._text(record, "text")
        if text is None:
            return None
        label, *more = self._labels(record) or [""]
        found: dict[str, Any] = {}
        if "group" in self.reading.columns:
            listed = ",".join(labels.in_cell(self._value(record, "group"), role="group")).casefold()
            found["groups"] = frozenset(name.strip() for name in re.split("[,;|]", listed)) - {""}
        names = self._names(record) if self._pseudonym or self._origins else []
        if self._origins:
            found["origin"] = self._origin(record, names)
        if self._pseudonym and names:
            hidden = {n: (unit := author_unit(n)) and self._pseudonym(unit) for n in {*names}}
            account, handle = hidden[names[0]], hidden[names[-1]]
            found |= {
                "account": account,
                "handle": handle,
                "names": frozenset(hidden.values()) - {""},
            }
            found["author"] = handle if self.reading.verbatim else account
        return Row(number, text, label, more_labels=tuple(more), **found)

    def _values(self, record: Record, role: str) -> Iterator[Any]:
        values = (_field(record, name) for name in self.reading.columns.get(role, ()))
        return (value for value in values if value not in (None, "", []))

    def _value(self, record: Record, role: str) -> Any:
        return next(self._values(record, role), "")

    def _text(self, record: Record, role: str) -> str:
        if isinstance(value := self._value(record, role), list | dict):
            raise UpstanderError(f"the {role} is a list or an object, not text.")
        return cell_text(value)

    def _names(self, record: Record) -> list[str]:
        """The account, then the other names from the one that is shown, and last the handle."""
        if not (columns := self.reading.columns.get("author")):
            return []
        handle = self._text(record, "author")
        account, others = authors.identifiers(record, columns[0])
        if is_rounded(handle):
            raise UpstanderError(
                f"the author {handle!r:.40} is a number that a spreadsheet has rounded, so "
                "different authors may have become one. Export it again with that column as text."
            )
        handle = handle.strip()
        shown = [first_text(field(record, n)) for n in self._export.columns.get("name", "").split()]
        names = [*shown, *self._files.people.get(handle, ()), *others, handle]
        spelt = [account or from_latin1(handle), *(repaired(name) for name in names if name)]
        return [*(unicodedata.normalize("NFC", name) for name in spelt), handle] if spelt[0] else []

    def _origin(self, record: Record, names: list[str]) -> Origin:
        found = {r: first_text(self._value(record, r)) for r in ("target", "thread", "id", "link")}
        written = [first_text(value) for value in self._values(record, "time")]
        return Origin(
            author=names[0] if names else "",
            name=readable(names[1]) if names else "",
            time=dates.iso(written, lambda: self._order(record)),
            date=" ".join(written),
            names=tuple(dict.fromkeys(filter(None, names))),
            **found | {"link": exports.link_of(found, self._export)},
        )

    def _order(self, record: Record) -> bool | None:
        order: bool | None = record.get(DAY_FIRST) if self._day_first is None else self._day_first
        if order is None:
            self._files.notes["dates that could be either of two days were left out."] = None
        return order

    @cached_property
    def _day_first(self) -> bool | None:
        """Only a row's time depends on other rows, and no site trains on that."""
        records = formats.records(self._files, self.reading, strict=False)
        values = (v for _, r in records if isinstance(r, dict) for v in self._values(r, "time"))
        return dates.order(map(first_text, values))

    def _labels(self, record: Record) -> list[str]:
        if self.reading.flags:
            names = labels.in_flags({n: field(record, n) for n in self.reading.columns["label"]})
        else:
            names = labels.in_cell(self._value(record, "label"), self._export.label_separator)
        return labels.renamed(names, self._new_labels)


def _field(record: Record, name: str) -> Any:
    if name.startswith(label_studio.ANSWER):
        return label_studio.choices(record, name.removeprefix(label_studio.ANSWER))
    return field(record, name)
