"""The `model/` folder: the plan, the trained weights, a model card and a format version."""

import json
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors import numpy as safetensors

from upstander_common.disk import write_atomically
from upstander_common.errors import UpstanderError
from upstander_common.formats.checksums import checksums, verify
from upstander_common.formats.folders import PLAN
from upstander_common.formats.stored import Format
from upstander_common.formats.transaction import finish_around
from upstander_common.plan import ResolvedPlan
from upstander_common.plan.layout import Layout, Vector

_MANIFEST = "format.json"
WEIGHTS = "weights.safetensors"
DELETED = "deleted"


def save_model(folder: Path, plan: ResolvedPlan, vector: Vector) -> None:
    folder.mkdir(exist_ok=True)
    tensors = Layout(plan.resolved.tensors).split(vector)
    write_atomically(folder / WEIGHTS, safetensors.save(tensors, {"run": plan.resolved.run}))
    plan.write(folder / PLAN)
    write_atomically(folder / "README.md", _card(plan).encode())
    manifest = {
        Format.MODEL.key: Format.MODEL.version,
        "sha256": checksums(folder, (WEIGHTS, PLAN)),
    }
    write_atomically(folder / _MANIFEST, json.dumps(manifest).encode() + b"\n")


def load_model(folder: Path) -> tuple[ResolvedPlan, Vector]:
    finish_around(folder)
    if not (folder / _MANIFEST).is_file():
        hint = f" Try {folder / 'model'}." if (folder / "model" / _MANIFEST).is_file() else ""
        raise UpstanderError(f"{folder} is not a model folder: it has no {_MANIFEST}.{hint}")
    if (folder / DELETED).exists():
        raise UpstanderError(f"the model in {folder} was deleted. Only its record is left.")
    manifest = Format.MODEL.read(folder / _MANIFEST)
    try:
        plan = ResolvedPlan.read(folder / PLAN)
        verify(folder, (WEIGHTS, PLAN), manifest.get("sha256"))
        with safe_open(folder / WEIGHTS, "numpy") as file:
            if (file.metadata() or {}).get("run", plan.resolved.run) != plan.resolved.run:
                raise ValueError("its weights and its plan are from different runs")
            names = file.keys()
            vector = Layout(plan.resolved.tensors).join({n: file.get_tensor(n) for n in names})
        if not np.isfinite(vector).all():
            raise ValueError("a weight is not finite")
    except (OSError, ValueError, LookupError, TypeError, SafetensorError) as error:
        raise Format.MODEL.damaged(folder, error) from None
    return plan, vector


def guarantee(plan: ResolvedPlan) -> str:
    """What protects the training data."""
    privacy, epsilon = plan.privacy, plan.resolved.epsilon
    if privacy.mode == "off":
        return "No privacy guarantee: privacy.mode is off."
    if epsilon is None:
        return "No privacy guarantee: the noise was seeded for an experiment."
    earlier = plan.resolved.earlier
    if exposed := [run.run for run in earlier if run.epsilon is None]:
        return f"No privacy guarantee: it builds on run {exposed[0]}, which had none."
    trust = "even against the server"
    if privacy.mode == "distributed":
        trust = f"if each secure sum holds the noise of {plan.noise_shares} honest sites"
    sentence = (
        f"Each {privacy.unit} at each site is protected at ε ≤ {round_up(epsilon):g}, "
        f"δ = {privacy.delta:g}, {trust}."
    )
    if not earlier:
        return sentence
    total = round_up(servers_bound(plan) or 0)
    return (
        f"Over all {len(earlier) + 1} runs, on the terms of each, the model costs at most "
        f"ε = {total:g}, δ = {privacy.delta + sum(run.delta for run in earlier):g}. "
        "That is only a bound, since it adds the runs up as if every message were in all of them. "
        "The figure that counts is each site's own, which upstander privacy shows there. "
        f"In this run alone, e{sentence[1:]}"
    )


def servers_bound(plan: ResolvedPlan) -> float | None:
    """All that a server can say of a model, with no ledger: the sum of its runs' ε."""
    costs = [plan.resolved.epsilon, *(run.epsilon for run in plan.resolved.earlier)]
    return None if None in costs else sum(cost or 0 for cost in costs)


def round_up(epsilon: float) -> float:
    """An ε for display. Rounding to the nearest would sometimes claim too much."""
    return float(np.ceil(epsilon * 1000) / 1000)


def _card(plan: ResolvedPlan) -> str:
    model, federation = plan.model, plan.federation
    members = "\n".join(f"- {_code(m)} at {_code(model.revisions[m])}" for m in model.members)
    return f"""# Upstander model {plan.resolved.run}

A text classifier, trained by up to {federation.clients} sites in up to {federation.rounds} rounds
of {plan.strategy}. It is meant to put messages before a moderator, not to punish anyone by itself.

- Head: {model.head}. Tuning of the encoders: {model.tuning}. Fusion: {model.fusion}.
- Labels: {", ".join(map(_code, model.labels))}
- Harmless: {", ".join(map(_code, model.harmless_labels)) or "none"}
- A message is flagged when its harm is {model.threshold:g} or more.

## Privacy

{guarantee(plan)}
That is the coordinator's claim. A site's own record of all runs is in `upstander privacy`.

## Members

The pretrained weights are not in this folder. They are downloaded on first use.

{members}

## Limits

The model knows only the language and the kinds of abuse in the sites' data. It sees one message
with no context, and can take the mention of a group for abuse. Measure it on your own messages with
`upstander evaluate`, and fit its confidence and thresholds to them with `upstander calibrate`.
"""


def _code(text: str) -> str:
    """A Markdown code span, so that a label cannot become markup."""
    return "`" + " ".join(text.replace("`", "'").split()) + "`"
