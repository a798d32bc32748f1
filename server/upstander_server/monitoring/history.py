"""What the files in a server's folder say of its run."""

import json
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock, Timeout

from upstander_common.errors import Reason, UpstanderError
from upstander_common.formats import versions
from upstander_common.formats.folders import PLAN, ROUNDS, SERVER, ServerSettings
from upstander_common.formats.stored import Format
from upstander_common.plan import ResolvedPlan
from upstander_common.plan.dropouts import planned_dropout
from upstander_common.wire.messages import stages_of
from upstander_server.aggregation.screening import Finding
from upstander_server.aggregation.sizes import believed, largest_believed
from upstander_server.lifecycle.checkpoint import Checkpoint, Progress
from upstander_server.lifecycle.retraining import PROGRESS
from upstander_server.monitoring.lineage import ancestors
from upstander_server.monitoring.spending import on_joining, spent
from upstander_server.rounds.notes import Ancestor, Notes, SiteNote
from upstander_server.rounds.record import Accuracy, Line, read_rounds, used_in
from upstander_server.transport.sites import node_of

SUMMARY = "summary.json"
LOCK = "server.lock"
SIMULATION = "simulation.json"


@dataclass
class SiteHistory:
    name: str
    enrolled: bool
    note: SiteNote
    role: Literal["trains", "validates", "watches"] | None = None
    served: bool = False
    epsilon: float | None = None
    rows: float | None = None
    """Noised, unless privacy is off or a simulation has counted them."""
    selected: int = 0
    used: int = 0
    drops: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    """The rounds that it was dropped from, by reason."""
    simulated: list[int] = field(default_factory=list)
    """The rounds that a simulation made it miss."""
    shortened: list[int] = field(default_factory=list)
    excluded: Finding | None = None
    excluded_in: int | None = None
    believed: float | None = None
    """What it counts for, if the number of rows that it claims is out of all proportion."""
    connected: bool = False

    @property
    def away(self) -> bool:
        """The run learns of a site's return only between rounds, and the listener at once."""
        absent = self.note.absences and self.note.absences[-1].returned is None
        return bool(self.enrolled and self.role and absent and not self.connected)


@dataclass(frozen=True)
class History:
    folder: Path
    progress: Progress
    rounds: list[Line]
    notes: Notes
    sites: list[SiteHistory]
    running: bool
    summary: dict[str, Any] | None = None
    """A simulation's, which has seen the sites' ledgers and shards."""
    connected: Mapping[str, datetime] | None = None
    """On the status page, the sites that are connected and when their certificates end."""

    @classmethod
    def read(
        cls,
        folder: Path,
        notes: Notes | None = None,
        connected: Mapping[str, datetime] | None = None,
    ) -> "History":
        """`folder` is the server's, or one that holds it, as `simulate` and `init` write.
        The server itself gives its `notes`, which are fresher than the file.
        """
        simulated = notes is None and (folder / SUMMARY).is_file()
        summary = Format.SUMMARY.read(folder / SUMMARY) if simulated else None
        if (folder / "server" / SERVER).is_file():
            folder = folder / "server"
        enrolled, checkpoint = ServerSettings.of(folder).sites, Checkpoint.read(folder)
        progress = (
            checkpoint.progress if checkpoint else Progress(plan=ResolvedPlan.read(folder / PLAN))
        )
        run, alive = progress.plan.resolved.run, notes is not None or _locked(folder)
        notes, rounds = notes or Notes.of(folder, run), read_rounds(folder / ROUNDS)
        if notes.run != run:  # That run was postponed, and this one stands ready in its place.
            notes = Notes(run=run, exit=notes.exit, count=notes.count)
        summary = summary if summary and summary.get("run") == run else None
        sites = _sites(enrolled, progress, rounds, notes)
        for name in sites.keys() & (connected or {}).keys():
            sites[name].connected = True
        if summary or (folder.parent / SIMULATION).exists():
            _mark_simulated(progress.plan, sites, rounds)
        for name, exact in summary["sites"].items() if summary else ():
            if site := sites.get(name):
                site.epsilon, site.rows = exact["epsilon"], exact["rows"]
        ordered = [sites[name] for name in sorted(sites)]
        running = alive and notes.exit is None
        return cls(folder, progress, rounds, notes, ordered, running, summary, connected)

    @cached_property
    def postponed(self) -> bool:
        begun = self.running or self.rounds or self.notes.started
        return bool(self.plan.resolved.min_new and not begun)

    @cached_property
    def last_run(self) -> "History | None":
        """That of the model in use, while the next run is postponed."""
        version = versions.version_of(self.folder, self.plan.resolved.parent or "")
        if not (self.postponed and version and (stored := read_json(version.folder / PROGRESS))):
            return None
        progress, rounds = Progress.model_validate(stored), read_rounds(version.folder / ROUNDS)
        notes = Notes.of(version.folder, version.id)
        sites = _sites(ServerSettings.of(self.folder).sites, progress, rounds, notes)
        ordered = [sites[name] for name in sorted(sites)]
        return History(self.folder, progress, rounds, notes, ordered, False)

    @property
    def trainers(self) -> list[SiteHistory]:
        """Those whose rows are known, and count."""
        sites = (site for site in self.sites if site.role == "trains" and site.rows is not None)
        return [site for site in sites if not (site.excluded or site.believed)]

    def measured_in(self, found: Accuracy) -> int:
        scored = (line for line in reversed(self.rounds) if line["accuracy"])
        rounds = (line["round"] for line in scored if line["accuracy"]["source"] == found.source)
        return found.round or next(rounds, self.progress.round)

    @property
    def plan(self) -> ResolvedPlan:
        return self.progress.plan

    @property
    def model(self) -> str:
        """The id of the model that this run makes."""
        return self.plan.resolved.run

    @cached_property
    def awaited(self) -> frozenset[str]:
        return frozenset(self.notes.wait.sites if self.running and self.notes.wait else ())

    @cached_property
    def scored(self) -> list[Line]:
        """The rounds with an accuracy, all from one source."""
        lines = [line for line in self.rounds if line["accuracy"]]
        return [x for x in lines if x["accuracy"]["source"] == lines[-1]["accuracy"]["source"]]

    @property
    def accuracy(self) -> dict[str, Any] | None:
        """The latest, with the `round` that it was measured in."""
        return next((x["accuracy"] | {"round": x["round"]} for x in self.scored[-1:]), None)

    @property
    def period(self) -> tuple[datetime, datetime | None] | None:
        """When the run began, and when its latest round ended."""
        if not self.rounds:
            return (self.notes.started, None) if self.notes.started else None
        first, last = (datetime.fromisoformat(self.rounds[end]["time"]) for end in (0, -1))
        first -= timedelta(seconds=self.rounds[0]["seconds"])
        return min(first, self.notes.started or first), last

    @cached_property
    def ancestors(self) -> tuple[Ancestor, ...]:
        known = self.notes.ancestors
        return ancestors(self.folder, self.plan) if known is None else known


