"""Perspective's messages, as version v1alpha1 of its API describes them."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel

from upstander_moderation.refusal import BATCH
from upstander_moderation.strings import Text

_MOST_NAMES = 100

Name = Annotated[Text, Field(max_length=100)]


def _needs(*names: str) -> ConfigDict:
    """These have defaults only so that leaving one out gets Perspective's own error."""
    return ConfigDict(json_schema_extra={"required": [*names]})


class _Proto(BaseModel):
    """As in any protocol buffer's JSON, either spelling of a name will do, and null is unset."""

    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        if any(isinstance(v, dict) and len(v) > _MOST_NAMES for v in values.values()):
            raise ValueError(f"an object may have {_MOST_NAMES} names")
        return {name: value for name, value in values.items() if value is not None}


class TextEntry(_Proto):
    model_config = _needs("text")
    text: Text = ""
    type: Name = "PLAIN_TEXT"


class Score(_Proto):
    value: float = Field(default=0, ge=0, le=1)
    type: Name = "PROBABILITY"


class SpanScore(_Proto):
    """Offsets count UTF-16 code units. With neither, the span is the whole text."""

    begin: int = 0
    end: int | None = None
    score: Score


class AttributeScores(_Proto):
    span_scores: list[SpanScore] | None = Field(default=None, fail_fast=True)
    summary_score: Score | None = None


class AttributeParameters(_Proto):
    score_type: Name = "PROBABILITY"
    score_threshold: float = 0


class Context(_Proto):
    """Not used: a verdict is on one message."""

    entries: list[Any] = []
    article_and_parent_comment: dict[str, Any] | None = None


class _CommentRequest(_Proto):
    comment: TextEntry = TextEntry()
    context: Context = Context()
    languages: list[Name] = Field(default=[], max_length=_MOST_NAMES)
    client_token: Text | None = None
    do_not_store: bool = False


class AnalyzeCommentRequest(_CommentRequest):
    """`sessionId` and `communityId` are accepted and not used."""

    model_config = _needs("comment", "requestedAttributes")
    requested_attributes: dict[Name, AttributeParameters | None] = {}
    span_annotations: bool = False
    drop_unsupported_attributes: bool = False


class AnalyzeCommentResponse(_Proto):
    attribute_scores: dict[str, AttributeScores]
    languages: list[str]
    detected_languages: list[str]
    client_token: str | None = None


class SuggestCommentScoreRequest(_CommentRequest):
    model_config = _needs("comment", "attributeScores")
    attribute_scores: dict[Name, AttributeScores] = {}


class SuggestCommentScoreResponse(_Proto):
    detected_languages: list[str]
    requested_languages: list[str] | None = None
    client_token: str | None = None


def discovery(root: str) -> dict[str, object]:
    """Google's client libraries build themselves from this, and send their calls to `root`."""
    calls = {"analyze": "AnalyzeComment", "suggestscore": "SuggestCommentScore"}
    methods = {
        name: {
            "id": f"commentanalyzer.comments.{name}",
            "path": f"v1alpha1/comments:{name}",
            "httpMethod": "POST",
            "parameters": {},
            "request": {"$ref": f"{call}Request"},
            "response": {"$ref": f"{call}Response"},
        }
        for name, call in calls.items()
    }
    schemas = [call + side for call in calls.values() for side in ("Request", "Response")]
    return {
        "kind": "discovery#restDescription",
        "discoveryVersion": "v1",
        "id": "commentanalyzer:v1alpha1",
        "name": "commentanalyzer",
        "version": "v1alpha1",
        "protocol": "rest",
        "rootUrl": root,
        "baseUrl": root,
        "servicePath": "",
        "batchPath": BATCH.removeprefix("/"),
        "parameters": {
            name: {"type": "boolean" if name == "prettyPrint" else "string", "location": "query"}
            for name in ("key", "fields", "quotaUser", "alt", "prettyPrint")
        },
        "schemas": {name: {"id": name, "type": "object", "properties": {}} for name in schemas},
        "resources": {"comments": {"methods": methods}},
    }
