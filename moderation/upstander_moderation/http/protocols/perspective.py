"""Perspective's protocol. Its clients match on the words of its errors, so those are its own."""

import asyncio
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import islice
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel

from upstander_common.task import usually_harmless
from upstander_detector.detector import Verdict
from upstander_detector.files.clean import MAX_CHARACTERS
from upstander_moderation import limits
from upstander_moderation.feedback import Feedback
from upstander_moderation.http.protocols import categories, fields
from upstander_moderation.http.protocols.perspective_schema import (
    AnalyzeCommentRequest,
    AnalyzeCommentResponse,
    AttributeParameters,
    AttributeScores,
    Score,
    SpanScore,
    SuggestCommentScoreRequest,
    SuggestCommentScoreResponse,
    discovery,
)
from upstander_moderation.refusal import PERSPECTIVE, Refusal
from upstander_moderation.scoring.live import LiveModel
from upstander_moderation.scoring.model import Model

_SENTENCE = re.compile(r"\S.*?(?:(?<=[.!?…])(?=\s)|$)", re.MULTILINE)

Span = tuple[int, int]


async def _wanted_fields(
    selection: Annotated[
        str, Query(alias="fields", max_length=1000, description="The parts of the answer to give.")
    ] = "",
) -> list[fields.Path]:
    return fields.parse(selection)


Fields = Annotated[list[fields.Path], Depends(_wanted_fields)]


def routes(live: LiveModel, feedback: Feedback, base_url: Callable[[Request], str]) -> APIRouter:
    router = APIRouter(tags=["Perspective's protocol"])

    @router.post(f"{PERSPECTIVE}comments:analyze", response_model=AnalyzeCommentResponse)
    async def analyze(body: AnalyzeCommentRequest, parts: Fields) -> Response:
        """`TOXICITY` is `harm`. Nothing is stored, whatever `doNotStore` says."""
        text = _plain_text(body)
        if not body.requested_attributes:
            raise Refusal(400, "Missing requested_attributes", kind="NO_REQUESTED_ATTRIBUTES")
        with live.use() as model:
            known = categories.supported(categories.PERSPECTIVE, model)
            wanted = {
                name: parameters or AttributeParameters()
                for name, parameters in body.requested_attributes.items()
                if name in known or not body.drop_unsupported_attributes
            }
            for name, parameters in wanted.items():
                _check_attribute(name, parameters.score_type, known)
            whole = (0, len(text))
            spans = _sentences(text) if body.span_annotations else [whole]
            distinct = list(dict.fromkeys([whole, *spans]))
            answers = await model.predict([text[start:end] for start, end in distinct])
        verdicts = dict(zip(distinct, answers, strict=True))
        detected = _detected(verdicts[whole], model)
        foreign = _foreign(body.languages, verdicts[whole], model)
        if foreign and not body.drop_unsupported_attributes:
            raise _wrong_language(next(iter(wanted)), foreign, body.languages, detected)
        scores = {}
        for name, parameters in wanted.items():
            values = {s: categories.score(v, known[name], model) for s, v in verdicts.items()}
            found = _scores(text, spans, values, parameters.score_threshold)
            if not foreign and (found.summary_score or found.span_scores):
                scores[name] = found
        answer = AnalyzeCommentResponse(
            attribute_scores=scores,
            languages=body.languages or detected,
            detected_languages=detected,
            client_token=body.client_token,
        )
        return _respond(answer, parts)

    @router.post(f"{PERSPECTIVE}comments:suggestscore", response_model=SuggestCommentScoreResponse)
    async def suggest_score(
        body: SuggestCommentScoreRequest, parts: Fields, request: Request
    ) -> Response:
        """Store a correction, unless `doNotStore` is set. A score of 0.5 or more means yes."""
        text = _plain_text(body)
        with live.use() as model:
            fitting = _fitting_labels(text, body.attribute_scores, model)
            (verdict,) = await model.predict([text])
        if len(fitting) < len(model.labels) and not body.do_not_store:
            await asyncio.to_thread(feedback.add, text, sorted(fitting), "", request.user.space)
        answer = SuggestCommentScoreResponse(
            detected_languages=_detected(verdict, model),
            requested_languages=body.languages or None,
            client_token=body.client_token,
        )
        return _respond(answer, parts)

    @router.get("/$discovery/rest", openapi_extra={"security": []})
    async def discover(request: Request) -> dict[str, object]:
        """The document from which Google's client libraries learn the two calls."""
        return discovery(base_url(request))

    return router


def _respond(answer: BaseModel, parts: list[fields.Path]) -> Response:
    return JSONResponse(fields.pick(answer.model_dump(by_alias=True, exclude_none=True), parts))


