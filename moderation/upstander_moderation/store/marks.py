"""What stands for a message, and for its author, once the name itself is not kept."""

import hashlib
import os
from pathlib import Path

from cryptography.hazmat.primitives.ciphers.aead import AESSIV

from upstander_common.disk import write_atomically
from upstander_common.errors import UpstanderError
from upstander_common.unit import author_unit, message_unit

KEY = "feedback.key"

_KEY_BYTES = 32


def message_key(text: str) -> bytes:
    """What two texts share when training would take them for the same message."""
    return hashlib.sha256(message_unit(text).encode()).digest()


def folded(name: str | None) -> str:
    """What two spellings of a person's name share."""
    return author_unit((name or "").replace("\0", " "))


def listed(*names: str | None) -> str | None:
    """Folded names, each between two line breaks, so that one can be searched for."""
    lines = dict.fromkeys(filter(None, (folded(name).replace("\n", " ") for name in names)))
    return "\n".join(["", *lines, ""]) if lines else None


def writer_of(name: str | None) -> str:
    """An author's mark in the list of the erased. It can be guessed, so it is stored sealed."""
    name = folded(name)
    return name and hashlib.sha256(f"writer:{name}".encode()).hexdigest()[:32]


class Keys:
    """A folder's keys, one to a line. The first seals, and the rest came with a restore.

    Guarantee: without the file, the database does not confirm a guess at a correction's author.
    The encryption is deterministic, so that an erasure can look an author up.
    """

    def __init__(self, folder: Path) -> None:
        self._path = folder / KEY
        try:
            lines = self._path.read_text("ascii").split()
            self._keys = {_name(key): key for key in map(bytes.fromhex, lines)}
            self._ciphers = {name: AESSIV(key) for name, key in self._keys.items()}
        except FileNotFoundError:
            self._keys, self._ciphers = {}, {}
        except ValueError:
            raise UpstanderError(f"{self._path} is damaged. Restore it from a backup.") from None

    @property
    def names(self) -> list[str]:
        """What a sealed mark starts with, if this folder can open it."""
        return list(self._keys)

    def seal(self, mark: str) -> str:
        """Only inside a write, where processes take turns, since the first use makes the key."""
        if mark and not self._keys:
            self._add([os.urandom(_KEY_BYTES)])
        return mark and self.spellings(mark)[0]

    def spellings(self, mark: str) -> list[str]:
        """Each way in which this folder may have sealed it."""
        plain = bytes.fromhex(mark)
        return [f"{name}:{c.encrypt(plain, None).hex()}" for name, c in self._ciphers.items()]

    def open(self, sealed: str) -> str:
        """Empty if it is under another folder's key."""
        name, _, secret = sealed.partition(":")
        cipher = self._ciphers.get(name)
        return cipher.decrypt(bytes.fromhex(secret), None).hex() if cipher else ""

    def learn(self, other: "Keys") -> None:
        if new := [key for name, key in other._keys.items() if name not in self._keys]:
            self._add(new)

    def _add(self, keys: list[bytes]) -> None:
        self._keys |= {_name(key): key for key in keys}
        self._ciphers = {name: AESSIV(key) for name, key in self._keys.items()}
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        lines = "".join(f"{key.hex()}\n" for key in self._keys.values())
        write_atomically(self._path, lines.encode(), 0o600)


def _name(key: bytes) -> str:
    return hashlib.sha256(key).hexdigest()[:8]
