"""One kind of refusal, in the shape that each protocol's clients expect."""

import json
import logging
import time
import traceback
from collections.abc import Mapping

from starlette.exceptions import HTTPException
from starlette.responses import Response

OPENAI = "/v1/moderations"
PERSPECTIVE = "/v1alpha1/"
BATCH = "/batch"

_QUIET_SECONDS = 60
_warned: dict[str, float] = {}

_GOOGLE_STATUS = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    408: "DEADLINE_EXCEEDED",
    429: "RESOURCE_EXHAUSTED",
    500: "INTERNAL",
    503: "UNAVAILABLE",
}
_OPENAI_CODE = {401: "invalid_api_key", 429: "rate_limit_exceeded"}
_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    408: {"Connection": "close"},
    429: {"Retry-After": "1"},
    503: {"Retry-After": "5"},
}


class Refusal(HTTPException):
    """`message` quotes no user's message. `kind` and `more` are Perspective's error details."""

    def __init__(
        self,
        status: int,
        message: str,
        field: str | None = None,
        kind: str = "INVALID_REQUEST",
        more: Mapping[str, object] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(status, message, headers or _HEADERS.get(status))
        self.field, self.kind, self.more = field, kind, more or {}

    def response(self, path: str) -> Response:
        status = self.status_code
        if status in (429, 503):
            warn_seldom(f"Refusing requests with a {status}: {self.detail}")
        error: dict[str, object] = {"message": self.detail}
        if path == OPENAI:
            kind = "server_error" if status >= 500 else "invalid_request_error"
            error |= {"type": kind, "param": self.field, "code": _OPENAI_CODE.get(status)}
        elif path.startswith((PERSPECTIVE, BATCH)):
            status = 400 if status == 413 else status
            error |= {"code": status, "status": _GOOGLE_STATUS.get(status, "INVALID_ARGUMENT")}
            if status == 400:
                source = "type.googleapis.com/google.commentanalyzer.v1alpha1.Error"
                error["details"] = [{"@type": source, "errorType": self.kind, **self.more}]
        return Response(json.dumps({"error": error}), status, self.headers, "application/json")


def warn_seldom(words: str) -> None:
    """Once a minute for the same words, so that a flood of refusals does not fill the disk."""
    now = time.monotonic()
    if now >= _warned.get(words, 0):
        _warned[words] = now + _QUIET_SECONDS
        logging.getLogger("upstander.serve").warning("%s", words)


def log_failure(error: BaseException) -> None:
    """Where it happened, without the exception's own words, which can quote a message."""
    frames = "".join(traceback.format_tb(error.__traceback__))
    logging.getLogger("upstander.serve").error("%s at:\n%s", type(error).__name__, frames)
