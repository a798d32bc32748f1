"""`/docs` and `/openapi.json`, as they apply to this service and its model."""

import json
import re
import shlex
from collections.abc import Callable
from typing import Any

import jinja2
from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse

from upstander_moderation.http.access import Access
from upstander_moderation.http.review import PAGE
from upstander_moderation.scoring.live import LiveModel
from upstander_moderation.scoring.model import Model

_TEXT = "nobody wants you here"
_VARIABLE = re.compile(r"\$([A-Z_]+)\b")


def routes(live: LiveModel, access: Access, base_url: Callable[[Request], str]) -> APIRouter:
    router = APIRouter(include_in_schema=False)
    template = jinja2.Template((PAGE / "docs.html").read_text("utf-8"), autoescape=True)

    @router.get("/openapi.json")
    async def description(request: Request) -> dict[str, Any]:
        schema: dict[str, Any] = request.app.openapi()
        schemes = {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}}
        return schema | {
            "servers": [{"url": base_url(request).rstrip("/")}],
            "components": schema["components"] | schemes,
            "security": [] if await access.is_open() else [{"token": []}],
        }

    @router.get("/docs")
    async def docs(request: Request) -> Response:
        schema, model = await description(request), live.model
        bodies, base = _bodies(model), schema["servers"][0]["url"]
        examples = {
            (method, path): _example(
                method,
                base + re.sub(r"\{\w+\}", _variable_for(path), path),
                bodies.get(path) if method == "post" else None,
                operation.get("security", schema["security"]),
            )
            for path, operations in schema["paths"].items()
            for method, operation in operations.items()
            if (
                path in bodies if method == "post" else (method, path) != ("delete", "/v1/feedback")
            )
        }
        return HTMLResponse(template.render(schema, base=base, model=model, examples=examples))

    return router


def _bodies(model: Model) -> dict[str, object]:
    label = next((name for name in model.labels if name not in model.harmless), model.labels[0])
    comment = {"comment": {"text": _TEXT}}
    return {
        "/v1/predict": {"text": _TEXT},
        "/v1/predict/batch": {"texts": [_TEXT, "see you at six"]},
        "/v1/explain": {"text": _TEXT},
        "/v1/messages": {"text": "$TEXT", "external_id": "$POST", "author": "$AUTHOR"},
        "/v1/queue/claim": {"count": 0},
        "/v1/queue/{id}/decision": {"label": label},
        "/v1/queue/{id}/escalation": {"note": "$NOTE"},
        "/v1/queue/{id}/undo": {},
        "/v1/queue/{id}/dismissal": {},
        "/v1/erasures": {"author": "$AUTHOR"},
        "/v1/feedback": {"text": "$TEXT", "label": label, "author": "$AUTHOR"},
        "/v1/session": {"name": "$MODERATOR", "password": "$PASSWORD"},
        "/v1/moderations": {"input": _TEXT},
        "/v1alpha1/comments:analyze": comment | {"requestedAttributes": {"TOXICITY": {}}},
        "/v1alpha1/comments:suggestscore": comment
        | {"attributeScores": {"TOXICITY": {"summaryScore": {"value": 1}}}, "doNotStore": True},
    }


def _variable_for(path: str) -> str:
    names = {"queue": "$ITEM", "messages": "$POST", "cases": "$CASE", "feedback": "$CORRECTION"}
    return next((name for part, name in names.items() if f"/{part}/" in path), "")


def _example(method: str, url: str, body: object, secured: object) -> str:
    lines = [f"curl {'-X DELETE ' if method == 'delete' else ''}{_quoted(url)}"]
    lines += ['-H "Authorization: Bearer $TOKEN"'] if secured else []
    lines += [f"-d {_quoted(json.dumps(body))}"] if body is not None else []
    return " \\\n  ".join(lines)


def _quoted(text: str) -> str:
    """For a shell, which is to refuse the command while one of its variables is unset."""
    parts = enumerate(_VARIABLE.split(text))
    return "".join(f'"${{{part}:?}}"' if i % 2 else shlex.quote(part) for i, part in parts if part)
