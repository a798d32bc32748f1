"""Moderators, who sign in with a password, and platforms, which hold a key."""

import hashlib
import re
import secrets
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

from argon2 import PasswordHasher
from argon2.exceptions import VerificationError
from sqlalchemy import Connection, delete, insert, select, update

from upstander_common.errors import UpstanderError
from upstander_moderation import limits
from upstander_moderation.store.database import Database
from upstander_moderation.store.tables import accounts, guesses, sessions

Kind = Literal["moderator", "key"]

_NAME = re.compile(r"\w[\w.@'-]*(?: [\w.@'-]+)*")
_LONGEST_NAME = 64
_HASHER = PasswordHasher()
# Each hash takes 64 MB.
_HASHING = threading.Semaphore(2)


@dataclass(frozen=True)
class Caller:
    """No account's name has brackets, which mark those who need none."""

    name: str
    kind: Kind
    lead: bool = False
    space: str = ""

    @property
    def source(self) -> str:
        return self.name if self.kind == "key" else ""


TOKEN_HOLDER = Caller("(token)", "moderator", lead=True)
LOCAL_USER = Caller("(local)", "moderator", lead=True)


class TooManyGuessesError(UpstanderError):
    pass


class Accounts:
    """Guarantee: no password, key or session is stored, only its hash."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def all(self) -> list[tuple[Caller, float]]:
        """Each account, and when it was made."""
        with self._database.read() as connection:
            rows = connection.execute(select(accounts).order_by(accounts.c.name))
            return [(_caller(row), row.created) for row in rows]

    def exist(self) -> bool:
        return self._database.exists and bool(self.all())

    def add_moderator(self, name: str, password: str, lead: bool = False) -> None:
        self._add(name, "moderator", _hashed(password), lead=lead, space="")

    def add_key(self, name: str, shares_with: str | None = None) -> str:
        """Its authors, targets and threads are its own, unless it shares another key's."""
        key = f"upk_{secrets.token_urlsafe()}"
        space = self.space_of(shares_with) if shares_with else _folded(name)
        self._add(name, "key", _digest(key), lead=False, space=space)
        return key

    def space_of(self, key: str) -> str:
        for caller, _ in self.all():
            if caller.source == _folded(key):
                return caller.space
        raise UpstanderError(f"there is no key {_folded(key)}.")

    def set_lead(self, name: str, lead: bool) -> None:
        with self._database.write(create=False) as connection:
            _change_moderator(connection, _folded(name), lead=lead)

    def set_password(self, name: str, password: str) -> None:
        """It also signs them out everywhere, and forgives wrong guesses."""
        name, secret = _folded(name), _hashed(password)
        with self._database.write(create=False) as connection:
            _change_moderator(connection, name, hash=secret)
            connection.execute(delete(sessions).where(sessions.c.name == name))
            connection.execute(delete(guesses).where(guesses.c.name == _digest(name)))

    def remove(self, name: str, even_the_last: bool = False) -> None:
        name = _folded(name)
        with self._database.write(create=False) as connection:
            if not connection.execute(delete(accounts).where(accounts.c.name == name)).rowcount:
                raise UpstanderError(f"there is no account {name}.")
            if not (even_the_last or connection.execute(select(accounts)).first()):
                raise UpstanderError(
                    f"{name} is the last account. With none and no token, whoever can reach the "
                    "service on loopback can read the queue. Add another first, or give --last."
                )

    def sign_in(self, name: str, password: str, address: str) -> str | None:
        """A session's token, or None. A guess counts before it is tried, so haste is no help."""
        name, token = _folded(name), secrets.token_urlsafe()
        theirs = select(accounts.c.hash).where(
            accounts.c.name == name, accounts.c.kind == "moderator"
        )
        # People type their password in the name's box.
        guess = {"name": _digest(name), "address": address}
        with self._database.write(create=False) as connection:
            _count_guess(connection, **guess)
            secret = connection.scalar(theirs)
        if not _verified(secret, password):
            return None
        with self._database.write() as connection:
            if connection.scalar(theirs) != secret:
                return None
            now = time.time()
            connection.execute(delete(guesses).filter_by(**guess))
            connection.execute(delete(sessions).where(sessions.c.until < now))
            session = {"digest": _digest(token), "name": name}
            connection.execute(insert(sessions), session | {"until": now + limits.SESSION_SECONDS})
        return token

    def sign_out(self, token: str) -> None:
        with self._database.write(create=False) as connection:
            connection.execute(delete(sessions).where(sessions.c.digest == _digest(token)))

    def holder(self, credential: str) -> Caller | None:
        """Whose session or key this is."""
        digest = _digest(credential)
        signed_in = select(sessions.c.name).where(
            sessions.c.digest == digest, sessions.c.until > time.time()
        )
        query = select(accounts).where(accounts.c.name.in_(signed_in) | (accounts.c.hash == digest))
        with self._database.read() as connection:
            row = connection.execute(query).first()
        return _caller(row) if row else None

    def _add(self, name: str, kind: Kind, secret: str, **more: object) -> None:
        name = _folded(name)
        if len(name) > _LONGEST_NAME or not _NAME.fullmatch(name):
            raise UpstanderError(
                f"a name has up to {_LONGEST_NAME} letters, digits, spaces and the signs . _ - @ '"
            )
        with self._database.write() as connection:
            if connection.execute(select(accounts).where(accounts.c.name == name)).first():
                raise UpstanderError(f"there is an account {name} already.")
            row = {"name": name, "kind": kind, "hash": secret, "created": time.time()}
            connection.execute(insert(accounts), row | more)


def _caller(row: Any) -> Caller:
    return Caller(row.name, row.kind, row.lead, row.space)


def _change_moderator(connection: Connection, name: str, **change: object) -> None:
    theirs = update(accounts).where(accounts.c.name == name, accounts.c.kind == "moderator")
    if not connection.execute(theirs.values(change)).rowcount:
        raise UpstanderError(f"there is no moderator {name}.")


def _count_guess(connection: Connection, name: str, address: str) -> None:
    """The tight limit is for the pair, so that a stranger cannot cheaply lock a moderator out."""
    now = time.time()
    connection.execute(delete(guesses).where(guesses.c.time < now - limits.GUESS_SECONDS))
    related = select(guesses).where((guesses.c.name == name) | (guesses.c.address == address))
    earlier = [(row.name == name, row.address == address) for row in connection.execute(related)]
    widest = max(map(sum, zip(*earlier, strict=True)), default=0)
    if earlier.count((True, True)) >= limits.GUESSES or widest >= limits.GUESSES_IN_ALL:
        minutes = limits.GUESS_SECONDS // 60
        raise TooManyGuessesError(f"too many wrong passwords. Try again in {minutes} minutes.")
    connection.execute(insert(guesses), {"name": name, "address": address, "time": now})


def _hashed(password: str) -> str:
    if not limits.SHORTEST_PASSWORD <= len(password) <= limits.LONGEST_PASSWORD:
        raise UpstanderError(
            f"a password has {limits.SHORTEST_PASSWORD} to {limits.LONGEST_PASSWORD:,} characters."
        )
    return _HASHER.hash(password)


def _verified(secret: str | None, password: str) -> bool:
    """An unknown name takes as long as a known one."""
    with _HASHING, suppress(VerificationError):
        return _HASHER.verify(secret or _nobodys(), password)
    return False


@cache
def _nobodys() -> str:
    return _HASHER.hash(secrets.token_urlsafe())


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


def _folded(name: str) -> str:
    return " ".join(name.casefold().split())
