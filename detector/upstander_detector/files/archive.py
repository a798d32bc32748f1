"""The files of messages that a path stands for: itself, or those in a zip or a folder."""

import io
import re
import zipfile
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path

from upstander_common.errors import UpstanderError
from upstander_detector.files.json_records import Document, field
from upstander_detector.files.source import MAGIC, Source, unpacking

MAX_MEMBERS = 100_000

# The first that any file has is taken, since exports also hold lists of users, and attachments.
_NAMES = (
    r"\d{4}-\d\d-\d\d\.json",  # Slack
    r"_chat\.txt|.*whatsapp.*\.txt",
    r"result\.json",  # Telegram
    r"messages?(_\d+)?\.json",  # Messenger, Instagram, Teams, Google Chat
    r".*\.(jsonl?|ndjson|csv|tsv|xlsx|parquet)",
    r".*\.txt",
)
_HIDDEN = re.compile(r"(^|/)(\.|__MACOSX/|~\$)")
_EMPTY_BYTES = len("[\r\n]\r\n")
_PEOPLE = ("profile.display_name", "profile.real_name", "real_name", "name")
_OWN_ENDINGS = (".xlsx", ".xlsm", ".ods", ".numbers", ".docx", ".csv", ".tsv")


class Files:
    """They have one format, which the first of them shows."""

    def __init__(self, path: Path, max_bytes: int | None = None) -> None:
        self.notes: dict[str, None] = {}
        """What a user should know of how they were read, in order and once each."""
        self._users: Source | None = None
        self.packed = True
        if path.is_dir():
            found = list(islice((p for p in path.rglob("*") if p.is_file()), MAX_MEMBERS + 1))
            sizes = {p.relative_to(path).as_posix(): p.stat().st_size for p in found}
            self.sources = self._chosen(sizes, lambda name: Source(path / name, max_bytes))
        elif archive := _zip(source := Source(path, max_bytes)):
            members = {m.filename: m for m in archive.infolist()}
            sizes = {n: m.file_size for n, m in members.items() if Path(n).as_posix() == n}
            self.sources = self._chosen(sizes, lambda name: Source(Path(name), max_bytes, archive))
            read = [members[s.path.as_posix()] for s in (*self.sources, self._users) if s]
            source.check_unpacked(sum(member.file_size for member in read))
            if any(m.flag_bits & 1 or m.compress_type > zipfile.ZIP_DEFLATED for m in read):
                raise UpstanderError("the zip has a password or a rare compression. Unpack it.")
        else:
            self.sources, self.packed = [source], False

    def _chosen(self, sizes: dict[str, int], opened: Callable[[str], Source]) -> list[Source]:
        if len(sizes) > MAX_MEMBERS:
            raise UpstanderError(f"holds over {MAX_MEMBERS:,} files. Split it.")
        names = sorted(n for n in sizes if sizes[n] > _EMPTY_BYTES and not _HIDDEN.search(n))
        for pattern in _NAMES:
            if chosen := [n for n in names if re.fullmatch(pattern, Path(n).name, re.IGNORECASE)]:
                break
        else:
            raise UpstanderError("holds no CSV, TSV, JSON, Parquet, xlsx or text file.")
        if len(kinds := {Path(name).suffix.lower(): name for name in chosen}) > 1:
            shown = " and ".join(f"{name!r:.80}" for name in kinds.values())
            raise UpstanderError(f"holds files of several kinds, such as {shown}. Give one.")
        if pattern == _NAMES[0]:
            self._users = next((opened(n) for n in names if Path(n).name == "users.json"), None)
        return [opened(name) for name in chosen]

    @cached_property
    def people(self) -> dict[str, list[str]]:
        """The names of each id in Slack's list of users. Messages are read even if it cannot be."""
        people = {}
        with suppress(UpstanderError):
            for _, user in Document(self._users, "utf-8", True).items() if self._users else ():
                names = (field(user, name) for name in _PEOPLE)
                people[str(field(user, "id"))] = [n for n in names if n and isinstance(n, str)]
        return people


def _zip(source: Source) -> zipfile.ZipFile | None:
    """A workbook is a zip too."""
    ending = Path(source.path.name.lower().removesuffix(".gz")).suffix
    if ending != ".zip" and (ending in _OWN_ENDINGS or MAGIC.get(source.start(4)) != ".xlsx"):
        return None
    with unpacking("zip"):
        archive = zipfile.ZipFile(io.BytesIO(source.start(-1)) if source.piped else source.path)
    return None if "[Content_Types].xml" in archive.namelist() else archive
