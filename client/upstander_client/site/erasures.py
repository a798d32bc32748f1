"""Who and what a site has erased, as keyed hashes, so that their rows are skipped for good."""

import hashlib
import hmac
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal, Self

from pydantic import Field

from upstander_common.formats.beside_backups import keep_beside_backup
from upstander_common.formats.stored import Format, Stored
from upstander_common.formats.transaction import finish
from upstander_common.settings import Settings
from upstander_common.unit import author_unit, message_unit
from upstander_detector.files.clean import MAX_CHARACTERS
from upstander_detector.files.table import Row

ERASURES = "erasures.json"

Kind = Literal["accounts", "names", "authors", "messages", "unsigned"]
_KINDS: tuple[Kind, ...] = ("accounts", "names", "authors", "messages", "unsigned")


def mark_of(name: str) -> str:
    """What the moderators' store knows an author by."""
    name = author_unit(name.replace("\0", " "))
    return name and hashlib.sha256(f"writer:{name}".encode()).hexdigest()[:32]


class Erasure(Settings):
    """What the site keeps of one request. It holds no name and no text."""

    reference: str
    time: str
    by: Literal["author", "messages"]
    rows: int | None
    """In the site's file, or None if that could not be searched."""
    queued: int
    corrections: int
    units: int
    epsilon: float | None
    """Of all those units together."""
    untraced: bool = False
    """There is no `epsilon` because more may have been trained on than could be found."""


class Erasures(Stored):
    """Guarantee: whether a row is skipped depends on that row and this list alone.

    The key is not the ledger's, which can be lost and made anew.
    """

    FORMAT = Format.ERASURES
    key: str = Field(default_factory=lambda: os.urandom(32).hex(), pattern=r"^[0-9a-f]{64}$")
    accounts: frozenset[str] = frozenset()
    """A platform's id, or a name where it has none."""
    names: frozenset[str] = frozenset()
    """What those accounts were called. Others may be too, so it counts only in a row with no id."""
    authors: frozenset[str] = frozenset()
    """A name whose account was not known, which counts in a row with an id too."""
    messages: frozenset[str] = frozenset()
    """Erased whoever wrote them."""
    unsigned: frozenset[str] = frozenset()
    """What those authors wrote. A copy is taken for theirs unless it has another's name on it."""
    from_cases: frozenset[str] = frozenset()
    """Those of the above that were erased from safeguarding cases too."""
    from_queue: dict[str, str] = Field(default_factory=dict)
    """When each account was erased from the queue alone. Only a restore needs to know."""
    receipts: tuple[Erasure, ...] = ()
    others: tuple["Erasures", ...] = ()
    """Lists under other keys, which a restore has brought together with this one."""

    @classmethod
    def of(cls, folder: Path) -> Self:
        finish(folder)
        return cls.read(folder / ERASURES) if (folder / ERASURES).exists() else cls()

    def copy_beside_backup(self, folder: Path) -> str | None:
        return keep_beside_backup(folder, ERASURES, self.model_dump_json().encode())

    def adding(self, kind: Kind, values: Iterable[str]) -> Self:
        """Texts, or else authors' marks."""
        hashed = self._tag if kind in ("messages", "unsigned") else self._author
        added = set(map(hashed, filter(None, values)))
        return self.model_copy(update={kind: getattr(self, kind) | added})

    def also_from_cases(self) -> Self:
        return self.model_copy(update={"from_cases": self._entries})

    def erased_from_queue(self, marks: Iterable[str], time: str) -> Self:
        added = {self._author(mark): time for mark in marks if mark}
        return self.model_copy(update={"from_queue": self.from_queue | added})

    def joined(self, other: "Erasures") -> Self:
        """All that either list holds, under this one's key where that can be."""
        lists: dict[str, Erasures] = {}
        parts: list[Erasures] = [self, *self.others, other, *other.others]
        for part in parts:
            lists[part.key] = lists.get(part.key, Erasures(key=part.key))._union(part)
        receipts = {receipt.reference: receipt for receipt in (*self.receipts, *other.receipts)}
        own, others = lists.pop(self.key), [p for p in lists.values() if p._entries or p.from_queue]
        return self.model_copy(
            update=dict(own)
            | {
                "receipts": tuple(sorted(receipts.values(), key=lambda receipt: receipt.time)),
                "others": tuple(others),
            }
        )

    def in_queue_since(self, time: str) -> Self:
        """The list, with the accounts that were erased from the queue alone at `time` or later."""
        later = {mark for mark, when in self.from_queue.items() if when >= time}
        others = tuple(other.in_queue_since(time) for other in self.others)
        return self.model_copy(update={"accounts": self.accounts | later, "others": others})

    def in_cases(self) -> Self:
        """Only what was erased from safeguarding cases too."""
        kept = {kind: getattr(self, kind) & self.from_cases for kind in _KINDS}
        return self.model_copy(update=kept | {"others": tuple(o.in_cases() for o in self.others)})

    def covers(self, text: str, marks: Sequence[str] = ()) -> bool:
        """For the moderators' store. `marks` stand for the author, and any may be empty."""
        named = [mark for mark in marks if mark]
        return any(
            part._lists(named, part.accounts, part.authors) or part._has(text, bool(named))
            for part in (self, *self.others)
        )

    def covers_row(self, row: Row) -> bool:
        """For a row that still has its author's names. An overlong one is never used."""
        if not (self.others or any(getattr(self, kind) for kind in _KINDS)):
            return False
        account, handle = [mark_of(row.account)], [mark_of(row.handle)]
        return any(
            part._lists(account, part.accounts, part.names, part.authors)
            or part._lists(handle, part.authors)
            or part._has(row.text[:MAX_CHARACTERS], bool(row.account))
            for part in (self, *self.others)
        )

    @property
    def _entries(self) -> frozenset[str]:
        return frozenset().union(*(getattr(self, kind) for kind in _KINDS))

    def _union(self, other: "Erasures") -> "Erasures":
        sets = {
            kind: getattr(self, kind) | getattr(other, kind) for kind in (*_KINDS, "from_cases")
        }
        times = sorted((*self.from_queue.items(), *other.from_queue.items()))
        return self.model_copy(update=sets | {"from_queue": dict(times)})

    def _lists(self, marks: Iterable[str], *sets: frozenset[str]) -> bool:
        hashes = (self._author(mark) for mark in marks if mark and any(sets))
        return any(found in listed for found in hashes for listed in sets)

    def _has(self, text: str, signed: bool) -> bool:
        if not (self.messages or (self.unsigned and not signed)):
            return False
        tag = self._tag(text)
        return tag in self.messages or (not signed and tag in self.unsigned)

    def _author(self, mark: str) -> str:
        return self._keyed("author", mark)

    def _tag(self, text: str) -> str:
        return self._keyed("message", message_unit(text))

    def _keyed(self, purpose: str, text: str) -> str:
        message = f"{purpose} {text}".encode(errors="surrogatepass")
        return hmac.digest(bytes.fromhex(self.key), message, "sha256")[:16].hex()
