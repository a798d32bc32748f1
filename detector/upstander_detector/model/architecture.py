"""What a model is made of, apart from its trained weights and from how it is run."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from upstander_common.errors import UpstanderError
from upstander_common.plan import Plan
from upstander_common.plan.learning import Model
from upstander_common.task import SOSNET
from upstander_detector.model import starters
from upstander_detector.model.basis import Basis
from upstander_detector.model.hub import locate
from upstander_detector.model.rules import Rules

Kind = Literal["ranked", "starters", "first_starter", "plain", "judge", "papers", "untrained"]
"""
ranked          the mean of the starters' verdicts, plus a correction in their public bases
starters        the same, with a correction to their features and adapters of a random A
first_starter   the same, from the first starter alone, with its geometry among the weights
plain           the mean of a linear head on each member
judge           the same, with an output by which the heads defer to a fixed judge
papers          the heads, fusions and tuning of the three papers
untrained       the mean of the starters' verdicts, with no head of its own

No new plan is of the kinds `first_starter` and `judge`.
"""

_CLEARLY_ALLOWED = 0.5


@dataclass(frozen=True)
class Member:
    """One encoder. With `votes`, its starter's verdict is part of the model's."""

    name: str
    source: str
    revision: str | None
    starter: starters.Starter | None
    votes: bool
    layers: tuple[int, ...]
    """The states that it pools."""

    def files(self) -> tuple[Path, str]:
        """The pretrained encoder's folder, and the member's exact revision."""
        if not self.starter:
            return locate(self.source, self.revision)
        manifest = self.starter.manifest
        return locate(manifest.encoder, manifest.encoder_revision)[0], self.starter.revision


@dataclass(frozen=True)
class Architecture:
    kind: Kind
    model: Model
    seed: int = 0
    couples_examples: bool = False
    """Whether it may have batch norm, which only training without privacy allows."""
    stated_rules: Rules | None = None

    @classmethod
    def of(cls, plan: Plan) -> "Architecture":
        """The plan may be a hostile server's, so the kind that it states is checked."""
        stated = plan.model.kind
        if stated not in (None, kind_for(plan)):
            raise UpstanderError(f"model.kind is {stated}, which does not fit the other settings.")
        return cls(stated or _unstated_kind(plan), plan.model, plan.seed, plan.unclipped)

    @classmethod
    def untrained(
        cls, members: Mapping[str, str], threshold: float, rules: Rules
    ) -> "Architecture":
        """Starters by themselves, each at its revision."""
        fixed = {"labels": starters.LABELS, "tuning": "none", "layers": [-1]}
        given = {"members": [*members], "revisions": members, "threshold": threshold}
        return cls("untrained", Model.parse({**fixed, **given}, "a starter"), stated_rules=rules)

    @cached_property
    def members(self) -> list[Member]:
        model, found = self.model, list[Member]()
        every = len(model.members)
        voters = {"ranked": every, "starters": every, "untrained": every, "first_starter": 1}.get(
            self.kind, 0
        )
        for name, source in zip(model.short_names, model.members, strict=True):
            pinned = model.revisions.get(source)
            starter = starters.find(source, pinned) if starters.is_starter(source) else None
            votes = bool(starter) and sum(member.votes for member in found) < voters
            found.append(Member(name, source, pinned, starter, votes, model.layers + (-1,) * votes))
        return found

    @cached_property
    def voters(self) -> list[starters.Starter]:
        return [member.starter for member in self.members if member.starter and member.votes]

    @cached_property
    def bases(self) -> list[Basis]:
        """Each member's, in a ranked model."""
        if lacking := [m.source for m in self.members if not (m.starter and m.starter.has_basis)]:
            raise UpstanderError(
                f"{lacking[0]} has no public basis. Set model.public_basis to false."
            )
        return [starter.basis for starter in self.voters]

    def adapters_basis(self, member: Member) -> Basis | None:
        ranked = self.kind == "ranked" and self.adapted_layers
        return self.bases[self.members.index(member)] if ranked else None

    @property
    def length(self) -> float:
        """Of each member's features. At this, their number does not change that of a gradient."""
        return math.sqrt(len(self.members))

    @property
    def attributes(self) -> tuple[str, ...]:
        return min((s.manifest.attributes for s in self.voters), key=len, default=())

    @property
    def languages(self) -> tuple[str, ...]:
        first, *others = [s.manifest.languages for s in self.voters] or [("en",)]
        return tuple(code for code in first if all(code in other for other in others))

    @cached_property
    def rules(self) -> Rules:
        if not self.voters:
            return Rules(reading=self.model.reading)
        ensemble = starters.shipped_ensemble(starter.revision for starter in self.voters)
        rules = self.stated_rules or (ensemble or self.voters[0].manifest).rules
        # Only a starter can decide alone. In a ranked model it does so without its adapters.
        several = len(self.members) > 1 and self.members[0].votes
        share = rules.clearly_allowed if several else None
        if self.kind == "ranked" and self.adapted_layers:
            share = share or _CLEARLY_ALLOWED
        return rules.model_copy(update={"clearly_allowed": share})

    @property
    def adapted_layers(self) -> int:
        return self.model.adapted_layers * (self.model.tuning == "adapters")


def kind_for(plan: Plan) -> Literal["ranked", "starters", "plain", "papers"]:
    """The kind of a new plan."""
    model = plan.model
    if model.public_basis:
        return "ranked"
    if model.head != "linear" or model.tuning == "full" or model.preprocess:
        return "papers"
    if plan.separate_members:
        return "papers"
    return "starters" if starters.among(model.members) else "plain"


def _unstated_kind(plan: Plan) -> Kind:
    """Plans were stored without their kind at first, and meant this."""
    kind = kind_for(plan)
    if kind == "papers" or plan.unclipped:
        return "papers"
    if kind != "plain":
        return kind if kind == "ranked" else "first_starter"
    judged = plan.training.public_examples and set(plan.model.labels) == set(SOSNET)
    return "judge" if judged else "plain"
