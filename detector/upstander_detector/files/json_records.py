"""JSON Lines, the lists in a JSON document, and the fields of a nested record."""

import json
import re
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import ijson

from upstander_common.errors import UpstanderError
from upstander_detector.files.source import MAX_LINE_CHARACTERS, Malformed, Source, undecodable

Record = dict[str, Any]
Records = Iterator[tuple[int, Record | Malformed]]

# Keys that the reader adds to a record: what stood before its list, such as a chat's channel,
# its file's folder in an archive, and the usual order of a date that is spelt as its own is.
OUTER, FOLDER, DAY_FIRST = "\0outer", "\0folder", "\0day first"
MAX_DEPTH = 8

_MOST_OUTER = 100
_MOST_NAME = 200
_PIECE = 1 << 16
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, strict=False)
_PAIR = r"\\u[dD][89abAB]..\\u[dD][c-fC-F]"
_PLAIN = re.compile(
    rf'(?:[\s\[\]{{}}:]++|,(?=\s*+[^\]}}])|"(?:[^"\\\x00-\x1f\udfff]++|\\(?!u[dD][89a-fA-F]|u0000).|{_PAIR})*+"'
    r"|(?:true|false|null|-?\d{1,99}+(?:\.\d++)?+)(?=[\s\]},]))*+"
)
_ODD = re.compile(r'"(?:[^"\\]++|\\.)*+"|[^\s\[\]{},:"]++(?=.)|,(?=\s*+[\]}])', re.DOTALL)
_NESTING = {"start_map": 1, "start_array": 1, "end_map": -1, "end_array": -1}


def json_lines(lines: Iterable[str], encoding: str) -> Records:
    for number, line in enumerate(lines, 1):
        if line.strip():
            try:
                record = undecodable([line], number, encoding) or _DECODER.decode(line)
            except (ValueError, RecursionError):
                record = None
            if not isinstance(record, dict | Malformed):
                cause = "is not a JSON object. JSON Lines has one on each line."
                record = Malformed(f"row {number} {cause}")
            yield number, record


class Document:
    """One list item is built at a time, so memory is flat."""

    def __init__(self, source: Source, encoding: str, whole: bool) -> None:
        self._encoding, self._line, self._size = encoding, 0, 0
        self._outer: Record = {}
        self._fault: Malformed | None = None
        lines = ijson.from_iter(self._lines(source, whole))
        self._events: Iterator[tuple[str, Any]] = ijson.basic_parse(lines, multiple_values=True)

    def items(self) -> Iterator[tuple[str, Any]]:
        """Each item with its list's dotted name. Documents that were joined are read in turn."""
        try:
            for event, _ in self._events:
                if event not in _NESTING:
                    raise self._invalid()
                self._outer = {}
                yield from self._walk(event, None, (), in_chat=False)
        except (ijson.JSONError, ValueError):
            raise self._invalid() from None

    def _walk(
        self, event: str, value: Any, path: tuple[str, ...], in_chat: bool
    ) -> Iterator[tuple[str, Any]]:
        name = ".".join(path)
        if event == "start_array":
            of_chats = not in_chat and self._lists_chats(name)
            for event, value in iter(self._events.__next__, ("end_array", None)):
                if of_chats:
                    self._outer = {}
                    yield from self._walk(event, value, (), in_chat=True)
                elif isinstance(item := self._built(event, value), dict):
                    yield name, self._fault or item | {OUTER: self._outer}
                else:
                    yield name, item
        elif event == "start_map" and len(path) < MAX_DEPTH:
            for _, key in iter(self._events.__next__, ("end_map", None)):
                key = self._built("string", key)[:_MOST_NAME]
                yield from self._walk(*next(self._events), (*path, key), in_chat)
        else:
            value = self._built(event, value)
            if len(self._outer) < _MOST_OUTER:
                self._outer[name] = value

    def _lists_chats(self, name: str) -> bool:
        """A whole account's export holds a document for each chat, in Telegram and in Teams."""
        teams = name == "conversations" and "exportDate" in self._outer
        return teams or name in ("chats.list", "left_chats.list")

    def _built(self, event: str, value: Any) -> Any:
        builder, depth, self._size, self._fault = ijson.ObjectBuilder(), 0, 0, None
        while True:
            if event == "number":
                value = str(value) if isinstance(value, int) else f"{value:f}"
            elif isinstance(value, str) and value.startswith("\0"):
                written = bytes.fromhex(value[1:]).decode(errors="surrogatepass")
                self._fault = self._fault or undecodable([written], self._line, self._encoding)
                value = _DECODER.decode(written)
            builder.event(event, value)
            if not (depth := depth + _NESTING.get(event, 0)):
                return builder.value
            event, value = next(self._events)

    def _lines(self, source: Source, whole: bool) -> Iterator[bytes]:
        """Given one at a time, so that a fault has a line."""
        rest, ended = "", True
        with source.text(self._encoding, whole) as text:
            for piece in iter(partial(text.read, _PIECE), ""):
                ready, rest = _wrapped(rest + piece)
                for line in ready.encode().splitlines(keepends=True):
                    self._line, self._size = self._line + ended, self._size + len(line)
                    ended = line.endswith(b"\n")
                    yield line
                if self._size + len(rest) > MAX_LINE_CHARACTERS:
                    raise self._invalid()
        if rest:
            raise self._invalid()

    def _invalid(self) -> UpstanderError:
        return UpstanderError(
            f"line {self._line} is not valid JSON, is cut short, or is part of a record of over "
            f"{MAX_LINE_CHARACTERS:,} characters. Export the file again."
        )


