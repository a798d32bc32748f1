"""The sections of the plan that say what is learned, and how."""

import re
from collections.abc import Iterable, Sequence
from pathlib import PurePath
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from upstander_common.settings import Settings, unstored_default
from upstander_common.task import ATTRIBUTES, SOSNET, Meaning, canonical, usually_harmless

MAX_LABELS = 100


def _as_names(value: object) -> object:
    """A shell turns ["a","b"] into the bare word [a,b], and TOML reads the label 0 as a number."""
    if isinstance(value, str):
        return [name.strip() for name in value.strip("[]").split(",")]
    if isinstance(value, int):
        value = [value]
    if isinstance(value, list):
        return [str(name) if isinstance(name, int) else name for name in value]
    return value


Name = Annotated[str, Field(min_length=1, max_length=500)]
Names = Annotated[tuple[Name, ...], BeforeValidator(_as_names)]
Labels = Annotated[Names, AfterValidator(lambda names: tuple(map(canonical, names)))]


Step = Literal["language", "letters", "abbreviations", "stop_words", "lemmas"]
Steps = Annotated[tuple[Step, ...], BeforeValidator(_as_names)]
Rate = Annotated[float, Field(gt=0, le=10)]


class Gbls(Settings):
    squeeze_excitation: bool = True
    contrastive: float = Field(default=0.5, ge=0, le=100)
    vader: bool = True
    selection: Literal["mutual_information", "l1", "none"] = "mutual_information"
    keep: float = Field(default=0.75, gt=0, le=1)
    tune_threshold: bool = True


class Model(Settings):
    members: Names = Field(min_length=1, max_length=8)
    revisions: dict[Name, Name] = Field(default_factory=dict)
    kind: Literal["ranked", "starters", "plain", "papers"] | None = None
    """Which head the members feed. `init` works it out from the other settings."""
    reading: Literal[1, 2] = unstored_default(1)
    """Of the text, in a model that has no starter to go by. `init` sets it."""
    public_basis: bool = unstored_default(False)
    """Whether the weights lie in the starters' public bases, which then fix the adapters too."""
    labels: Labels = SOSNET
    harmless: Labels | None = None
    layers: tuple[int, ...] = Field(default=(0, -1), min_length=1, max_length=8)
    adapted_layers: int = Field(default=2, ge=1, le=48)
    rank: int = Field(default=4, ge=1, le=1024)
    adapter_scale: float = Field(default=0.45, gt=0, le=100)
    threshold: float = Field(default=0.5, gt=0, lt=1)
    head: Literal["linear", "cls", "gbls"] = unstored_default("linear")
    tuning: Literal["adapters", "full", "none"] = unstored_default("adapters")
    fusion: Literal["mean", "weighted", "vote", "stacking"] = unstored_default("mean")
    preprocess: Steps = unstored_default(())
    max_tokens: int = unstored_default(256, ge=16, le=512)
    gbls: Gbls = unstored_default(Gbls())
    harm_weight: float = unstored_default(1.0, gt=0, le=1)
    meanings: dict[Annotated[Name, AfterValidator(canonical)], Labels] = unstored_default(
        {}, max_length=10 * MAX_LABELS
    )

    @property
    def short_names(self) -> list[str]:
        """What each member's tensors are named after."""
        names = [re.sub(r"[^\w-]", "_", PurePath(source).name) for source in self.members]
        return [f"{name}-{i}" if names.count(name) > 1 else name for i, name in enumerate(names, 1)]

    @property
    def fits_fusion(self) -> bool:
        """Whether a last layer is fitted on public data. Otherwise the heads take a temperature."""
        return self.fusion != "mean" or self.head == "gbls"

    @property
    def reads_tone(self) -> bool:
        return self.head == "gbls" and self.gbls.vader

    @property
    def harmless_labels(self) -> tuple[str, ...]:
        return usually_harmless(self.labels) if self.harmless is None else self.harmless

    @property
    def known_labels(self) -> tuple[str, ...]:
        """All that a site's file may use."""
        return tuple(dict.fromkeys((*self.labels, *self.meanings)))

    @property
    def taught(self) -> tuple[str, ...]:
        """The attributes that some site's label answers."""
        answers = self.meaning(self.meanings).answers
        return tuple(name for name in ATTRIBUTES if name in answers)

    def meaning(self, site_labels: Iterable[str]) -> Meaning:
        words = (word for label in site_labels for word in self.meanings.get(label, (label,)))
        return Meaning.of(words, self.labels, self.harmless_labels)

    def looked_for(self, site_labels: Sequence[str]) -> frozenset[str]:
        """The labels that a site's own can stand for. With none on one side, it has no way to tell
        that side's labels apart, and rules them all out alike.
        """
        meanings = (self.meaning([label]) for label in site_labels if label in self.known_labels)
        found = frozenset[str]().union(*(meaning.labels for meaning in meanings))
        harmless = frozenset(self.harmless_labels)
        sides = (harmless, frozenset(self.labels) - harmless)
        return found.union(*(side for side in sides if not side & found))

    @model_validator(mode="after")
    def _check(self) -> Self:
        for key, names in (("members", self.members), ("labels", self.labels)):
            if len(set(names)) < len(names):
                raise ValueError(f"model.{key} names the same one twice.")
        if not 2 <= len(self.labels) <= MAX_LABELS:
            raise ValueError(
                f"a model needs from 2 to {MAX_LABELS} labels, and there are {len(self.labels)}."
            )
        if unknown := set(self.harmless_labels) - set(self.labels):
            raise ValueError(
                f"model.harmless names {', '.join(sorted(unknown))}, "
                f"but the labels are {', '.join(self.labels)}."
            )
        if set(self.harmless_labels) == set(self.labels):
            raise ValueError("every label counts as harmless. Name fewer in model.harmless.")
        self.meaning(self.meanings)
        return self


class Phase(Settings):
    sample_rate: float = Field(default=1.0, ge=1e-4, le=1)
    local_steps: int = Field(default=4, ge=1, le=1000)
    step_size: float = Field(default=160.0, gt=0, le=1e4)
    max_drift: float = Field(default=1.5, gt=0)
    fade_above: float | None = Field(default=None, gt=0)
    evaluate_every: int = Field(default=1, ge=1)
    learning_rate: Rate | None = None
    epochs: int = unstored_default(1, ge=1, le=1000)


class AdapterPhase(Phase):
    sample_rate: float = Field(default=0.04, ge=1e-4, le=1)
    local_steps: int = Field(default=1, ge=1, le=1000)
    step_size: float = Field(default=40.0, gt=0, le=1e4)
    max_drift: float = Field(default=0.3, gt=0)
    evaluate_every: int = Field(default=5, ge=1)
    share_of_rounds: float = Field(default=0.2, ge=0, le=1)
    share_of_budget: float = Field(default=0.1, ge=0.01, le=0.9)


class Training(Settings):
    public_examples: bool = True
    public_weight: float = Field(default=0.1, gt=0, le=10)
    heads: Phase = Phase()
    adapters: AdapterPhase = AdapterPhase()
    optimiser: Literal["sgd", "adam", "adamw"] | None = None
    learning_rates: dict[Name, Rate] = unstored_default({})
    batch_size: int = unstored_default(32, ge=2, le=65_536)
    balance: bool = unstored_default(False)
    separate_members: bool = unstored_default(False)
