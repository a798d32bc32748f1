"""`admit`: the authority answers its invitations itself, so the server never needs its key."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import grpc

from upstander.provision import invitations
from upstander.provision.certificates import Authority, key_pem, new_key
from upstander.provision.enrolment import MAX_REQUEST_BYTES
from upstander.provision.folders import listening_on
from upstander.provision.register import Invited, issued
from upstander_common.errors import UpstanderError
from upstander_common.formats.folders import Address

log = logging.getLogger("upstander.admit")

CALLS_A_MINUTE = 30
_CONNECTIONS = 64
_LOOK_SECONDS, _GRACE_SECONDS = 0.5, 5
_OPTIONS = (
    ("grpc.max_receive_message_length", MAX_REQUEST_BYTES),
    ("grpc.max_allowed_incoming_connections", _CONNECTIONS),
    ("grpc.max_concurrent_streams", 1),
    ("grpc.server_handshake_timeout_ms", 10_000),
    ("grpc.max_connection_age_ms", 10_000),
    ("grpc.max_connection_age_grace_ms", 10_000),
    ("grpc.so_reuseport", 0),
)


def admit(federation: Path) -> None:
    """Listens for only as long as an invitation is open."""
    issued(federation)
    if not (waiting := Invited.of(federation).open):
        raise UpstanderError(f"{federation} has no open invitation. Write one: upstander invite.")
    addresses = {site.authority_at for site in waiting.values()}
    with answering(federation, addresses):
        places = ", ".join(sorted(address.target for address in addresses))
        log.info("Waiting at %s for %s.", places, ", ".join(waiting))
        while any(s.authority_at in addresses for s in Invited.of(federation).open.values()):
            time.sleep(_LOOK_SECONDS)
    late = [
        n for n, s in Invited.of(federation).sites.items() if n in waiting and not s.certificate
    ]
    if late:
        raise UpstanderError(f"{', '.join(late)} did not join. See upstander enrol list.")
    log.info("No invitation is open any more.")


@contextmanager
def answering(federation: Path, addresses: Iterable[Address]) -> Iterator[None]:
    """Its own TLS key is made afresh, and is never written down."""
    authority, key = Authority.read(federation / "authority"), new_key()
    certificate = authority.for_server(invitations.AUTHORITY_NAME, key.public_key())
    tls = grpc.ssl_server_credentials([(key_pem(key), certificate)])
    methods = {invitations.METHOD: grpc.unary_unary_rpc_method_handler(_Handler(federation))}
    service = grpc.method_handlers_generic_handler(invitations.SERVICE, methods)
    server = grpc.server(ThreadPoolExecutor(_CONNECTIONS), [service], options=_OPTIONS)
    for target in {Address(host=listening_on(a.host), port=a.port).target for a in addresses}:
        try:
            server.add_secure_port(target, tls)
        except RuntimeError:
            raise UpstanderError(
                f"cannot listen on {target}. If upstander admit is running already, it answers "
                "new invitations too. Otherwise free the port, or invite again with --port."
            ) from None
    server.start()
    try:
        yield
    finally:
        server.stop(_GRACE_SECONDS).wait()


class _Handler:
    """Calls are limited by address, so that a stranger's use up nobody else's."""

    def __init__(self, federation: Path) -> None:
        self._federation, self._lock = federation, threading.Lock()
        self._calls, self._since = Counter[str](), time.monotonic()

    def __call__(self, request: bytes, call: grpc.ServicerContext) -> bytes:
        caller = call.peer().rpartition(":")[0]
        if self._count(caller) > CALLS_A_MINUTE:
            limit = f"an address may make {CALLS_A_MINUTE} calls a minute."
            call.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, limit)
        secret = str(dict(call.invocation_metadata()).get(invitations.SECRET_KEY, ""))
        try:
            name, certificate = invitations.redeem(self._federation, secret, request)
        except invitations.RefusedError as refusal:
            log.warning("Refused %s: %s", caller, refusal)
            call.abort(grpc.StatusCode.PERMISSION_DENIED, str(refusal))
        except Exception as error:  # gRPC would send its text to the caller.
            log.error("Could not answer %s: %s", caller, error)
            call.abort(grpc.StatusCode.INTERNAL, "something failed here, and the log says what.")
        log.info("%s joined, from %s.", name, caller)
        return certificate

    def _count(self, caller: str) -> int:
        with self._lock:
            if (now := time.monotonic()) - self._since > 60:
                self._calls, self._since = Counter(), now
            self._calls[caller] += 1
            return self._calls[caller]
