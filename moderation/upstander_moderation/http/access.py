"""Who is calling, and what they may do."""

import asyncio
import hmac
import ipaddress
import re
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from starlette.datastructures import Headers, QueryParams
from starlette.requests import Request
from starlette.types import Scope

from upstander_moderation.refusal import BATCH, OPENAI, PERSPECTIVE, Refusal
from upstander_moderation.store import StoreError
from upstander_moderation.store.accounts import LOCAL_USER, TOKEN_HOLDER, Accounts, Caller

SESSION = "/v1/session"

# These hold no data. Each call inside a batch is admitted on its own.
_OPEN = re.compile(
    rf"/|/docs|/openapi\.json|/health|/\$discovery/rest|/page/[\w.]+|{BATCH}|{SESSION}"
)
_FOR_KEYS = re.compile(
    r"/v1/(?:predict|predict/batch|explain|messages|messages/.+)|/metrics"
    rf"|{OPENAI}|{PERSPECTIVE}comments:\w+"
)
_HOST = re.compile(r"\[?(.*?)\]?(?::\d+)?")
_FORWARDING = re.compile(r"forwarded|x-forwarded-.+|x-real-ip|via|.+-(?:client|connecting)-ip")
_REMEMBERED_SECONDS = 1


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def bearer(headers: Headers) -> str:
    scheme, _, credential = headers.get("Authorization", "").partition(" ")
    return credential.strip() if scheme.lower() == "bearer" else ""


class Access:
    """A route is for moderators alone unless it is listed above.

    Guarantee: nobody is let in unasked but on loopback, with no token and no account.
    """

    def __init__(self, accounts: Accounts, token: str | None, on_loopback: bool = True) -> None:
        self.accounts, self._token = accounts, token
        self._may_be_open = on_loopback and token is None
        self._known: dict[str, tuple[float, Any]] = {"": (0, accounts.exist())}

    async def is_open(self, quickly: bool = True) -> bool:
        return self._may_be_open and not await self._look_up("", self.accounts.exist, quickly)

    async def admit(self, scope: Scope) -> Caller | None:
        headers, path = Headers(scope=scope), scope["path"]
        public, for_keys = bool(_OPEN.fullmatch(path)), bool(_FOR_KEYS.fullmatch(path))
        try:
            if await self.is_open(quickly=public or for_keys):
                _check_local(headers)
                # Left to its defaults, nginx adds no header, but it speaks HTTP/1.0.
                old = scope["http_version"] == "1.0" and not (public or for_keys)
                if path != "/health" and (old or any(map(_FORWARDING.fullmatch, headers))):
                    raise Refusal(
                        403,
                        "this request came through a proxy, and the service has no account, so "
                        "anyone could read the queue. Run upstander accounts add.",
                    )
                return LOCAL_USER
            if public:
                return None
            query = QueryParams(scope["query_string"])
            offers = [bearer(headers), headers.get("X-Goog-Api-Key", ""), query.get("key", "")]
            caller = await self._caller(list(filter(None, offers)), for_keys)
        except StoreError as error:
            raise Refusal(503, str(error)) from None
        if caller.kind == "key" and not for_keys:
            raise Refusal(403, "a key can submit and score messages. This needs a moderator.")
        return caller

    async def _caller(self, offers: list[str], quickly: bool) -> Caller:
        token = (self._token or "").encode()
        if any(hmac.compare_digest(offer.encode(), token) for offer in offers):
            return TOKEN_HOLDER
        for offer in offers:
            caller: Caller = await self._look_up(
                offer, partial(self.accounts.holder, offer), quickly
            )
            if caller:
                return caller
        raise Refusal(
            401, 'the token or key is missing or wrong. Send "Authorization: Bearer TOKEN".'
        )

    async def _look_up(self, name: str, find: Callable[[], Any], quickly: bool) -> Any:
        """Scoring needs no database, so it goes by the last answer while one is busy or down."""
        now = time.monotonic()
        if quickly and name in self._known:
            asked, found = self._known[name]
            if now - asked < _REMEMBERED_SECONDS:
                return found
            self._known[name] = (now, found)
            try:
                found = await asyncio.wait_for(asyncio.to_thread(find), _REMEMBERED_SECONDS)
            except (StoreError, TimeoutError):
                return found
        else:
            found = await asyncio.to_thread(find)
        self._known.pop(name, None)
        if not name or (found and found.kind == "key"):
            self._known[name] = (now, found)
        return found


def require_lead(request: Request) -> None:
    if not request.user.lead:
        raise Refusal(403, "only a lead may do this. The operator can make you one.")


def _check_local(headers: Headers) -> None:
    """Any web page can send to loopback, or point its own name there. A token is never sent so."""
    host = headers.get("Host", "")
    name = _HOST.fullmatch(host)
    if not (name and is_loopback(name[1])):
        raise Refusal(
            403,
            "without a token or an account, this service answers only as localhost. "
            "Set UPSTANDER_TOKEN, or run upstander accounts add.",
        )
    if headers.get("Origin", f"http://{host}") not in (f"http://{host}", f"https://{host}"):
        raise Refusal(403, "other web pages may not call this service.")