def _wrapped(text: str) -> tuple[str, str]:
    """The text up to its last whole value, and the rest. Exports hold NaN, half an emoji and bare
    tabs, which ijson refuses or respells, so such a value passes through it in hexadecimal. A comma
    after a list's last item is dropped, and so is the mark that opens a file.
    """
    parts, at = [], 0
    while (plain := _PLAIN.match(text, at)) and (odd := _ODD.match(text, plain.end())):
        wrapped = json.dumps("\0" + odd[0].encode(errors="surrogatepass").hex())
        parts += [plain[0], "" if odd[0] in ("\ufeff", ",") else wrapped]
        at = odd.end()
    assert plain
    return "".join([*parts, plain[0]]), text[plain.end() :]


def listed(document: Document, name: str) -> Records:
    for number, item in enumerate((item for at, item in document.items() if at == name), 1):
        if not isinstance(item, dict | Malformed):
            item = Malformed(f"row {number} of the list is not a JSON object.")
        yield number, item


def field(record: Any, name: str) -> Any:
    """The value at a dotted name, in any letter case. Through a list, it is all of the items'."""
    if isinstance(record, list):
        # Label Studio keeps the annotations that were skipped, and marks them so.
        items = (
            item for item in record if isinstance(item, dict) and not item.get("was_cancelled")
        )
        found = (value for item in items if (value := field(item, name)) is not None)
        return [part for value in found for part in (value if isinstance(value, list) else [value])]
    if not isinstance(record, dict):
        return None
    if name in record:
        return record[name]
    folded, name = {k.strip().casefold(): v for k, v in record.items()}, name.strip().casefold()
    outer, dot, inner = name.partition(".")
    return field(folded.get(outer), inner) if dot and name not in folded else folded.get(name)


def fields(records: Iterable[Record]) -> Record:
    """Every dotted name in these records, with the first value that it has."""
    found: dict[str, tuple[str, Any]] = {}

    def note(record: Record, prefix: str) -> None:
        for key, value in record.items():
            name = prefix + key
            if name.isprintable() and len(name) <= _MOST_NAME and prefix.count(".") < MAX_DEPTH:
                if not found.get(name.strip().casefold(), ("", None))[1]:
                    found[name.strip().casefold()] = name, value
                if isinstance(value, dict):
                    note(value, f"{name}.")

    for record in records:
        note(record, "")
    return dict(found.values())
