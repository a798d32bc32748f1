"""The plan: one frozen description of a run, from which both ends derive everything."""

import hashlib
import math
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from upstander_common.plan.learning import Model, Name, Phase, Training
from upstander_common.settings import Settings, unstored_default

PhaseName = Literal["heads", "adapters"]
Release = Literal["count", "heads", "adapters", "evaluation", "features"]
Mode = Literal["local", "distributed", "off"]
Unit = Literal["message", "author"]
StrategyName = Literal["fedavg", "fedprox", "fedsgd"]

PHASES: tuple[PhaseName, ...] = ("heads", "adapters")
# A site keeps its last update in SQLite, which holds 1 GB in a value.
MAX_VALUES = 240_000_000


def _none_or_enough(multiplier: float) -> float:
    """The accountant never finishes on a vanishing one."""
    if 0 < multiplier < 1e-3:
        raise ValueError("a noise multiplier must be 0 or at least 0.001.")
    return multiplier


Fraction = Annotated[float, Field(gt=0, le=1)]
Percent = Annotated[int, Field(ge=0, le=100)]
Seconds = Annotated[float, Field(gt=0, le=7 * 86_400)]
Multiplier = Annotated[float, Field(ge=0, le=1e7), AfterValidator(_none_or_enough)]


class Federation(Settings):
    clients: int = Field(default=20, ge=1, le=10_000)
    participation: Fraction = 0.5
    rounds: int = Field(default=100, ge=1, le=10_000)
    dropout: float = Field(default=0.1, ge=0, lt=1)
    alpha: float = Field(default=0.5, gt=0)
    strategy: StrategyName | None = None
    proximal_mu: float = Field(default=0.002, ge=0, le=1000)
    momentum: float = Field(default=0.8, ge=0, lt=1)
    max_update_bytes: int = Field(default=1_000_000, ge=1, le=4 * MAX_VALUES)
    quorum: Fraction = 0.5
    deadline: Seconds = 600
    start_timeout: Seconds = 300
    prepare_timeout: Seconds = 3600
    patience: int | None = Field(default=None, ge=1)
    min_gain: float = Field(default=0.001, ge=0, le=1)
    secure_sum: bool | None = None
    threshold: int | None = Field(default=None, ge=2)
    rejoin_timeout: float = Field(default=30, ge=0, le=7 * 86_400)
    require_gpu: bool = False
    min_memory: float = Field(default=0, ge=0, le=1e6)
    min_on_time: float = Field(default=0, ge=0, le=1)
    aggregator: Literal["mean", "trimmed_mean", "median"] = "mean"
    trim: float = Field(default=0.2, gt=0, lt=0.5)
    max_update_norm: float | None = Field(default=None, gt=0)
    max_site_rows: int = Field(default=10_000_000, ge=1, le=10**9)
    bits: Literal[8, 32] = unstored_default(32)
    top_k: float = unstored_default(1.0, ge=1e-4, le=1)
    split: tuple[Percent, Percent, Percent] | None = None

    @property
    def compresses(self) -> bool:
        return self.bits < 32 or self.top_k < 1

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.split and (sum(self.split) != 100 or not self.split[0]):
            raise ValueError(
                "federation.split is the percentages to train, validate and test on. "
                "They must add up to 100, and the first cannot be 0."
            )
        return self


class Privacy(Settings):
    mode: Mode = "local"
    epsilon: float | None = Field(default=None, ge=0.01, le=1000)
    delta: float = Field(default=1e-5, ge=1e-10, le=0.1)
    noise_multiplier: float | None = Field(default=None, ge=0.01, le=1e6)
    clip: float = Field(default=0.1, ge=1e-6, le=1000)
    unit: Unit = "message"
    colluders: int = Field(default=0, ge=0)
    curious_peers: int = unstored_default(0, ge=0)


class Evaluation(Settings):
    # Whole percents: two plans with a hair between them could single out one message by its hash.
    holdout: Annotated[float, AfterValidator(lambda share: round(share, 2))] = Field(
        default=0.1, ge=0, le=0.5
    )
    releases: int = Field(default=1, ge=1, le=100)


class Noise(Settings):
    """Noise over sensitivity for each kind of release; of the smallest sum, when it is shared."""

    count: Multiplier = 0
    heads: Multiplier = 0
    adapters: Multiplier = 0
    evaluation: Multiplier = 0


RunName = Annotated[str, Field(pattern=r"^[0-9a-f]{16}$")]
Epsilon = Annotated[float, Field(ge=0)]


class EarlierRun(Settings):
    run: RunName
    epsilon: Epsilon | None = None
    delta: float = Field(ge=0, le=1)


