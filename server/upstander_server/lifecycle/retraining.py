"""A new run in a used folder, which starts from the model in use."""

import logging
import math
import secrets
from dataclasses import dataclass
from pathlib import Path

from flwr.app import RecordDict

from upstander_common.disk import write_atomically
from upstander_common.errors import UpstanderError
from upstander_common.formats import versions
from upstander_common.formats.folders import ABANDONED, PLAN, ROUNDS
from upstander_common.formats.model_folder import load_model
from upstander_common.plan import EarlierRun, ResolvedPlan
from upstander_common.plan.events import noise_level
from upstander_common.plan.layout import Layout, Vector
from upstander_common.wire import messages
from upstander_server.lifecycle.checkpoint import LATEST, PREVIOUS, Checkpoint
from upstander_server.rounds import papers

log = logging.getLogger("upstander.server")

PROGRESS = "progress.json"
"""Beside a model: its run's last checkpoint without the weights, for its report."""
_NEXT_PLAN = "plan.next.toml"
# In `noise_level`'s terms.
_LEVEL = 5e-3


@dataclass(frozen=True)
class Start:
    """How a new run differs from one that trains the model in use on every message."""

    from_scratch: bool = False
    only_new: bool = False
    min_new: int | None = None
    """Unset, it follows from the plan's noise."""


def begin_new_run(
    folder: Path, last: ResolvedPlan, wanted: ResolvedPlan | None, start: Start | None = None
) -> None:
    """An unfinished run with the same settings is resumed instead, so a timer can call this."""
    wanted, start, checkpoint = wanted or last, start or Start(), Checkpoint.read(folder)
    same = wanted.model_dump(exclude={"resolved"}) == last.model_dump(exclude={"resolved"})
    begun = checkpoint is not None or (folder / ROUNDS).exists()
    parent = None if start.from_scratch else versions.in_use(folder)
    min_new = (start.min_new or rows_worth_a_run(wanted)) if start.only_new and parent else 0
    if checkpoint:
        progress = checkpoint.progress
        failed = progress.stage == "trained" and not progress.applied
        resumable = progress.stage != "complete" and not failed
    elif last.resolved.min_new:  # It only stands ready for the timer, and any order replaces it.
        asked = min_new, parent and parent.id
        resumable = not begun and asked == (last.resolved.min_new, last.resolved.parent)
    else:
        resumable = not begun
    if same and resumable and not (start.from_scratch and last.resolved.parent):
        return
    earlier = [*last.resolved.earlier, *[_cost(last)] * begun] if not start.from_scratch else []
    if parent:
        _check_fit(inherited := load_model(parent.folder)[0], wanted)
        earlier = [*inherited.resolved.earlier, _cost(inherited), *earlier]
    runs = tuple({run.run: run for run in earlier}.values())
    _swap_in(folder, _successor(wanted, parent.id if parent else None, runs, min_new))
    origin = f", from model {parent.id}" if parent else ", from scratch" * start.from_scratch
    log.info("A new run begins%s.", origin)


def follow_a_count(folder: Path, plan: ResolvedPlan) -> None:
    """A site answers a run's count once, so a run that is postponed gives way to another.

    The count trained nothing, so its cost is added to the last run's, and is no run of its own.
    """
    resolved = plan.resolved
    counted = dict(resolved.spending.get(plan.phases[0], ())).get(0, resolved.epsilon)
    last = resolved.earlier[-1]
    epsilon = None if counted is None or last.epsilon is None else last.epsilon + counted
    cost = {"epsilon": epsilon, "delta": min(last.delta + plan.privacy.delta, 1)}
    earlier = (*resolved.earlier[:-1], last.model_copy(update=cost))
    _swap_in(folder, _successor(plan, resolved.parent, earlier, resolved.min_new))


def rows_worth_a_run(plan: ResolvedPlan) -> int:
    """How many messages, over all sites, bring the noise down to a level that can be learnt at."""
    share = plan.sites_per_round / plan.federation.clients
    return max(math.ceil(noise_level(plan, plan.resolved.noise, plan.phases[0], share) / _LEVEL), 1)


