"""From a stored model to its graph: what `recipes/` does for torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from upstander_common.plan import Plan
from upstander_common.plan.layout import Layout
from upstander_detector.model import constants, starters
from upstander_detector.model.checkpoint import Checkpoint, NeedsTorchError, Weights
from upstander_detector.model.family import NARROWEST_ROUNDED
from upstander_detector.model.hub import locate
from upstander_detector.model.kinds import kind_of
from upstander_detector.model.lora import b_bound, frozen_a
from upstander_detector.model.stored import Learnt, Stored
from upstander_detector.onnx import heads
from upstander_detector.onnx.graph import Graph, Value, joined
from upstander_detector.onnx.member import FusedMember
from upstander_detector.onnx.runtime import largest_weight
from upstander_detector.torch.precision import may_round

# A protocol buffer holds 2 GiB, which is this many weights in float32 with room to spare.
_MOST_WEIGHTS = 400_000_000

Shapes = dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class Assembled:
    """The graph gives one row of logits: by label and then, with a starter, by attribute."""

    graph: bytes
    members: list[FusedMember]
    starter: starters.Starter | None


def assemble(stored: Stored) -> Assembled:
    if isinstance(stored.weights, Learnt):
        return _learnt(stored, stored.weights)
    graph, starter = Graph(), stored.weights
    member = FusedMember("starter", _checkpoint(starter, starters.MAX_TOKENS), [-1])
    evidence = _evidence(starter, member.pooled(graph, _largest(member), {}, own=False))
    harm, attributes = evidence.split([1, len(starters.ATTRIBUTES)])
    logits = joined([harm, graph.constant([[0.0]]), attributes])
    return Assembled(graph.finished(logits, 1, None), [member], starter)


def _learnt(stored: Stored, learnt: Learnt) -> Assembled:
    plan, model, graph = learnt.plan, learnt.plan.model, Graph()
    if (kind := kind_of(plan)) == "papers":
        raise NeedsTorchError("it was trained by one of the papers' recipes")
    members, starter, leader = _members(plan)
    learnt.check_fits(shapes := _shapes(plan, members, leader))
    tensors = Layout(shapes).split(learnt.vector)
    pooled, inputs, opinions = [], [], []
    for member in members:
        own = _named(tensors, member.name)
        # A model with no starter may be an earlier release's, whose scores must not move.
        largest = _largest(member) if starter else None
        pooled.append(
            member.pooled(graph, largest, _adapters(plan, member, tensors), member is leader)
        )
        centred, length = pooled[-1] - own["centre"], len(members) ** 0.5
        inputs.append(heads.head_inputs(member, centred, own.get("whitening"), length))
        opinions.append(
            inputs[-1] @ own["head"].clip(-constants.HEAD_BOUND, constants.HEAD_BOUND).T
        )
    logits = reduce(Value.__add__, opinions) / float(len(members))
    attributes: list[Value] = []
    lasts = [states.columns(range(-m.width, 0)) for m, states in zip(members, pooled, strict=True)]
    if starter and leader:
        evidence = _evidence(starter, lasts[members.index(leader)])
        logits, *attributes = heads.corrected(model, logits, evidence)
    elif kind == "judge":
        judge = _named(tensors, "judge")
        blocks = (joined(lasts) - judge["centre"]).split([member.width for member in members])
        logits = heads.judged(model.labels, logits, blocks, judge)
    if learnt.correction is not None:
        prior = heads.relabelled(model, logits, stored.labels, stored.harmless)
        logits = heads.personalised(inputs, prior, learnt.correction)
    return Assembled(graph.finished(joined([logits, *attributes]), 1, None), members, starter)


def _members(plan: Plan) -> tuple[list[FusedMember], starters.Starter | None, FusedMember | None]:
    """All of them, then the starter whose verdict the heads correct, and its member."""
    model, members, starter, leader = plan.model, [], None, None
    for name, source in zip(model.short_names, model.members, strict=True):
        pinned, leads = model.revisions.get(source), source == starters.among(model.members)
        if starters.is_starter(source):
            checkpoint = _checkpoint(found := starters.find(source, pinned), model.max_tokens)
        else:
            checkpoint = Checkpoint(locate(source, pinned)[0], model.max_tokens)
        members.append(FusedMember(name, checkpoint, (*model.layers, *[-1] * leads)))
        if leads:
            starter, leader = found, members[-1]
    if sum(member.checkpoint.size for member in members) > _MOST_WEIGHTS:
        raise NeedsTorchError(f"its members have more than {_MOST_WEIGHTS:,} weights")
    return members, starter, leader


def _shapes(plan: Plan, members: Sequence[FusedMember], leader: FusedMember | None) -> Shapes:
    model, judges = plan.model, kind_of(plan) == "judge"
    outputs = len(model.labels) + (len(model.taught) if leader else int(judges))
    shapes: Shapes = {}
    for member in members:
        name, width, blocks = member.name, member.width, len(member.lengths)
        shapes[f"{name}.head"] = outputs, blocks * width + 1
        shapes[f"{name}.centre"] = ((blocks + (member is leader)) * width,)
        if member is leader:
            shapes[f"{name}.whitening"] = blocks, constants.WHITENED_DIRECTIONS, width
        for path in member.adaptable(model.adapted_layers * (model.tuning == "adapters")):
            shapes[f"{name}.adapter.{path}"] = width, model.rank
    if judges:
        width, units = sum(member.width for member in members), constants.JUDGE_UNITS
        shapes |= {"judge.centre": (width,), "judge.hidden": (width + 1, units)}
        shapes |= {"judge.output": (units + 1,), "judge.pull": (1,)}
    return shapes


def _named(tensors: dict[str, Weights], prefix: str) -> dict[str, Weights]:
    """Held within bounds, as `Ensemble.load` holds them."""
    found = {
        n.removeprefix(f"{prefix}."): t for n, t in tensors.items() if n.startswith(f"{prefix}.")
    }
    return {n: t.clip(-constants.USUAL_BOUND, constants.USUAL_BOUND) for n, t in found.items()}


def _adapters(plan: Plan, member: FusedMember, tensors: dict[str, Weights]) -> dict[str, Weights]:
    """B A for each adapter that has moved, which is added to its module's weights."""
    model, merged = plan.model, {}
    for path in member.adaptable(model.adapted_layers):
        if (b := tensors.get(f"{member.name}.adapter.{path}")) is not None and b.any():
            a = frozen_a(
                plan.seed, f"{member.name}.{path}", model.rank, member.width, model.adapter_scale
            )
            merged[path] = b.clip(-b_bound(a), b_bound(a)) @ a
    return merged


def _checkpoint(starter: starters.Starter, max_tokens: int) -> Checkpoint:
    folder, _ = locate(starter.manifest.encoder, starter.manifest.encoder_revision)
    checkpoint = Checkpoint(folder, max_tokens, starter.change)
    if strange := [name for name in starter.change.names if name not in checkpoint]:
        raise NeedsTorchError(f"its encoder's file has no {strange[0]}")
    return checkpoint


def _evidence(starter: starters.Starter, state: Value) -> Value:
    head = starter.change.head
    return state @ head["weight"].T + head["bias"]


def _largest(member: FusedMember) -> int | None:
    return largest_weight() if may_round() and member.width >= NARROWEST_ROUNDED else None
