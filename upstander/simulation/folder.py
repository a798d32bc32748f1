"""A simulation's output folder, which can be cut short at any moment and taken up again.

Guarantee: once a party may have run, no ledger, shard or plan in it is written afresh. So a resumed
run is the same run to every ledger, which goes on counting where it stopped.
"""

import hashlib
import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from upstander.simulation.corpus import Corpus
from upstander_common.errors import UpstanderError
from upstander_common.formats.files import is_unused
from upstander_common.formats.folders import PLAN, SERVER, SITE, ServerSettings, SiteSettings
from upstander_common.formats.stored import Format, Stored
from upstander_common.formats.versions import find, version_of
from upstander_common.plan import Plan, ResolvedPlan
from upstander_server.lifecycle.checkpoint import Checkpoint
from upstander_server.monitoring.history import LOCK, SIMULATION
from upstander_server.transport.sites import node_of

_STAGING, _LOCK = ".preparing", "simulation.lock"


class Origin(Stored):
    """`simulation.json`: what a run was begun with."""

    FORMAT = Format.SIMULATION
    settings: dict[str, Any]
    data: str
    """A digest of the messages and their labels."""

    @classmethod
    def of(cls, corpus: Corpus, draft: Plan, **options: object) -> Self:
        from upstander.provision.resolve import with_sources  # It brings torch.

        digest = hashlib.sha256()
        parts = [cleaned.examples for cleaned in corpus.training]
        for part in (*parts, corpus.examples(corpus.val), corpus.examples(corpus.test)):
            digest.update(f"{len(part)} rows".encode())
            for example in part:
                digest.update(json.dumps([example.row.text, sorted(example.labels)]).encode())
        settings = _flat(with_sources(draft).model_dump(mode="json"))
        settings |= {f"--{name}": value for name, value in options.items()}
        return cls(settings=settings, data=digest.hexdigest())

    def difference(self, now: "Origin") -> str | None:
        if self.data != now.data:
            return "other messages or labels"
        for key in sorted(self.settings.keys() | now.settings.keys()):
            then, given = (json.dumps(origin.settings.get(key)) for origin in (self, now))
            if then != given:
                return f"{key} = {then:.200}, and not {given:.200}"
        return None


def _flat(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        nested = isinstance(value, dict)
        flat |= _flat(value, f"{prefix}{key}.") if nested else {prefix + key: value}
    return flat


@contextmanager
def holding(out: Path) -> Iterator[None]:
    """A folder that this made, and that nothing was written to, goes again."""
    new = not out.exists()
    out.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(out / _LOCK, timeout=0).acquire()
    except Timeout:
        raise UpstanderError(f"another simulation is using {out}. Stop it first.") from None
    try:
        with lock:
            yield
    finally:
        (out / _LOCK).unlink(missing_ok=True)
        if new and is_unused(out):
            out.rmdir()


def is_ours(out: Path) -> bool:
    return any((out / name).exists() for name in (SIMULATION, _STAGING))


def begun(out: Path) -> Origin | None:
    """What the folder's run was begun with, or None if the folder is free for one."""
    if (out / _STAGING / SIMULATION).exists():
        _move_in(out)
    if (out / SIMULATION).exists():
        return Origin.read(out / SIMULATION)
    # Docker makes the folders that it is to mount.
    if not all(path.name in (_STAGING, _LOCK) or is_unused(path) for path in out.iterdir()):
        raise UpstanderError(
            f"the output folder is in use, and has no {SIMULATION}, so it holds no run that can be "
            "resumed. Give a new or empty folder."
        )
    return None


@contextmanager
def staging(out: Path, origin: Origin) -> Iterator[Path]:
    """Yields where to write the parties' folders. None is in its place until all are whole."""
    shutil.rmtree(staged := out / _STAGING, ignore_errors=True)
    yield staged
    origin.write(staged / SIMULATION)
    _move_in(out)


def _move_in(out: Path) -> None:
    for path in sorted((out / _STAGING).iterdir(), key=lambda path: path.name == SIMULATION):
        if (out / path.name).is_dir():
            (out / path.name).rmdir()
        path.rename(out / path.name)
    (out / _STAGING).rmdir()


def sites(out: Path) -> tuple[str, ...]:
    return ServerSettings.of(out / "server").sites


def model_of(out: Path) -> Path:
    """The run's model, even if the server rejected it: an experiment's failures are results too."""
    return find(out / "server", ResolvedPlan.read(out / "server" / PLAN).resolved.run).folder


def change_port(out: Path, port: int) -> None:
    """The last one may be taken by now."""
    server = out / "server"
    ServerSettings.of(server).model_copy(update={"port": port}).write(server / SERVER)
    for name in sites(out):
        SiteSettings.of(out / name).model_copy(update={"port": port}).write(out / name / SITE)


def note_deliveries(out: Path) -> set[str]:
    """The sites that have the run's model. They will not connect again, so a server that was
    stopped before it had saved their receipts is told of them here, unless it is running.
    """
    server = out / "server"
    run = ResolvedPlan.read(server / PLAN).resolved.run
    served = {name for name in sites(out) if version_of(out / name, run)}
    with suppress(Timeout), FileLock(server / LOCK, timeout=0):
        checkpoint, nodes = Checkpoint.read(server), set(map(node_of, served))
        if checkpoint and nodes - checkpoint.progress.served:
            checkpoint.progress.served |= nodes
            checkpoint.save(server)
    return served
