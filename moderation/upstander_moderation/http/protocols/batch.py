"""Google's batches: one multipart request that holds many calls, each answered on its own."""

import asyncio
import email
import re
import secrets
from dataclasses import dataclass

import httpx
from fastapi import APIRouter, Request, Response
from starlette.concurrency import run_in_threadpool

from upstander_moderation import limits
from upstander_moderation.refusal import BATCH, PERSPECTIVE, Refusal

# Behind a proxy, a call's path starts with the proxy's own.
_CALL = re.compile(rf"POST [!-~]*?({PERSPECTIVE}comments:\w+)(\?[!-~]*)?(?: HTTP/1\.[01])?\s*")
_BOUNDARY = re.compile(rb"(?:^|[\r\n])--")
_INHERITED = ("host", "origin", "authorization", "x-goog-api-key")
_AT_ONCE = 64


@dataclass(frozen=True)
class _Call:
    name: str
    target: str | None
    credentials: dict[str, str]
    body: bytes


def routes() -> APIRouter:
    router = APIRouter(tags=["Perspective's protocol"])

    @router.post(BATCH, response_class=Response)
    async def batch(request: Request) -> Response:
        """Answer up to 1,000 of the calls above, sent as Google's clients batch them."""
        kind = request.headers.get("Content-Type", "")
        calls = await run_in_threadpool(_calls, kind, await request.body())
        shared = {name: request.headers[name] for name in _INHERITED if name in request.headers}
        places = asyncio.Semaphore(_AT_ONCE)
        # Through the whole application, so that each call is admitted and counted as if sent alone.
        inside = httpx.ASGITransport(request.app, client=request.scope["client"])

        async def answer(call: _Call) -> bytes:
            if call.target is None:
                refusal = Refusal(404, "a batch holds only Perspective's calls.").response(BATCH)
                return _part(call, refusal.status_code, bytes(refusal.body))
            url = httpx.URL(f"http://service{call.target}")
            url = url.copy_with(params={**request.query_params, **url.params})
            headers = httpx.Headers(shared | call.credentials, "utf-8")
            async with places:
                sent = httpx.Request("POST", url, headers=headers, content=call.body)
                reply = await inside.handle_async_request(sent)
                return _part(call, reply.status_code, await reply.aread())

        boundary = f"batch_{secrets.token_hex(16)}"
        line = f"--{boundary}".encode()
        parts = [line + part for part in await asyncio.gather(*map(answer, calls))]
        kind = f"multipart/mixed; boundary={boundary}"
        return Response(b"".join(parts) + line + b"--\r\n", media_type=kind)

    return router


def _calls(kind: str, body: bytes) -> list[_Call]:
    # The parser makes an object of each part, so they are counted before it starts.
    if len(_BOUNDARY.findall(body)) > limits.BATCH_MESSAGES + 1:
        raise Refusal(400, f"a batch may have {limits.BATCH_MESSAGES:,} calls.")
    try:
        message = email.message_from_bytes(f"Content-Type: {kind}\n\n".encode() + body)
    except RecursionError:
        message = email.message_from_bytes(b"")
    parts = list(message.walk())[1:]
    if not parts or any(part.get_content_type() != "application/http" for part in parts):
        raise Refusal(400, "a batch is multipart/mixed, and each of its parts application/http.")
    return [_call(str(p.get("Content-ID", "")), p.get_payload(decode=True)) for p in parts]


def _call(name: str, request: object) -> _Call:
    head, *body = re.split(
        rb"\r?\n\r?\n", request if isinstance(request, bytes) else b"", maxsplit=1
    )
    first, *lines = head.decode("latin-1").splitlines() or [""]
    headers = {key.lower(): value.strip() for key, _, value in (x.partition(":") for x in lines)}
    found = _CALL.fullmatch(first) if len(first) < limits.URL_CHARACTERS else None
    return _Call(
        " ".join(name.split()).strip("<>"),
        found and found[1] + (found[2] or ""),
        {key: headers[key] for key in ("authorization", "x-goog-api-key") if key in headers},
        b"".join(body),
    )


def _part(call: _Call, status: int, body: bytes) -> bytes:
    lines = ["", "Content-Type: application/http"]
    lines += [f"Content-ID: <response-{call.name}>"] if call.name else []
    lines += ["", f"HTTP/1.1 {status} {httpx.codes.get_reason_phrase(status)}"]
    lines += ["Content-Type: application/json; charset=UTF-8", f"Content-Length: {len(body)}"]
    return "\r\n".join([*lines, "", ""]).encode(errors="replace") + body + b"\r\n"
