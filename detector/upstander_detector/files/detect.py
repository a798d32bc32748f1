"""Work out how a file is to be read, from its first rows and from what the user said."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

from upstander_common.errors import UpstanderError
from upstander_detector.files import delimited, exports, formats, whatsapp, workbook
from upstander_detector.files.archive import Files
from upstander_detector.files.cells import quoted
from upstander_detector.files.formats import HEAD_ROWS, Head
from upstander_detector.files.header import (
    EXACT,
    NEAR,
    USUAL,
    Columns,
    Fields,
    kinds_of_abuse,
    matches,
    words,
)
from upstander_detector.files.json_records import Document, Record
from upstander_detector.files.reading import ONE_COLUMN, Reading
from upstander_detector.files.source import MAGIC, Malformed, Source

_CERTAIN = 10
_MOST_LISTS = 100
_START = 10_000
_JSON = re.compile(r'\s*(\{\s*"|\[\s*(\{|\]\s*$))')
_UNSPACED_SEPARATOR = re.compile(r"[,;|](?! )|\t")
_SENTIMENT140_DATE = re.compile(r"\w{3} \w{3} \d\d \d\d:\d\d:\d\d \w{3} \d{4}")
_SENTIMENT140 = {"label": "1", "author": "5", "text": "6"}
_HEADER_WORDS = {*USUAL["text"], "content", "post", "chat", "user", "full", "raw", "original"}


def detect(files: Files, columns: Columns, roles: Sequence[str]) -> Reading:
    return with_columns(files, _layout(files, columns, roles), columns, roles)


def with_columns(files: Files, reading: Reading, columns: Columns, roles: Sequence[str]) -> Reading:
    """Choose the columns of these roles. The role `origin` stands for all of a row's origin."""
    records = first_records(files, reading)
    fields = Fields(records, reading.header)
    if not fields.names:
        raise UpstanderError("the file is empty.")
    export = exports.named(reading.export) if reading.columns else exports.recognise(fields.names)
    found, flags = dict(reading.columns), reading.flags
    for role in roles:
        given = getattr(columns, role, None)
        if role == "origin":
            found = fields.origin(export) | found
        elif reading.numbered:
            number = given or _sentiment140([*records[0].values()] if records else []).get(role)
            found[role] = (_number(number or "", role, len(reading.header)),)
        elif role == "label":
            found[role], flags = fields.label(given, export)
        else:
            found[role] = fields.given(role, given) if given else fields.usual(role, export)
    taken = [role for role in (*USUAL, "group") if found.get(role)]
    if len({found[role] for role in taken}) < len(taken):
        raise UpstanderError(f"one column cannot be both the {' and the '.join(taken)}.")
    return reading.model_copy(update={"export": export.name, "columns": found, "flags": flags})


def first_records(files: Files, reading: Reading, from_the_first: bool = False) -> list[Record]:
    """A later fault is left for the strict reading to name, and may be only a sample's end."""
    found: list[Record] = []
    fault = None
    try:
        for _, record in islice(formats.records(files, reading, strict=False), HEAD_ROWS):
            if not isinstance(record, Malformed):
                found.append(record)
            elif from_the_first and not found:
                break
            else:
                fault = fault or UpstanderError(record)
    except UpstanderError as error:
        fault = error
    if fault and not found:
        raise fault
    return found


def _number(given: str, role: str, width: int) -> str:
    if role == "text" and width == 1 and not given:
        return "1"
    if not (given.isdecimal() and len(given) < 10 and 1 <= int(given) <= width):
        raise UpstanderError(
            f"without a header, --{role}-column must be a number from 1 to {width}."
        )
    return str(int(given))


def _layout(files: Files, columns: Columns, roles: Sequence[str]) -> Reading:
    source = files.sources[0]
    suffix = "." + source.path.name.lower().removesuffix(".gz").rpartition(".")[2]
    if suffix in (".xls", ".ods", ".numbers", ".pdf", ".docx"):
        raise UpstanderError("this format is not read. Use CSV, TSV, JSON, Parquet or xlsx.")
    if suffix not in (".csv", ".tsv"):
        suffix = MAGIC.get(source.start(4), suffix)
    if suffix in (".parquet", ".pq"):
        return Reading(kind="Parquet")
    if suffix in (".xlsx", ".xlsm"):
        return _workbook(source, columns, roles)
    encoding = columns.encoding or source.encoding()
    with source.text(encoding, whole=False) as text:
        start = text.read(_START).removeprefix("\ufeff")
    if not start.strip() and len(start) < _START - 1:
        raise UpstanderError("the file is empty.")
    if suffix not in (".csv", ".tsv") and whatsapp.is_chat(start):
        return Reading(kind="WhatsApp", encoding=encoding)
    if suffix == ".json" or (suffix not in (".csv", ".tsv") and _JSON.match(start)):
        return _json(files, encoding, columns)
    if suffix in (".jsonl", ".ndjson"):
        return Reading(kind="JSON Lines", encoding=encoding)
    return _text(files, encoding, columns, roles)


