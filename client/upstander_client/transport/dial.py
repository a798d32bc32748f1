"""A site's channel to the server, and the questions that cost it nothing. No torch is needed."""

import random
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from upstander_client.transport.proxy import proxy_for
from upstander_common.errors import Rejected, UpstanderError
from upstander_common.formats.folders import Address, Credentials, SiteSettings
from upstander_common.formats.versions import version_of
from upstander_common.plan import ResolvedPlan
from upstander_common.wire import codec, messages
from upstander_common.wire.wire_pb2 import Description

_ANSWER_SECONDS = 10
_POLL_SECONDS = 5.0


class NoAnswerError(UpstanderError):
    """The server may only be away."""


def channel(settings: SiteSettings, keys: Credentials) -> grpc.Channel:
    credentials = grpc.ssl_channel_credentials(keys.authority, keys.key, keys.certificate)
    return open_channel(settings, credentials)


def open_channel(
    address: Address, credentials: grpc.ChannelCredentials, *more: tuple[str, str]
) -> grpc.Channel:
    proxy = proxy_for(address.host)
    options = (
        *more,
        *codec.KEEPALIVE,
        ("grpc.http_proxy", proxy.url) if proxy else ("grpc.enable_http_proxy", 0),
        ("grpc.max_receive_message_length", codec.MAX_FRAME_BYTES),
        # A shared pool would hand a new channel the last one's dead connection.
        ("grpc.use_local_subchannel_pool", 1),
    )
    return grpc.secure_channel(address.target, credentials, options)


def route(settings: Address) -> str:
    """The server's address, and the proxy on the way to it if there is one."""
    proxy = proxy_for(settings.host)
    return f"{settings.target} through {proxy}" if proxy else settings.target


def cause(error: grpc.RpcError) -> str:
    """Why a call failed. Raises if the server has turned this site away for good."""
    if error.code() in (grpc.StatusCode.PERMISSION_DENIED, grpc.StatusCode.ABORTED):
        raise UpstanderError(f"the server says: {str(error.details())[:300]!r}") from None
    words = str(error.details()).rpartition("last error: ")[2][:200]
    return "".join(filter(str.isprintable, words))


def describe(folder: Path) -> tuple[ResolvedPlan, float]:
    """The server's plan, and its clock."""
    with _calling(folder) as link:
        call = link.unary_unary(f"/{codec.SERVICE}/{codec.DESCRIBE}", None, Description.FromString)
        description = call(b"", timeout=_ANSWER_SECONDS)
    try:
        return messages.parse_plan(description.plan), description.time
    except Rejected as error:
        raise UpstanderError(f"{error} Check that both ends run the same version.") from None


def wait_for_new_run(folder: Path, last: str = "") -> str:
    """Until the server offers a run, other than `last`, whose model this site has never had."""
    while True:
        with suppress(NoAnswerError):
            run = describe(folder)[0].resolved.run
            if run != last and not version_of(folder, run):
                return run
        time.sleep(_POLL_SECONDS * random.uniform(0.5, 1))


def check_health(folder: Path) -> None:
    with _calling(folder) as link:
        request = health_pb2.HealthCheckRequest()
        health_pb2_grpc.HealthStub(link).Check(request, timeout=_ANSWER_SECONDS)


@contextmanager
def _calling(folder: Path) -> Iterator[grpc.Channel]:
    settings = SiteSettings.of(folder)
    with channel(settings, Credentials.read(folder)) as link:
        try:
            yield link
        except grpc.RpcError as error:
            raise NoAnswerError(f"no answer from {route(settings)} ({cause(error)}).") from None
