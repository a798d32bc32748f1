"""JSON Lines, the lists in a JSON document, and the fields of a nested record."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from upstander_common.errors import UpstanderError
from upstander_detector.files.source import MAX_LINE_CHARACTERS, Source

Record = dict[str, Any]

# The key under which a record finds what stood before its list, such as a chat's channel.
OUTER = "\0outer"
MAX_DEPTH = 8

_MOST_OUTER = 100
_MOST_NAME = 200
_PIECE = 1 << 16
_SIGN = re.compile(r"[^\s,:]")
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, strict=False)


def json_lines(lines: Iterable[str]) -> Iterator[tuple[int, Record]]:
    for number, line in enumerate(lines, 1):
        if line.strip():
            try:
                record = _DECODER.decode(line)
            except (ValueError, RecursionError):
                record = None
            if not isinstance(record, dict):
                raise UpstanderError(
                    f"row {number} is not a JSON object. JSON Lines has one on each line."
                )
            yield number, record


class Document:
    """One list item is decoded at a time, so memory is flat. The decoder is that of JSON Lines,
    which keeps numbers as they are written and takes NaN and half an emoji, as exports hold them.
    """

    def __init__(self, source: Source, encoding: str, strict: bool) -> None:
        self._pieces = source.pieces(encoding, _PIECE, strict)
        self._text, self._at, self._line = "", 0, 1
        self._outer: Record = {}

    def items(self) -> Iterator[tuple[str, Any]]:
        """Each item with its list's dotted name. Documents that were joined are read in turn."""
        while sign := self._sign():
            if sign not in "[{":
                raise self._invalid(self._at)
            self._outer = {}
            yield from self._walk(())

    def _walk(self, path: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
        name = ".".join(path)
        if self._take("["):
            while not self._take("]"):
                item = self._value()
                yield name, item | {OUTER: self._outer} if isinstance(item, dict) else item
        elif len(path) < MAX_DEPTH and self._take("{"):
            while not self._take("}"):
                yield from self._walk((*path, str(self._value())[:_MOST_NAME]))
        else:
            value = self._value()
            if len(self._outer) < _MOST_OUTER:
                self._outer[name] = value

    def _sign(self) -> str:
        while not (found := _SIGN.search(self._text, self._at)):
            self._at = len(self._text)
            if not self._read_more():
                return ""
        self._at = found.start()
        return found[0]

    def _take(self, sign: str) -> bool:
        taken = self._sign() == sign
        self._at += taken
        return taken

    def _value(self) -> Any:
        self._sign()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
                # A number near the end of what has been read may go on.
                if end + 2 < len(self._text) or not self._read_more():
                    self._at = min(end, len(self._text))
                    return value
            except (json.JSONDecodeError, RecursionError) as error:
                if len(self._text) - self._at > MAX_LINE_CHARACTERS or not self._read_more():
                    raise self._invalid(getattr(error, "pos", self._at)) from None

    def _read_more(self) -> bool:
        more, wanted = [], max(_PIECE, len(self._text) - self._at)
        while wanted > 0 and (piece := next(self._pieces, None)) is not None:
            more.append(piece)
            wanted -= len(piece)
        if more:
            self._line += self._text.count("\n", 0, self._at)
            self._text, self._at = self._text[self._at :] + "".join(more), 0
        return bool(more)

    def _invalid(self, at: int) -> UpstanderError:
        line = self._line + self._text.count("\n", 0, at)
        return UpstanderError(
            f"line {line} is not valid JSON, is cut short, or is part of a record of over "
            f"{MAX_LINE_CHARACTERS:,} characters. Export the file again."
        )


def listed(document: Document, name: str) -> Iterator[tuple[int, Record]]:
    for number, item in enumerate((item for at, item in document.items() if at == name), 1):
        if not isinstance(item, dict):
            raise UpstanderError(f"row {number} of the list is not a JSON object.")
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