def _workbook(source: Source, columns: Columns, roles: Sequence[str]) -> Reading:
    with workbook.sheets(source) as sheets:
        heads = {name: formats.head(rows) for name, rows in sheets.items()}
    tried = [_Tried.of(Reading(kind="workbook", part=n), h, columns) for n, h in heads.items() if h]
    best = sorted(tried, key=lambda sheet: -sheet.score)[:1]
    reading = _headed(best, columns, roles)
    texts = matches(reading.header, "text", columns.text)[0]
    for sheet in tried:
        alike = any(workbook.is_header(cells, reading.header, texts) for _, cells in sheet.head)
        as_good = sheet.score >= max(EXACT, min(best[0].score, _CERTAIN))
        if texts and as_good and not alike and sheet.position + 1 < len(sheet.head):
            raise UpstanderError(
                f"the sheets {quoted([reading.part, sheet.reading.part])} both hold messages, "
                "under different headers. Give them the same header, or hide one."
            )
    return reading


def _json(files: Files, encoding: str, columns: Columns) -> Reading:
    def fits(records: Sequence[Record]) -> bool:
        fields = Fields(records)
        return fields.fit(columns.text, exports.recognise(fields.names))

    by_line = Reading(kind="JSON Lines", encoding=encoding)
    try:
        lines = first_records(files, by_line, from_the_first=True)
    except UpstanderError:
        lines = []
    if fits(lines):
        return by_line
    lists: dict[str, list[Record]] = {}
    fault = None
    try:
        for name, item in Document(files.sources[0], encoding, whole=False).items():
            if isinstance(item, dict) and (name in lists or len(lists) < _MOST_LISTS):
                lists.setdefault(name, []).extend([item] * (len(lists.get(name, ())) < HEAD_ROWS))
                if not name and len(lists[name]) == HEAD_ROWS:
                    break
    except UpstanderError as error:
        fault = error
    fitting = [name for name, records in lists.items() if fits(records)]
    fitting = [n for n in fitting if exports.recognise(Fields(lists[n]).names).name] or fitting
    if len(fitting) > 1:
        raise UpstanderError(
            f"the messages could be in any of the lists {quoted(fitting)}. Save one by itself."
        )
    if not fitting and lines and (len(lines) > 1 or not lists):
        return by_line
    if fault and not lists and files.sources[0].path.suffix in (".jsonl", ".ndjson"):
        return by_line  # Its first line is malformed.
    if not fitting and (fault or not lists):
        raise fault or UpstanderError("the file is empty, or holds no list of JSON objects.")
    part = fitting[0] if fitting else max(lists, key=lambda name: len(lists[name]))
    return Reading(kind="JSON", encoding=encoding, part=part)


def _text(files: Files, encoding: str, columns: Columns, roles: Sequence[str]) -> Reading:
    source = files.sources[0]

    def tried(reading: Reading) -> _Tried:
        return _Tried.of(reading, formats.head(delimited.rows(source, reading, False)), columns)

    plain = Reading(kind="text", encoding=encoding, separator=ONE_COLUMN)
    ways = [tried(plain.model_copy(update={"separator": s})) for s in delimited.SEPARATORS]
    reading = _headed(ways, columns, roles)
    if len(reading.header) == 1:
        reading = reading.model_copy(update={"separator": ONE_COLUMN})
    reading = reading.model_copy(
        update={"quoting": delimited.quoting(source, reading, files.notes)}
    )
    if reading.quoting == "none":  # Its header may read otherwise now.
        reading = _headed([tried(reading)], columns, roles)
    return reading


