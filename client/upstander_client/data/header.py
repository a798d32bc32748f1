"""Which row of a table is the header, and which columns hold the text, label and author."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from upstander_common.errors import UpstanderError

Cells = Sequence[str]

_USUAL = {
    "text": ("text", "message", "comment", "tweet", "body"),
    "label": ("label", "class", "category", "type"),
    "author": ("author", "user", "username", "sender", "author_id", "user_id", "user_name"),
}
_WORD = re.compile(r"[A-Z]?[a-z]+|[^\W_]+")
_SENTIMENT140_DATE = re.compile(r"\w{3} \w{3} \d\d \d\d:\d\d:\d\d \w{3} \d{4}")


@dataclass(frozen=True)
class Rename:
    file: str
    """The end of a path, in lower case. If it is empty, every file is meant."""
    old: str
    new: str

    def applies_to(self, path: Path) -> bool:
        end = PurePosixPath(self.file).parts
        return not end or tuple(p.casefold() for p in path.absolute().parts[-len(end) :]) == end


@dataclass(frozen=True)
class Columns:
    """What the user said about a file. A column is a name or, with no header, a number from 1."""

    text: str | None = None
    label: str | None = None
    author: str | None = None
    encoding: str | None = None
    renames: tuple[Rename, ...] = ()

    def new_labels(self, path: Path) -> dict[str, str]:
        """A rename that names more of the file's path wins."""
        ordered = sorted(self.renames, key=lambda rename: len(rename.file))
        return {rename.old: rename.new for rename in ordered if rename.applies_to(path)}


@dataclass(frozen=True)
class Header:
    names: Cells
    position: int
    """Among the rows that were searched; -1 if the file has no header."""
    columns: dict[str, int]
    """By role: text, label or author."""


def header_score(rows: Sequence[Cells], columns: Columns) -> tuple[int, int]:
    """How well the best row reads as a header, and its position. Titles score lower."""
    if rows and _numbered(rows, columns):
        return len(rows[0]), -1
    scores = [_row_score(row, columns) for row in rows]
    best = max(scores, default=0)
    return best, scores.index(best) if best else 0


def find_header(rows: Sequence[Cells], columns: Columns, roles: Sequence[str]) -> Header:
    position = header_score(rows, columns)[1]
    if position < 0:
        return _by_number(rows[0], _numbered(rows, columns), roles)
    if not _row_score(rows[position], columns):
        position = max(range(len(rows)), key=lambda i: sum(map(bool, rows[i])))
    names = rows[position]
    found = {}
    for role in roles:
        matches, _ = _matches(names, role, getattr(columns, role))
        if len(matches) > 1:
            candidates = _listed([names[i] for i in matches])
            raise UpstanderError(
                f"the {role} column could be any of {candidates}. Name it with --{role}-column."
            )
        if not matches:
            given = getattr(columns, role)
            wanted = f'column "{given}"' if given else f"{role} column"
            raise UpstanderError(
                f"no {wanted} among {_listed(names)}. Name it with --{role}-column"
                + (", by number if the file has no header." if role == "text" else ".")
            )
        found[role] = matches[0]
    if len(set(found.values())) < len(found):
        raise UpstanderError(f"one column cannot be both the {' and the '.join(found)}.")
    return Header(names, position, found)


def _numbered(rows: Sequence[Cells], columns: Columns) -> dict[str, str]:
    """Column numbers by role, if the file has no header."""
    given = {role: getattr(columns, role) for role in _USUAL if getattr(columns, role)}
    if columns.text and all(number.isdecimal() for number in given.values()):
        return given
    if len(rows[0]) == 6 and _SENTIMENT140_DATE.fullmatch(rows[0][2]):
        return {"label": "1", "author": "5", "text": "6"} | given
    return {}


def _by_number(row: Cells, numbers: dict[str, str], roles: Sequence[str]) -> Header:
    for role in roles:
        number = numbers.get(role, "")
        if not (number.isdecimal() and 1 <= int(number) <= len(row)):
            raise UpstanderError(
                f"without a header, --{role}-column must be a number from 1 to {len(row)}."
            )
    names = [f"column {number}" for number in range(1, len(row) + 1)]
    return Header(names, -1, {role: int(numbers[role]) - 1 for role in roles})


def _row_score(row: Cells, columns: Columns) -> int:
    text = _matches(row, "text", columns.text)[1]
    label = _matches(row, "label", columns.label)[1]
    if text and label:
        return 10 + text + label
    # Alone, a near match is more likely a title or a message than a column's name.
    return text + label + (sum(map(bool, row)) > 1) if text + label else 0


def _matches(names: Cells, role: str, given: str | None) -> tuple[list[int], int]:
    """The columns that best fit a role, and how well: 4 by name, 1 by last word, 0 not at all."""
    short = [name if len(name) <= 200 else "" for name in names]
    if given:
        exact = [i for i, name in enumerate(short) if name == given]
        exact = exact or [i for i, name in enumerate(short) if _words(name) == _words(given) != []]
        return exact, 4 if exact else 0
    usual, words = _USUAL[role], [_words(name) for name in short]
    # A cell that holds a separator is a row that was split in the wrong place.
    words = [[] if re.search(r"[,;\t|]", name) else w for name, w in zip(short, words, strict=True)]
    for accepted in (usual[:1], usual):
        spellings = {*accepted, *(f"{name}s" for name in accepted)}
        if exact := [i for i, w in enumerate(words) if "_".join(w) in spellings]:
            return exact, 4
    near = [i for i, w in enumerate(words) if 2 <= len(w) <= 3 and w[-1] in usual]
    return near, 1 if near else 0


def _words(name: str) -> list[str]:
    return [word.casefold() for word in _WORD.findall(name)]


def _listed(names: Cells) -> str:
    shown = ", ".join(f'"{" ".join(name.split())[:40]}"' for name in names[:20])
    return shown + (", …" if len(names) > 20 else "")
