"""Who and what a site has erased, as keyed hashes, so that their rows are skipped for good."""

import hmac
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, ValidationError

from upstander_common.errors import UpstanderError
from upstander_common.formats.files import write_atomically
from upstander_common.settings import Settings
from upstander_common.unit import message_unit

ERASURES = "erasures.json"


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


class Erasures(Settings):
    """Guarantee: whether a row is skipped depends on that row and this list alone.

    The key is not the ledger's, which can be lost and made anew.
    """

    format: Literal[1] = 1
    key: str = Field(default_factory=lambda: os.urandom(32).hex(), pattern=r"^[0-9a-f]{64}$")
    authors: frozenset[str] = frozenset()
    messages: frozenset[str] = frozenset()
    """Erased whoever wrote them."""
    unsigned: frozenset[str] = frozenset()
    """What those authors wrote. A copy is taken for theirs unless it has another's name on it."""
    receipts: tuple[Erasure, ...] = ()

    @classmethod
    def of(cls, folder: Path) -> Self:
        try:
            return cls.model_validate_json((folder / ERASURES).read_bytes())
        except FileNotFoundError:
            return cls()
        except ValidationError:
            raise UpstanderError(
                f"{folder / ERASURES} is damaged, or from a newer Upstander. Without it, erased "
                "people would be trained on again. Restore it, or upgrade."
            ) from None

    def save(self, folder: Path) -> None:
        write_atomically(folder / ERASURES, self.model_dump_json().encode(), 0o600)

    def with_author(self, marks: Iterable[str], texts: Iterable[str]) -> Self:
        authors = self.authors | {self._keyed("author", mark) for mark in marks if mark}
        unsigned = self.unsigned | set(map(self._tag, texts))
        return self.model_copy(update={"authors": authors, "unsigned": unsigned})

    def with_messages(self, texts: Iterable[str]) -> Self:
        return self.model_copy(update={"messages": self.messages | set(map(self._tag, texts))})

    def covers(self, text: str, marks: Sequence[str] = ()) -> bool:
        """`marks` are the hashes that stand for its author. Any of them may be empty."""
        named = [mark for mark in marks if mark]
        if self.authors and any(self._keyed("author", mark) in self.authors for mark in named):
            return True
        if not (self.messages or (self.unsigned and not named)):
            return False
        tag = self._tag(text)
        return tag in self.messages or (not named and tag in self.unsigned)

    def _tag(self, text: str) -> str:
        return self._keyed("message", message_unit(text))

    def _keyed(self, purpose: str, text: str) -> str:
        message = f"{purpose} {text}".encode(errors="surrogatepass")
        return hmac.digest(bytes.fromhex(self.key), message, "sha256")[:16].hex()