@dataclass(frozen=True)
class _Tried:
    """The first rows under one separator or on one sheet, and how well each reads as a header."""

    reading: Reading
    head: Head
    scores: list[int]
    numbered: bool

    @classmethod
    def of(cls, reading: Reading, head: Head, columns: Columns) -> "_Tried":
        rows = [cells for _, cells in head]
        given = [name for role in USUAL if (name := getattr(columns, role))]
        if rows and ((columns.text and all(map(str.isdecimal, given))) or _sentiment140(rows[0])):
            return cls(reading, head, [Counter(map(len, rows)).most_common()[0][0]], True)
        split = reading.kind == "text"
        scores = [_score(rows, i, columns, split) for i in range(len(rows))]
        return cls(reading, head, scores, False)

    @property
    def score(self) -> int:
        return max(self.scores, default=0)

    @property
    def position(self) -> int:
        """With no header to be found, the fullest row is the one to show in the error."""
        filled = [_filled(cells) for _, cells in self.head]
        return self.scores.index(self.score) if self.score else filled.index(max(filled))

    @property
    def fit(self) -> tuple[int, bool, int]:
        widths = [len(cells) for _, cells in self.head[self.position :]]
        return self.score, self.score > 0 and max(widths) == widths[0], max(widths)


def _sentiment140(row: Sequence[str]) -> dict[str, str]:
    return _SENTIMENT140 if len(row) == 6 and _SENTIMENT140_DATE.fullmatch(row[2]) else {}


def _filled(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _is_tabular(unsplit: Sequence[str]) -> bool:
    """Prose has a space after its commas."""
    return len(unsplit) > 1 or bool(_UNSPACED_SEPARATOR.search(unsplit[0]))


def _most(facts: Iterable[object]) -> bool:
    return sum(1 if fact else -1 for fact in facts) > 0


def _score(rows: Sequence[list[str]], position: int, columns: Columns, split: bool) -> int:
    """Titles score lower than a header, and a message that ends in "comment" scores nothing."""
    row, below = rows[position], rows[position + 1 :]
    found, text = matches(row, "text", columns.text)
    label = matches(row, "label", columns.label)[1]
    phrase = text == NEAR and " " in found[0].strip() and not {*words(found[0])} <= _HEADER_WORDS
    if exports.recognise(row).name or (text and not phrase and (label or kinds_of_abuse(row))):
        return _CERTAIN + text + label
    wide = _filled(row) > 1
    if split and len(row) > 1 and _most(len(cells) == 1 for cells in below or rows[:position]):
        return 0
    if text and label:
        return _CERTAIN + text + label
    if phrase and (position or not wide or any(cell.isdecimal() for cell in row)):
        return 0
    return text + label + wide if text or (label and wide) else 0


def _headed(ways: Sequence[_Tried], columns: Columns, roles: Sequence[str]) -> Reading:
    ways = [way for way in ways if any(_filled(cells) for _, cells in way.head)]
    if not ways:
        raise UpstanderError("the file is empty.")
    best, whole = max(ways, key=lambda way: way.fit), ways[-1]
    header = best.head[best.position][1]
    if not best.score and any("\0" in cell for _, cells in best.head for cell in cells):
        raise UpstanderError("not a text file. If it is one, name its --encoding.")
    plain = not (best.score or columns.text or "label" in roles)
    if plain and not _most(_is_tabular(cells) for _, cells in whole.head):
        return whole.reading.model_copy(update={"header": ("1",), "numbered": True})
    if best.numbered:
        width = len(header) if best.score > 1 else 1
        numbers = tuple(str(number) for number in range(1, width + 1))
        return best.reading.model_copy(update={"header": numbers, "numbered": True})
    if best.score and not columns.text:
        _check_rows_above(best, ways)
    return best.reading.model_copy(update={"header": tuple(header)})


def _check_rows_above(best: _Tried, ways: Sequence[_Tried]) -> None:
    """They are skipped as a title, so a message that reads like a header must not pass for one."""
    line, header = best.head[best.position]
    above = [
        (number, score, cells)
        for way in ways
        for (number, cells), score in zip(way.head, way.scores, strict=False)
        if number < line and _filled(cells)
    ]
    if best.score < _CERTAIN and not _is_tabular(dict(ways[-1].head).get(line, header)):
        set_apart = header[0].strip().casefold() == "text"
        doubts = [number for number, _, _ in above if number == line - 1 and not set_apart]
    else:
        doubts = [
            number
            for number, score, cells in above
            if score >= _CERTAIN or (score and _filled(cells) >= _filled(header) > 1)
        ]
    if doubts:
        raise UpstanderError(
            f"row {line} reads like a header, {quoted(header)}, but row {doubts[0]} may not be a "
            "title. Name the text with --text-column, by number if the file has no header."
        )