def read_json(path: Path) -> dict[str, Any] | None:
    try:
        return dict(json.loads(path.read_bytes())) if path.is_file() else None
    except (ValueError, TypeError):
        raise UpstanderError(f"{path} is damaged. Restore it, or move it away.") from None


def _sites(
    enrolled: tuple[str, ...], progress: Progress, rounds: list[Line], notes: Notes
) -> dict[str, SiteHistory]:
    joined, epsilons, current = progress.joined, spent(progress), set(enrolled)
    names = {*current, *notes.sites, *(joined.names[node] for node in joined.everyone)}
    names.update(name for line in rounds for name in line["selected"])
    sites = {n: SiteHistory(n, n in current, notes.sites.get(n, SiteNote())) for n in names}
    weights = believed(progress.plan, joined.weights)
    most = largest_believed(progress.plan, joined.weights)
    for name, site in sites.items():
        node, step = node_of(name), site.note.step
        site.served = node in progress.served
        # A site that has joined since the last checkpoint is in the notes alone.
        if node in joined.weights or step == "trains":
            site.role, site.rows = "trains", joined.weights.get(node)
            site.epsilon = epsilons.get(node, on_joining(progress.plan))
            site.excluded = joined.excluded.get(node)
            site.believed = weights[node] if (site.rows or 0) > most else None
        elif node in joined.public or step == "validates":
            site.role = "validates"
        elif node in joined.watching or step == "watches":
            site.role = "watches"
    for line in rounds:
        for name in line["selected"]:
            sites[name].selected += 1
        for name in used_in(line):
            sites[name].used += 1
        for name, reason in line["reasons"].items():
            sites[name].drops[reason].append(line["round"])
        for name in line.get("shortened", ()):
            sites[name].shortened.append(line["round"])
        for name in line.get("excluded", ()):
            sites[name].excluded_in = line["round"]
    return sites


def _mark_simulated(plan: ResolvedPlan, sites: dict[str, SiteHistory], rounds: list[Line]) -> None:
    attempts, stages = {line["round"]: line["attempts"] for line in rounds}, len(stages_of(plan))
    for site in sites.values():
        for number in site.drops.pop(Reason.UNAVAILABLE.words, ()):
            draws = partial(planned_dropout, plan, site.name, number)
            planned = any(draws(attempt, stages) is not None for attempt in range(attempts[number]))
            (site.simulated if planned else site.drops[Reason.UNAVAILABLE.words]).append(number)


def _locked(folder: Path) -> bool:
    """Whether a server is at work in the folder. One that cannot be written to is a copy."""
    try:
        if (folder / LOCK).exists():
            FileLock(folder / LOCK, timeout=0).acquire().lock.release()
    except Timeout:
        return True
    except OSError:
        return False
    return False
