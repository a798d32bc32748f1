"""The sites whose data is in a model through the earlier runs that it builds on."""

from collections import Counter
from pathlib import Path

from upstander_common.formats import versions
from upstander_common.formats.folders import PLAN, ROUNDS
from upstander_common.plan import ResolvedPlan
from upstander_server.rounds.notes import Ancestor, Notes
from upstander_server.rounds.record import read_rounds, used_in


def ancestors(folder: Path, plan: ResolvedPlan) -> tuple[Ancestor, ...]:
    """Oldest first. Each run's notes carry its own, so the list outlives the deleting of models."""
    found: list[Ancestor] = []
    run = plan.resolved.parent
    while run and all(run != later.run for later in found):
        version = versions.version_of(folder, run)
        if version is None or not (version.folder / ROUNDS).is_file():
            return (Ancestor(run=run), *found)
        notes, lines = Notes.of(version.folder, run), read_rounds(version.folder / ROUNDS)
        updates = Counter(name for line in lines for name in sorted(used_in(line)))
        public = tuple(name for name, site in notes.sites.items() if site.step == "validates")
        found.insert(0, Ancestor(run=run, updates=updates, public=public))
        if notes.ancestors is not None:
            return (*notes.ancestors, *found)
        run = ResolvedPlan.read(version.folder / PLAN).resolved.parent
    return tuple(found)
