"""The bytes of a file, a gzipped file or a pipe, and its lines of text."""

import codecs
import gzip
import io
import sys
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

_PIPE_SAMPLE_BYTES = 256_000
_GZIP = b"\x1f\x8b"
_ENCODINGS = (
    *("utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp932"),
)
# No decoder gives a lone surrogate, so one can mark a bad byte until its line is known.
_UNDECODED = "\udfff"
codecs.register_error("upstander", lambda error: (_UNDECODED, cast(UnicodeDecodeError, error).end))


class _Joined(io.RawIOBase):
    def __init__(self, start: bytes, rest: IO[bytes]) -> None:
        self._start, self._rest = io.BytesIO(start), rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._start.readinto(buffer) or cast(io.BufferedIOBase, self._rest).readinto1(buffer)


class Source:
    """A pipe can be read only once, so its start is kept, and its format is settled on that."""

    def __init__(self, path: Path, max_bytes: int | None = None) -> None:
        self.path, self.piped = path, str(path) == "-" or path.is_fifo()
        self._start, self._rest = b"", cast(IO[bytes] | None, None)
        if self.piped:
            self._keep_start(sys.stdin.buffer if str(path) == "-" else path.open("rb"))
        elif not path.is_file():
            raise UpstanderError("is not a file." if path.exists() else "no such file.")
        if max_bytes:
            with self.open() as file:
                file.seek(max_bytes)
                if file.read(1):
                    raise UpstanderError(f"unpacks to over {max_bytes:,} bytes. Split it.")

    def _keep_start(self, pipe: IO[bytes]) -> None:
        with _unpacked(io.BufferedReader(_Joined(pipe.read(2), pipe))) as pipe:
            self._start = pipe.read(_PIPE_SAMPLE_BYTES)
            if self._start[:4] in MAGIC:  # These keep their index at the end.
                self._start += pipe.read()
            else:
                self._start, self._rest = self._start + pipe.readline(MAX_LINE_CHARACTERS), pipe

    @contextmanager
    def open(self, whole: bool = False) -> Iterator[IO[bytes]]:
        if not self.piped:
            with self.path.open("rb") as packed, _unpacked(packed) as file:
                yield file
        elif whole and self._rest:
            with _unpacking():
                yield io.BufferedReader(_Joined(self._start, self._rest))
        else:
            yield io.BytesIO(self._start)

    def start(self, size: int) -> bytes:
        with self.open() as file:
            return file.read(size)

    def pieces(self, encoding: str, size: int, strict: bool) -> Iterator[str]:
        """Lines, cut at `size` characters. A reading that is not strict is only a first look."""
        number = 1
        try:
            with (
                self.open(whole=strict) as file,
                io.TextIOWrapper(file, encoding, "upstander", newline="") as text,
            ):
                while piece := text.readline(size):
                    if strict and _UNDECODED in piece:
                        raise UnicodeError
                    yield piece.removeprefix("\ufeff")
                    number += piece.endswith(("\n", "\r"))
        except LookupError:
            raise UpstanderError(f"there is no encoding {encoding!r:.40}.") from None
        except UnicodeError:
            raise UpstanderError(
                f"line {number} is not {encoding}. Retype that line or, if the whole file has "
                "another encoding, name it with --encoding."
            ) from None

    def lines(self, encoding: str, strict: bool) -> Iterator[str]:
        for number, line in enumerate(self.pieces(encoding, MAX_LINE_CHARACTERS, strict), 1):
            if len(line) == MAX_LINE_CHARACTERS:
                raise UpstanderError(
                    f"a line is over {MAX_LINE_CHARACTERS:,} characters: line {number}."
                )
            yield line

    def utf8_share(self) -> tuple[float, int]:
        """The share of the lines beyond ASCII that are mostly UTF-8, and the first such line."""
        beyond = mostly = first = size = 0
        with self.open() as file:
            for number, line in enumerate(iter(partial(file.readline, 1 << 20), b""), 1):
                if not line.isascii():
                    text = line.decode(errors="ignore")
                    good = len(text) - len(text.encode("ascii", "ignore"))
                    beyond += 1
                    if good >= len(line) - len(text.encode()):
                        mostly, first = mostly + 1, first or number
                if (size := size + len(line)) > SAMPLE_BYTES:
                    break
        return mostly / beyond if beyond else 1.0, first

    def encoding(self) -> str:
        """A code page seldom spells UTF-8 by chance, so a little UTF-8 outweighs many bad bytes."""
        first, _, rest = self.start(4096).partition(b"\n")
        wide = first[:2] in (codecs.BOM_LE, codecs.BOM_BE) or b"\0" in first + rest[:1]
        if first.startswith(codecs.BOM_UTF8) or (not wide and self.utf8_share()[0] >= 0.05):
            return "utf-8"
        found = chardet.detect(
            self.start(SAMPLE_BYTES),
            max_bytes=SAMPLE_BYTES,
            include_encodings=_ENCODINGS,
            compat_names=False,
        )["encoding"]
        if found is None or (wide and not found.startswith(("utf-16", "utf-32"))):
            raise UpstanderError("not a text file. If it is one, name its --encoding.")
        return found


@contextmanager
def _unpacked(file: io.BufferedReader) -> Iterator[IO[bytes]]:
    if file.peek(2)[:2] != _GZIP:
        yield file
        return
    with _unpacking():
        yield cast(IO[bytes], gzip.GzipFile(fileobj=file))


@contextmanager
def _unpacking() -> Iterator[None]:
    try:
        yield
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise UpstanderError("the gzip file is damaged or cut short. Copy it again.") from None
