"""How each starter is built. Every count is for one pass, and `passes` multiplies them all."""

import hashlib
import random
from dataclasses import dataclass, field, replace
from pathlib import Path

FIRST = "starter-1"
"""The shipped starter that gives every row its first opinion."""

_LARGER_ENCODERS_RATE = 5e-5
_ROWS = {
    **{"dynahate": 9000, "measuring_hate": 10000, "cad": 7000, "civil_toxic": 3000},
    **{"civil_sentences": 1500, "wikipedia_context": 1200, "jigsaw_sample": 1800},
    **{"convabuse": 1300, "hatemoji": 900, "edos": 3500, "paradetox": 5500},
    **{"openai_moderation": 250, "goemotions": 4000, "everyday_sms": 2500},
    **{"everyday_tweets": 1300, "everyday_chat": 700, "words": 1500},
}


@dataclass(frozen=True)
class Recipe:
    name: str
    encoder: str
    encoder_revision: str | None
    frozen_layers: int
    learning_rate: float
    passes: float
    languages: tuple[str, ...] = ("en",)
    start: "Stage | None" = None
    """The starter whose weights it goes on from."""
    miners: "tuple[Stage, ...]" = (FIRST,)
    """It trains on the everyday messages on which these wrongly fire."""
    teachers: "tuple[Recipe, ...]" = ()
    """It learns the mean of their log-odds, on at most `taught` of its rows."""
    taught: int = 0
    rows: dict[str, int] = field(default_factory=_ROWS.copy)
    """How many rows each source gives. A smaller one repeats."""
    posts: dict[str, int] = field(default_factory=lambda: {"suicidal_posts": 5500})
    """How many pieces each corpus of posts about self-harm gives."""
    mined: int = 6000
    threats: int = 1200
    joined: int = 13000
    group_sentences: int = 2000
    copies: float = 2.6
    """How often each model-written sentence is seen, each time in another style."""
    flagged: float = field(default=0.008, repr=False)
    """The share of everyday messages that it flags. Training does not depend on it."""

    @property
    def key(self) -> str:
        """Names its work, so that other settings never go on from it."""
        return f"{self.name}-{hashlib.sha256(repr(self).encode()).hexdigest()[:8]}"

    def count(self, each_pass: int) -> int:
        return round(each_pass * self.passes)

    def chance(self, purpose: str) -> random.Random:
        return random.Random(f"{self.key} {purpose}")

    def times(self, passes: float) -> "Recipe":
        """With that many times the rows, in every stage."""

        def scaled(stage: Stage) -> Stage:
            return stage if isinstance(stage, str) else stage.times(passes)

        return replace(
            self,
            passes=self.passes * passes,
            start=self.start and scaled(self.start),
            miners=tuple(map(scaled, self.miners)),
            teachers=tuple(teacher.times(passes) for teacher in self.teachers),
        )

    def on(self, encoder: str) -> "Recipe":
        """With another encoder, all of whose layers are trained, and no other to build first."""
        source = str(Path(encoder).resolve()) if Path(encoder).is_dir() else encoder
        alone = replace(self, start=None, miners=(FIRST,), teachers=(), frozen_layers=0)
        return replace(
            alone, encoder=source, encoder_revision=None, learning_rate=_LARGER_ENCODERS_RATE
        )


Stage = Recipe | str
"""A starter to build first, or a shipped one's name."""

# English, and the languages that the encoder's makers aligned with it.
_MULTILINGUAL = tuple(
    "en ar bg ca cs da de el es et fa fi fr gl gu he hi hr hu hy id it ja ka ko ku lt lv mk mn mr "  # noqa: SIM905
    "ms my nl no pl pt ro ru sk sl sq sr sv th tr uk ur vi zh".split()
)

DRAFT = Recipe(
    name="draft",
    encoder="sentence-transformers/all-MiniLM-L6-v2",
    encoder_revision="1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
    frozen_layers=1,
    learning_rate=1.5e-4,
    passes=0.9,
    start=FIRST,
)
_POSTS = {"suicidal_posts": 5500, "openai_moderation": 700}
LARGE = Recipe(
    name="starter-large",
    encoder="distilbert/distilbert-base-uncased",
    encoder_revision="12040accade4e8a0f71eabdb258fecc2e7e948be",
    frozen_layers=2,
    learning_rate=8e-5,
    passes=1.3,
    miners=(DRAFT,),
    mined=4500,
    joined=9000,
    copies=2.0,
    flagged=0.012,
    posts=_POSTS,
)
DISTILLED = replace(
    DRAFT,
    name="distilled",
    passes=1.5,
    start=DRAFT,
    miners=(DRAFT,),
    teachers=(DRAFT, LARGE),
    taught=20000,
    joined=15000,
    copies=3.0,
    posts=_POSTS,
)
SMALL = replace(
    DISTILLED,
    name="starter",
    learning_rate=6e-5,
    passes=0.45,
    start=DISTILLED,
    miners=(DISTILLED,),
    teachers=(),
    mined=11000,
)
MULTILINGUAL = Recipe(
    name="starter-multilingual",
    encoder="sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    encoder_revision="e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
    frozen_layers=7,
    learning_rate=1.2e-4,
    passes=0.5,
    languages=_MULTILINGUAL,
    rows=_ROWS | {"de_germeval": 7000},
)

RECIPES = {recipe.name: recipe for recipe in (SMALL, LARGE, MULTILINGUAL)}
ENSEMBLE, MEMBERS = "starter-ensemble", (SMALL, LARGE)
