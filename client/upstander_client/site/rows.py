"""The rows that a site takes from its file, and which file that last was."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import astuple, replace
from itertools import product
from pathlib import Path

from upstander_client.privacy.ledger import Ledger
from upstander_client.site.erasures import Erasures
from upstander_client.site.file_format import site_table
from upstander_common.errors import UpstanderError
from upstander_common.formats.folders import SITE
from upstander_common.formats.stored import Format, Stored
from upstander_common.unit import message_unit
from upstander_detector.files.clean import MAX_CHARACTERS, check_labels
from upstander_detector.files.header import Columns, Rename
from upstander_detector.files.table import Row, log

SOURCE = "source.json"

_NAMED = 5


class SiteRows:
    """Guarantee: no one row stops the site, which the server would see. A row that is malformed,
    or has a label that the site lacks, is skipped. No name goes further than this.
    """

    def __init__(
        self, folder: Path, ledger: Ledger, labels: Sequence[str], by_author: bool
    ) -> None:
        self._folder, self._ledger = folder, ledger
        self._labels, self._by_author = labels, by_author
        self.problems: list[str] = []
        """What was skipped and why, for the operator."""
        self.verbatim = False
        self.skipped_units: set[str] = set()
        self.authors: set[tuple[str, str]] = set()
        """Who wrote which message, where the unit is the message."""

    def read(
        self,
        data: Path,
        columns: Columns | None,
        store: bool = True,
        erasures: Erasures | None = None,
    ) -> list[Row]:
        """Before the site's first run, a file with none of its labels has the wrong column."""
        ledger, erasures = self._ledger, erasures or Erasures.of(self._folder)
        # If the stored reading is lost, the new one must spell each unit as the ledger has it.
        verbatim = ledger.has_runs_by_name or "verbatim" in ledger.marks
        table = site_table(self._folder, data, columns, str, store, self._by_author, verbatim)
        self.verbatim = table.reading.verbatim
        rows, unknown, erased = [], Counter[str](), 0
        for named in table:
            if erasures.covers_row(named):
                erased += 1
            elif lacking := (row := self._without_names(named)).labels.difference(self._labels):
                unknown.update(lacking)
                self.skipped_units.add(row.author or message_unit(row.text[:MAX_CHARACTERS]))
            else:
                rows.append(row)
        if unknown and not (ledger.runs or any(row.labels for row in rows)):
            check_labels(data, unknown, self._labels)
        if erased:
            log.info("%s: skipped %s rows that were erased.", data, f"{erased:,}")
        if table.skipped:
            causes = " ".join(cause for _, cause in table.skipped[:_NAMED])
            self.problems.append(f"Skipped {len(table.skipped):,} malformed rows: {causes}")
        if unknown:
            found = ", ".join(f"{name[:40]!r} ({n:,})" for name, n in unknown.most_common(_NAMED))
            self.problems.append(
                f"Skipped the rows labelled {found}. This site's labels are "
                f"{', '.join(self._labels)}. Use --label-map, or list the others in {SITE}."
            )
        return rows

    def note_authors(self, row: Row) -> None:
        names = {row.account, row.handle} - {""}
        if names and not self._by_author and len(row.text) <= MAX_CHARACTERS:
            self.authors.update(product(names, [message_unit(row.text)]))

    def _without_names(self, row: Row) -> Row:
        """An author is their account, which outlasts a change of name."""
        author = ""
        if self._by_author and row.account:
            author = self._ledger.pseudonym(row.account)
            if row.handle not in ("", row.account):
                self._ledger.alias(self._ledger.pseudonym(row.handle), author)
        self.note_authors(row)
        return replace(row, author=author, account="", handle="", names=frozenset())


class _Source(Stored):
    FORMAT = Format.SOURCE
    path: str
    renames: tuple[tuple[str, ...], ...] = ()


def remember_source(folder: Path, data: Path, columns: Columns) -> None:
    """So that `erase`, `models` and `restore` need no --data. `reading.toml` has the columns."""
    if last_source(folder) != (data.absolute(), Columns(renames=columns.renames)):
        renames = tuple(map(astuple, columns.renames))
        _Source(path=str(data.absolute()), renames=renames).write(folder / SOURCE)


def last_source(folder: Path) -> tuple[Path, Columns] | None:
    try:
        stored = _Source.read(folder / SOURCE)
    except UpstanderError:
        return None
    return Path(stored.path), Columns(renames=tuple(Rename(*r) for r in stored.renames))


def source_of(folder: Path, data: Path | None, columns: Columns) -> tuple[Path, Columns] | None:
    """The file that was given, or else the one that the client last read if it is still there."""
    if data:
        return data, columns
    if not (last := last_source(folder)) or not last[0].exists():
        return None
    return last[0], replace(columns, renames=columns.renames or last[1].renames)
