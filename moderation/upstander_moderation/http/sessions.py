"""Signing in and out. A session is a bearer token and no cookie, so no other site can use it."""

from dataclasses import dataclass

from fastapi import APIRouter, Request
from pydantic import BaseModel, ConfigDict, Field

from upstander_moderation import limits
from upstander_moderation.http.access import SESSION, bearer
from upstander_moderation.refusal import Refusal
from upstander_moderation.store.accounts import Accounts, TooManyGuessesError
from upstander_moderation.strings import Short, Text


class SignIn(BaseModel):
    model_config = ConfigDict(extra="forbid")
    name: Short
    password: Text = Field(max_length=limits.LONGEST_PASSWORD)


@dataclass
class Session:
    token: str
    seconds: int


@dataclass
class SignedOut:
    signed_out: bool


def routes(accounts: Accounts) -> APIRouter:
    router = APIRouter(tags=["Moderators"])

    @router.post(SESSION, openapi_extra={"security": []})
    def sign_in(body: SignIn, request: Request) -> Session:
        """Sign in. Send the `token` as a bearer token, until its `seconds` are over."""
        if request.headers.get("Sec-Fetch-Site", "same-origin") != "same-origin":
            raise Refusal(403, "other web pages may not call this service.")
        try:
            token = accounts.sign_in(body.name, body.password, request.scope["client"][0])
        except TooManyGuessesError as error:
            wait = {"Retry-After": str(limits.GUESS_SECONDS)}
            raise Refusal(429, str(error), headers=wait) from None
        if token is None:
            raise Refusal(401, "the name or the password is wrong.")
        return Session(token, limits.SESSION_SECONDS)

    @router.delete(SESSION)
    def sign_out(request: Request) -> SignedOut:
        """End the session whose token is sent."""
        accounts.sign_out(bearer(request.headers))
        return SignedOut(True)

    return router