class Resolved(Settings):
    """What `init` works out from the rest of the plan. Each site checks it again."""

    run: RunName
    tensors: dict[Name, tuple[Annotated[int, Field(ge=1, le=MAX_VALUES)], ...]]
    noise: Noise
    epsilon: Epsilon | None = None
    seeded: bool = False
    spending: dict[Release, tuple[tuple[int, Epsilon], ...]] = Field(default_factory=dict)
    """ε after so many releases of a kind, for the log of a server that has no accountant."""
    parent: RunName | None = None
    """The run whose model this one starts from."""
    earlier: tuple[EarlierRun, ...] = ()
    min_new: int = unstored_default(0, ge=0, le=10**12)
    """If set, only units that no earlier run has used take part, and the run is postponed until
    the sites have about this many."""


class Plan(Settings):
    format: Literal[1] = 1
    seed: int = Field(default=42, ge=0, lt=2**63)
    model: Model
    federation: Federation = Federation()
    privacy: Privacy = Privacy()
    training: Training = Training()
    evaluation: Evaluation = Evaluation()

    @property
    def strategy(self) -> StrategyName:
        local_steps = self.optimiser != "sgd" and self.privacy.mode != "distributed"
        return self.federation.strategy or ("fedavg" if local_steps else "fedsgd")

    @property
    def optimiser(self) -> Literal["sgd", "adam", "adamw"]:
        """SGD's step sizes suit a linear head on normalised features, and nothing deeper."""
        shallow = self.model.head == "linear" and self.model.tuning != "full"
        return self.training.optimiser or ("sgd" if shallow else "adamw")

    @property
    def sites_use_adam(self) -> bool:
        """In FedSGD a site takes no step of its own, so there Adam runs on the server."""
        return self.optimiser != "sgd" and self.strategy != "fedsgd"

    @property
    def unclipped(self) -> bool:
        """Ordinary minibatch training, in which examples may be coupled. Never with privacy."""
        return self.privacy.mode == "off" and self.sites_use_adam

    @property
    def separate_members(self) -> bool:
        """Whether each member has a loss of its own. They share one clip all the same."""
        return self.training.separate_members or self.model.fits_fusion

    @property
    def phases(self) -> list[PhaseName]:
        """Those that have rounds, in order. A GBLS is trained last, on what the rest learned."""
        return list(filter(self.rounds, PHASES[::-1] if self.model.head == "gbls" else PHASES))

    @property
    def adapts(self) -> bool:
        """Whether LoRA adapters are trained, and so sites cache the input of the first."""
        return self.model.tuning == "adapters" and self.rounds("adapters") > 0

    @property
    def secure(self) -> bool:
        return self.privacy.mode == "distributed" or bool(self.federation.secure_sum)

    @property
    def target_epsilon(self) -> float | None:
        """The ε to solve the noise for, unless the noise is given or there is none."""
        if self.privacy.mode == "off" or self.privacy.noise_multiplier:
            return None
        return self.privacy.epsilon or 1.0

    @property
    def sites_per_round(self) -> int:
        wanted = math.floor(self.federation.clients * self.federation.participation + 0.5)
        return max(wanted, 2 if self.secure else 1)

    @property
    def threshold(self) -> int:
        """The fewest sites whose sum can be revealed."""
        return self.federation.threshold or max(self._majority, self.sites_per_round * 7 // 10)

    @property
    def fewest_sites(self) -> int:
        """Without which a round cannot give anything."""
        return self.threshold if self.secure else 1

    @property
    def noise_shares(self) -> int:
        """How many sites' noise, added together, makes up the planned noise."""
        return self.threshold - self.known_shares if self.privacy.mode == "distributed" else 1

    @property
    def known_shares(self) -> int:
        """How many sites' noise an onlooker is taken to know. A colluder is a curious peer too."""
        privacy = self.privacy
        return max(privacy.colluders, privacy.curious_peers) if privacy.mode == "distributed" else 0

    @property
    def _majority(self) -> int:
        """With fewer, two groups that overlap only in colluders could each unmask a sum."""
        return (self.sites_per_round + self.privacy.colluders) // 2 + 1

    def phase(self, name: PhaseName) -> Phase:
        return self.training.heads if name == "heads" else self.training.adapters

    def rounds(self, phase: PhaseName) -> int:
        total, share = self.federation.rounds, self.training.adapters.share_of_rounds
        if self.model.tuning == "none" and self.model.head != "gbls":
            share = 0
        most = total if share == 1 and self.model.head != "gbls" else total - 1
        adapters = min(most, max(1, round(total * share))) if share else 0
        return adapters if phase == "adapters" else total - adapters

    def steps(self, phase: PhaseName) -> int:
        """Steps that a site takes in one round."""
        return 1 if self.strategy == "fedsgd" else self.phase(phase).local_steps

    def turns(self, phase: PhaseName) -> int:
        """The most rounds of a phase for which one site is selected."""
        return -(-self.rounds(phase) * self.sites_per_round // self.federation.clients)

    def cap(self, phase: PhaseName) -> int:
        """The most updates that one site releases in a phase, with spares for retried sums."""
        spare = (self.turns(phase) + 10) // 20 if self.privacy.mode == "distributed" else 0
        return self.turns(phase) + spare

    @property
    def suits_public_basis(self) -> bool:
        model, usual = self.model, Model(members=self.model.members)
        fixed = (
            "layers",
            "adapted_layers",
            "rank",
            "adapter_scale",
            "head",
            "fusion",
            "preprocess",
        )
        unchanged = all(getattr(model, key) == getattr(usual, key) for key in fixed)
        plain = self.optimiser == "sgd" and model.tuning != "full" and not self.separate_members
        return unchanged and plain

    @model_validator(mode="after")
    def _check_basis(self) -> Self:
        if self.model.public_basis and not self.suits_public_basis:
            raise ValueError(
                "model.public_basis fixes the head, the adapters and the optimiser. "
                "To choose those yourself, set it to false."
            )
        return self

    @model_validator(mode="after")
    def _check_privacy(self) -> Self:
        privacy = self.privacy
        if privacy.epsilon and privacy.noise_multiplier:
            raise ValueError(
                "privacy.epsilon and privacy.noise_multiplier are both set. "
                "Give one: the other follows from it."
            )
        if privacy.mode == "off" and (privacy.epsilon or privacy.noise_multiplier):
            raise ValueError(
                'privacy.mode = "off" adds no noise, so it takes neither privacy.epsilon '
                "nor privacy.noise_multiplier."
            )
        if privacy.mode == "distributed" and self.strategy != "fedsgd":
            raise ValueError(
                'privacy.mode = "distributed" needs federation.strategy = "fedsgd": '
                "a share of the noise cannot protect several local steps."
            )
        if privacy.mode == "distributed" and self.federation.secure_sum is False:
            raise ValueError('privacy.mode = "distributed" needs federation.secure_sum.')
        return self

    @model_validator(mode="after")
    def _check_secure_sum(self) -> Self:
        if not self.secure:
            return self
        sites, colluders = self.sites_per_round, self.privacy.colluders
        if self.federation.aggregator != "mean" or self.federation.max_update_norm:
            raise ValueError(
                "a secure sum hides single updates, so the server can apply neither "
                "federation.aggregator nor federation.max_update_norm to them."
            )
        if self.federation.compresses:
            raise ValueError(
                "a secure sum adds whole vectors on one grid, so it takes neither "
                "federation.bits = 8 nor federation.top_k."
            )
        if sites > self.federation.clients:
            raise ValueError("a secure sum needs two sites or more. Raise federation.clients.")
        if colluders >= sites:
            raise ValueError(f"privacy.colluders must be under the {sites} sites in a round.")
        if self.privacy.curious_peers >= self.threshold:
            raise ValueError(
                f"privacy.curious_peers must be under the threshold of {self.threshold} sites."
            )
        if not self._majority <= self.threshold <= sites:
            raise ValueError(
                f"federation.threshold must be from {self._majority} to {sites}, "
                f"for {sites} sites in a round and {colluders} colluders."
            )
        return self


class ResolvedPlan(Plan):
    resolved: Resolved

    @property
    def digest(self) -> str:
        """Names the run: any change to the plan makes it another one."""
        return hashlib.sha256(self.model_dump_json(exclude_none=True).encode()).hexdigest()

    @model_validator(mode="after")
    def _check_resolved(self) -> Self:
        tensors = self.resolved.tensors
        if any("." not in name or len(shape) > 4 for name, shape in tensors.items()):
            raise ValueError("resolved.tensors has a name or a shape that no member gives.")
        if not 0 < sum(map(math.prod, tensors.values())) <= MAX_VALUES:
            raise ValueError(f"resolved.tensors must hold from 1 to {MAX_VALUES:,} values.")
        if self.privacy.mode == "off" and self.resolved.noise != Noise():
            raise ValueError('privacy.mode = "off" adds no noise, so resolved.noise must be 0.')
        if unpinned := set(self.model.members) - set(self.model.revisions):
            raise ValueError(f"model.revisions does not pin {min(unpinned)!r}.")
        return self
