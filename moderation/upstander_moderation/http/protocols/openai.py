"""OpenAI's moderation protocol."""

import secrets
from dataclasses import dataclass
from typing import Annotated, Literal

from fastapi import APIRouter
from pydantic import (
    BaseModel,
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    field_validator,
)

from upstander_detector.detector import Verdict
from upstander_detector.files.clean import MAX_CHARACTERS
from upstander_moderation import limits
from upstander_moderation.http.protocols import categories
from upstander_moderation.http.protocols.categories import Category
from upstander_moderation.refusal import OPENAI, Refusal
from upstander_moderation.scoring.live import LiveModel
from upstander_moderation.scoring.model import Model
from upstander_moderation.strings import Text

DANGERS = ("threat", "self_harm", "at_risk")
_LIKELY = 0.5
_SOME = Field(min_length=1, max_length=limits.BATCH_MESSAGES)


class TextPart(BaseModel):
    type: Literal["text"]
    text: Text


class ModerationRequest(BaseModel):
    input: Text | Annotated[list[Text], _SOME] | Annotated[list[TextPart], _SOME] = Field(
        description="A message, a list of messages, or the parts of one message."
    )
    model: Text | None = Field(default=None, description="Ignored.")

    @field_validator("input", mode="wrap")
    @classmethod
    def _one_reason(cls, value: object, validate: ValidatorFunctionWrapHandler) -> object:
        try:
            return validate(value)
        except ValidationError:
            raise ValueError(
                f"give a string, or a list of 1 to {limits.BATCH_MESSAGES:,} strings or text "
                "parts. Images cannot be scored"
            ) from None

    def messages(self) -> list[str]:
        if isinstance(self.input, str):
            return [self.input]
        parts = [part.text for part in self.input if isinstance(part, TextPart)]
        return ["\n".join(parts)] if parts else list(map(str, self.input))


@dataclass
class Moderation:
    """A category that the model lacks has no input types and a 0, as OpenAI says "not scored"."""

    flagged: bool
    categories: dict[str, bool]
    category_scores: dict[str, float]
    category_applied_input_types: dict[str, list[str]]


@dataclass
class ModerationResponse:
    id: str
    model: str
    results: list[Moderation]


def routes(live: LiveModel) -> APIRouter:
    router = APIRouter(tags=["OpenAI's protocol"])

    @router.post(OPENAI)
    async def moderate(body: ModerationRequest) -> ModerationResponse:
        """`harassment` is `harm`, and the other categories come from the verdict's attributes."""
        texts = body.messages()
        if max(map(len, texts)) > MAX_CHARACTERS:
            raise Refusal(400, f"a message may have {MAX_CHARACTERS:,} characters.", "input")
        with live.use() as model:
            known = categories.supported(categories.OPENAI, model)
            results = [_result(verdict, known, model) for verdict in await model.predict(texts)]
        return ModerationResponse(f"modr-{secrets.token_hex(16)}", model.name, results)

    return router


def _result(verdict: Verdict, known: dict[str, Category], model: Model) -> Moderation:
    scores = {name: categories.score(verdict, category, model) for name, category in known.items()}
    flagged = {name for name in known if _holds(verdict, known[name], scores[name])}
    given = [name for name in categories.OPENAI if name != categories.AT_RISK or name in flagged]
    return Moderation(
        bool(flagged),
        {name: name in flagged for name in given},
        {name: scores.get(name, 0.0) for name in given},
        {name: ["text"] if name in known else [] for name in given},
    )


def _holds(verdict: Verdict, category: Category, score: float) -> bool:
    """Attributes stand alone, where labels share the harm. A danger has the model's threshold."""
    if not category.attributes:
        return verdict.flagged and score >= verdict.harm / 2
    return all(
        name in verdict.dangers if name in DANGERS else verdict.attributes[name] >= _LIKELY
        for name in category.attributes
    )