def _plain_text(body: AnalyzeCommentRequest | SuggestCommentScoreRequest) -> str:
    comment = body.comment
    if not comment.text.strip():
        raise Refusal(400, "Comment must be non-empty.", kind="COMMENT_EMPTY")
    if len(comment.text) > MAX_CHARACTERS:
        message = f"Comment text too long. The limit is {MAX_CHARACTERS:,} characters."
        raise Refusal(400, message, kind="COMMENT_TOO_LONG")
    if comment.type == "HTML":
        raise Refusal(400, "Currently, only 'PLAIN_TEXT' comments are supported")
    if comment.type not in ("PLAIN_TEXT", "TEXT_TYPE_UNSPECIFIED"):
        raise Refusal(400, "Unknown text type")
    if body.context.entries and body.context.article_and_parent_comment is not None:
        raise Refusal(
            400,
            "Context can have either entries or article_and_parent_comment, but both fields "
            "were populated.",
        )
    return comment.text


def _check_attribute(name: str, score_type: str, known: Collection[str]) -> None:
    if name not in known:
        raise Refusal(
            400, f"Unknown requested attribute: {name}. This model has {', '.join(known)}."
        )
    if score_type not in ("PROBABILITY", "SCORE_TYPE_UNSPECIFIED"):
        raise Refusal(
            400, f"Requested score type {score_type} is not supported by attribute {name}"
        )


def _detected(verdict: Verdict, model: Model) -> list[str]:
    """A verdict says only whether the message is in one of the model's languages."""
    return list(model.languages) if verdict.in_language and len(model.languages) == 1 else ["und"]


def _foreign(requested: Sequence[str], verdict: Verdict, model: Model) -> Sequence[str]:
    """A site lists every language that its users write, so one that the model reads is enough."""
    if not requested:
        return [] if verdict.in_language else ["und"]
    spoken = {re.split("[-_]", code.lower())[0] for code in requested}
    return [] if spoken & {*model.languages} else requested


def _wrong_language(
    attribute: str, foreign: Sequence[str], requested: Sequence[str], detected: Sequence[str]
) -> Refusal:
    about = {"detectedLanguages": detected, "attribute": attribute}
    about |= {"requestedLanguages": requested} if requested else {}
    return Refusal(
        400,
        f"Attribute {attribute} does not support request languages: {', '.join(foreign)}",
        kind="LANGUAGE_NOT_SUPPORTED_BY_ATTRIBUTE",
        more={"languageNotSupportedByAttributeError": about},
    )


def _sentences(text: str) -> list[Span]:
    """Spans are advisory, so a text with more than a batch of them is left whole."""
    spans = [match.span() for match in islice(_SENTENCE.finditer(text), limits.BATCH_MESSAGES)]
    return spans if len(spans) < limits.BATCH_MESSAGES else [(0, len(text))]


def _scores(
    text: str, spans: Sequence[Span], values: Mapping[Span, float], least: float
) -> AttributeScores:
    kept = {span: Score(value=value) for span, value in values.items() if value >= least}
    parts = [
        SpanScore(begin=_units(text[:start]), end=_units(text[:end]), score=kept[start, end])
        for start, end in spans
        if (start, end) in kept
    ]
    return AttributeScores(span_scores=parts or None, summary_score=kept.get((0, len(text))))


def _units(text: str) -> int:
    return len(text.encode("utf-16-le")) // 2


def _fitting_labels(text: str, suggested: Mapping[str, AttributeScores], model: Model) -> set[str]:
    """The labels that agree with every suggested score."""
    if not suggested:
        raise Refusal(400, "Missing attribute_scores")
    # A run trains on these, and the site's messages choose among models that may list others.
    harmless = usually_harmless(model.labels) or model.harmless
    known, fitting = categories.supported(categories.PERSPECTIVE, model, harmless), {*model.labels}
    length = _units(text)
    for name, scores in suggested.items():
        spans = (
            [SpanScore(score=scores.summary_score)] if scores.summary_score else scores.span_scores
        )
        if not spans:
            raise Refusal(400, f"{name} needs a summaryScore or spanScores.")
        for span in spans:
            _check_attribute(name, span.score.type, known)
        # One harmful part makes a message harmful, but one harmless part says nothing of the rest.
        if any(span.score.value >= 0.5 for span in spans):
            excluded = harmless if known[name].abusive else ()
            fitting &= {*known[name].labels} or fitting - {*excluded}
        elif any(span.begin == 0 and span.end in (None, length) for span in spans):
            fitting -= {*known[name].labels}
    if not fitting:
        raise Refusal(400, "no label of this model agrees with all of these scores.")
    return fitting
