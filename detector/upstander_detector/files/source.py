"""The bytes of a file, a gzipped file or a pipe, and its lines of text."""

import codecs
import gzip
import io
import lzma
import sys
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any, cast

import chardet

from upstander_common.errors import UpstanderError

MAX_LINE_CHARACTERS = 10_000_000
SAMPLE_BYTES = 32_000_000
MAGIC = {b"PAR1": ".parquet", b"PK\3\4": ".xlsx"}
# No decoder gives a lone surrogate, so one can mark a fault until its row is known.
UNDECODED, _TOO_LONG = "\udfff", "\udffe"

_ALWAYS_UNPACKED, _MOST_GROWTH = 100_000_000, 100
_PIPE_SAMPLE_BYTES = 256_000
_MOST_HELD_BYTES = 1_000_000_000
_GZIP = b"\x1f\x8b"
_CODE_PAGES = ("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp932")
_ENCODINGS = ("utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32", *_CODE_PAGES)
codecs.register_error("upstander", lambda error: (UNDECODED, cast(UnicodeDecodeError, error).end))


class Malformed(str):
    """Stands in the place of a row that cannot be read, and says why."""


class _Joined(io.RawIOBase):
    def __init__(self, start: bytes, rest: IO[bytes]) -> None:
        self._start, self._rest = io.BytesIO(start), rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._start.readinto(buffer) or cast(io.BufferedIOBase, self._rest).readinto1(buffer)


class Source:
    """A pipe can be read only once, so its start is kept, and its format is worked out on that."""

    def __init__(
        self, path: Path, max_bytes: int | None = None, archive: zipfile.ZipFile | None = None
    ) -> None:
        self.path, self.max_bytes, self._archive = path, max_bytes, archive
        self.piped = not archive and (str(path) == "-" or path.is_fifo())
        self._start, self._rest = b"", cast(IO[bytes] | None, None)
        if archive:
            self.size = archive.getinfo(path.as_posix()).compress_size
        elif self.piped:
            self._keep_start(sys.stdin.buffer if str(path) == "-" else path.open("rb"))
            self.size = len(self._start)
        elif path.is_file():
            self.size = path.stat().st_size
            with self.open() as file:
                file.seek(self._most_bytes())
                self.check_unpacked(file.tell() + 1 if file.read(1) else 0)
        else:
            raise UpstanderError("is not a file." if path.exists() else "no such file.")

    def _most_bytes(self, overhead: int = 1) -> int:
        most = max(_ALWAYS_UNPACKED, _MOST_GROWTH * self.size)
        return min(most, overhead * self.max_bytes) if self.max_bytes else most

    def check_unpacked(self, size: int, overhead: int = 1) -> None:
        if size > (most := self._most_bytes(overhead)):
            raise UpstanderError(f"unpacks to over {most:,} bytes. Split it.")

    def _keep_start(self, pipe: IO[bytes]) -> None:
        with _unpacked(io.BufferedReader(_Joined(pipe.read(2), pipe))) as pipe:
            self._start = pipe.read(_PIPE_SAMPLE_BYTES)
            if self._start[:4] not in MAGIC:
                self._start, self._rest = self._start + pipe.readline(MAX_LINE_CHARACTERS), pipe
                return
            # These keep their index at the end.
            self._start += pipe.read(_MOST_HELD_BYTES)
            if pipe.read(1):
                raise UpstanderError(f"is over {_MOST_HELD_BYTES:,} bytes. Give it as a file.")

    @contextmanager
    def open(self, whole: bool = False) -> Iterator[IO[bytes]]:
        if self._archive:
            with unpacking("zip"), self._archive.open(self.path.as_posix()) as member:
                yield member
        elif not self.piped:
            with self.path.open("rb") as packed, _unpacked(packed) as file:
                yield file
        elif whole and self._rest:
            with unpacking("gzip"):
                yield io.BufferedReader(_Joined(self._start, self._rest))
        else:
            yield io.BytesIO(self._start)

    def start(self, size: int) -> bytes:
        with self.open() as file:
            return file.read(size)

    @contextmanager
    def text(self, encoding: str, whole: bool) -> Iterator[IO[str]]:
        try:
            with self.open(whole) as file:
                yield io.TextIOWrapper(file, encoding, "upstander", newline="")
        except LookupError:
            raise UpstanderError(f"there is no encoding {encoding!r:.40}.") from None
        except UnicodeError:
            raise UpstanderError(_not_in(encoding, 1)) from None

    def lines(self, encoding: str, whole: bool) -> Iterator[str]:
        """Each may hold a mark that `undecodable` names."""
        with self.text(encoding, whole) as text:
            read = partial(text.readline, MAX_LINE_CHARACTERS)
            for line in iter(read, ""):
                too_long = len(line) == MAX_LINE_CHARACTERS
                while len(line) == MAX_LINE_CHARACTERS and line[-1] not in "\r\n":
                    line = read()
                yield f"{_TOO_LONG}\n" if too_long else line.removeprefix("\ufeff")

    def utf8_lines(self) -> tuple[list[int], int]:
        """The lines beyond ASCII that are UTF-8, and how many are not."""
        lines = enumerate(self.start(SAMPLE_BYTES).split(b"\n"), 1)
        beyond = {number: line for number, line in lines if not line.isascii()}
        found = [n for n, line in beyond.items() if line.decode(errors="ignore").encode() == line]
        return found, len(beyond) - len(found)

    def encoding(self) -> str:
        """The library takes UTF-8 with one stray byte for a code page, and plain ASCII too."""
        sample = self.start(SAMPLE_BYTES)
        wide = (
            sample[:2] in (codecs.BOM_LE, codecs.BOM_BE)
            or b"\0" in sample[: sample.find(b"\n") + 2]
        )
        utf8, others = self.utf8_lines()
        if sample.startswith(codecs.BOM_UTF8) or (not wide and 20 * len(utf8) >= others):
            return "utf-8"
        found = chardet.detect(
            sample, max_bytes=SAMPLE_BYTES, include_encodings=_ENCODINGS, compat_names=False
        )["encoding"]
        if found is None:
            raise UpstanderError("not a text file. If it is one, name its --encoding.")
        return found


def undecodable(lines: list[str], first: int, encoding: str) -> Malformed | None:
    for number, line in enumerate(lines, first):
        if _TOO_LONG in line:
            return Malformed(f"a line is over {MAX_LINE_CHARACTERS:,} characters: line {number}.")
        if UNDECODED in line:
            return Malformed(_not_in(encoding, number))
    return None


def _not_in(encoding: str, line: int) -> str:
    return (
        f"line {line} is not {encoding}. Retype that line or, if the whole file has another "
        "encoding, name it with --encoding."
    )


@contextmanager
def _unpacked(file: io.BufferedReader) -> Iterator[IO[bytes]]:
    if file.peek(2)[:2] != _GZIP:
        yield file
        return
    with unpacking("gzip"):
        yield cast(IO[bytes], gzip.GzipFile(fileobj=file))


@contextmanager
def unpacking(kind: str) -> Iterator[None]:
    try:
        yield
    except (gzip.BadGzipFile, zipfile.BadZipFile, EOFError, zlib.error, lzma.LZMAError):
        raise UpstanderError(f"the {kind} file is damaged or cut short. Copy it again.") from None
