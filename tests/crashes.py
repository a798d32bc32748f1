"""What a kill at each write would leave, from one run of a command in this process.

A killed process leaves its files just as they were, so a copy of the folder that is taken before
each write stands for a kill at that moment. Python announces every opening, renaming and removal
to an audit hook, and each SQLite statement to a trace.
"""

import os
import shutil
import sqlite3
import sys
import threading
from contextlib import contextmanager
from functools import cache
from unittest import mock

_WRITES = {"os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.link", "os.truncate", "os.chmod"}
_watching = threading.local()


def contents(folder):
    """Each file's bytes and each folder, by its path within `folder`, but for locks."""
    found = (path for path in folder.rglob("*") if path.suffix != ".lock")
    return {p.relative_to(folder).as_posix(): p.is_file() and p.read_bytes() for p in found}


def _moment():
    if watcher := getattr(_watching, "watcher", None):
        _watching.watcher = None
        try:
            watcher()
        finally:
            _watching.watcher = watcher


def _audit(event, arguments):
    if (
        event in _WRITES
        or event == "ctypes.dlopen"
        or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))
    ):
        _moment()


@cache
def _install():
    sys.addaudithook(_audit)


@contextmanager
def kills(folder, out):
    """Yields a list, which fills with a copy of `folder` in each state that the block takes it
    through, the first and the last among them.
    """
    copies, seen, connect, fsync = [], [], sqlite3.dbapi2.connect, os.fsync

    def watcher():
        if (now := contents(folder)) not in seen[-1:]:
            seen[:] = [now]
            copies.append(shutil.copytree(folder, out / f"{len(copies):03}", symlinks=True))

    def traced(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_trace_callback(lambda sql: sql[:6] in ("COMMIT", "VACUUM") and _moment())
        return connection

    _install()
    _watching.watcher = watcher
    try:
        with (
            mock.patch("sqlite3.connect", traced),
            mock.patch("sqlite3.dbapi2.connect", traced),
            mock.patch("os.fsync", lambda descriptor: _moment() or fsync(descriptor)),
        ):
            _moment()
            yield copies
            _moment()
    finally:
        _watching.watcher = None