def _cost(plan: ResolvedPlan) -> EarlierRun:
    resolved = plan.resolved
    return EarlierRun(run=resolved.run, epsilon=resolved.epsilon, delta=plan.privacy.delta)


def _swap_in(folder: Path, plan: ResolvedPlan) -> None:
    plan.write(folder / _NEXT_PLAN)
    complete_swap(folder)


def complete_swap(folder: Path) -> None:
    """Swap in the next plan, if there is one. A swap that was cut short is completed."""
    if not (folder / _NEXT_PLAN).exists():
        return
    run = ResolvedPlan.read(folder / PLAN).resolved.run
    finished = versions.version_of(folder, run)
    archive = finished.folder if finished else folder / ABANDONED / run
    if finished and (checkpoint := Checkpoint.read(folder)):
        write_atomically(archive / PROGRESS, checkpoint.progress.model_dump_json().encode())
    for path in filter(Path.exists, (folder / name for name in (ROUNDS, LATEST, PREVIOUS))):
        if finished and path.name != ROUNDS:
            path.unlink()
        else:
            archive.mkdir(parents=True, exist_ok=True)
            path.replace(archive / path.name)
    (folder / _NEXT_PLAN).replace(folder / PLAN)


def inherited_weights(folder: Path, plan: ResolvedPlan) -> Vector | None:
    """The parent model as training left it, before it was calibrated."""
    if plan.resolved.parent is None:
        return None
    parent = versions.version_of(folder, plan.resolved.parent)
    if parent is None or parent.deleted:
        raise UpstanderError(
            f"{folder} no longer has model {plan.resolved.parent}, which this run was to start "
            "from. Give --new-run --from-scratch."
        )
    weights, layout = load_model(parent.folder)[1], Layout(plan.resolved.tensors)
    weights[: layout.trained("heads")] *= parent.record.temperature
    papers.before_the_next_run(plan, weights)
    return weights


def parent_request(folder: Path, plan: ResolvedPlan) -> RecordDict | None:
    """The model that this run starts from, as it is sent to a newcomer."""
    parent = versions.version_of(folder, plan.resolved.parent or "")
    if parent is None or parent.deleted:
        return None
    earlier, weights = load_model(parent.folder)
    return messages.request(earlier, vector=messages.vector_record(weights))


def _check_fit(old: ResolvedPlan, new: ResolvedPlan) -> None:
    free = {"threshold", "harmless", "harm_weight", "meanings"}
    before, after = (dict(p.model) | {"seed": p.seed} for p in (old, new))
    if changed := [key for key in before if key not in free and before[key] != after[key]]:
        key = changed[0] if changed[0] == "seed" else f"model.{changed[0]}"
        raise UpstanderError(
            f"a new run starts from the last model, so {key} cannot change. "
            "Give --from-scratch as well."
        )
    if old.resolved.tensors != new.resolved.tensors:
        raise UpstanderError(
            "this plan's weights have other shapes than the last model's. "
            "Keep training.public_examples and privacy.mode as they were, or give --from-scratch."
        )
    if old.rounds("adapters") and not new.rounds("adapters"):
        raise UpstanderError(
            "the last model has adapters, so a new run needs at least one round of them. "
            "Raise federation.rounds or training.adapters.share_of_rounds."
        )


def _successor(
    plan: ResolvedPlan, parent: str | None, earlier: tuple[EarlierRun, ...], min_new: int
) -> ResolvedPlan:
    """Scoring the parent is one more Gaussian release. This much more noise leaves ε as it was."""
    resolved, releases = plan.resolved, plan.evaluation.releases
    growth = (releases + (parent is not None)) / (releases + (resolved.parent is not None))
    noise = {"evaluation": resolved.noise.evaluation * math.sqrt(growth)}
    changes = {
        "run": secrets.token_hex(8),
        "parent": parent,
        "earlier": earlier,
        "min_new": min_new,
    }
    successor = resolved.model_copy(
        update=changes | {"noise": resolved.noise.model_copy(update=noise)}
    )
    return plan.model_copy(update={"resolved": successor})
