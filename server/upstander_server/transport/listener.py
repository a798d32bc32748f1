"""The gRPC server, with mutual TLS. All of this runs on the grid's event loop."""

import asyncio
import itertools
import logging
import sys
import time
from datetime import UTC, datetime
from typing import Any

import grpc
from cryptography import x509
from grpc_health.v1 import health_pb2

from upstander_common.certificates import common_name
from upstander_common.errors import UpstanderError
from upstander_common.plan import ResolvedPlan
from upstander_common.wire import codec
from upstander_common.wire.wire_pb2 import Description
from upstander_server.transport.admission import Admission, Refusal
from upstander_server.transport.link import Link, Window

log = logging.getLogger("upstander.server")

_SPARE_CONNECTIONS = 256
_CHECK_SECONDS = 1.0
_LOOKS_A_REVIEW = 600


def _allow_files(count: int) -> None:
    """Each connection is one, and a process is usually started with room for only 1,024."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < count:
            allowed = count if hard == resource.RLIM_INFINITY else min(count, hard)
            resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))


class Listener:
    """`links` holds the connected sites, by the names in their certificates."""

    def __init__(self, admission: Admission, plan: ResolvedPlan) -> None:
        self.links: dict[str, Link] = {}
        self._admission, self._plan = admission, plan
        self._windows = Window(), Window()
        self._presented = admission.credentials

    async def start(self) -> int:
        settings, federation = self._admission.settings, self._plan.federation
        connections = 2 * max(len(settings.sites), federation.clients) + _SPARE_CONNECTIONS
        _allow_files(connections + _SPARE_CONNECTIONS)
        options = (
            *codec.KEEPALIVE,
            ("grpc.max_receive_message_length", codec.MAX_FRAME_BYTES),
            ("grpc.max_allowed_incoming_connections", connections),
            ("grpc.max_concurrent_streams", 2),
            # After a restart every site calls at once. Left to itself, gRPC cancels calls when a
            # thousand are waiting to be taken, or one has waited for 30 seconds.
            ("grpc.server.max_pending_requests", 2 * connections),
            ("grpc.server.max_pending_requests_hard_limit", 2 * connections),
            ("grpc.server_max_unrequested_time_in_server", 3600),
            ("grpc.server_handshake_timeout_ms", 20_000),
            ("grpc.max_connection_idle_ms", 60_000),
            # What each site can send before the server has room for its update.
            ("grpc.http2.lookahead_bytes", 16_384),
            # Otherwise each connection keeps a read buffer as large as its largest update.
            ("grpc.experimental.tcp_max_read_buffer_size", 32_768),
            ("grpc.so_reuseport", 0),
        )
        methods = {
            codec.SERVICE: {
                codec.METHOD: grpc.stream_stream_rpc_method_handler(self._join),
                codec.DESCRIBE: grpc.unary_unary_rpc_method_handler(self._describe),
            },
            "grpc.health.v1.Health": {"Check": grpc.unary_unary_rpc_method_handler(self._check)},
        }
        services = [grpc.method_handlers_generic_handler(*pair) for pair in methods.items()]
        self._server = grpc.aio.server(handlers=services, options=options)
        tls = grpc.dynamic_ssl_server_credentials(self._tls(), self._renewed_tls, True)
        try:
            port: int = self._server.add_secure_port(settings.target, tls)
        except RuntimeError:
            raise UpstanderError(
                f"cannot listen on {settings.target}. Check that the port is free."
            ) from None
        await self._server.start()
        self._watching = asyncio.create_task(self._watch())
        return port

    async def stop(self, refusal: Refusal | None) -> None:
        """Without a refusal the sites take this for an outage, and wait for the server's return."""
        self._watching.cancel()
        links, self.links = self.links, {}
        for link in links.values():
            link.close(refusal)
        await self._server.stop(0.5)

    def _tls(self) -> Any:
        keys = self._presented = self._admission.credentials
        pairs = [(keys.key, keys.certificate)]
        return grpc.ssl_server_certificate_configuration(pairs, keys.authority)

    def _renewed_tls(self) -> Any:
        return None if self._presented == self._admission.credentials else self._tls()

    async def _watch(self) -> None:
        """Judging thousands of certificates takes a while, so it is not done at every look."""
        judged_by = self._admission.settings
        for look in itertools.count(1):
            await asyncio.sleep(_CHECK_SECONDS)
            self._admission.refresh()
            everyone = self._admission.settings is not judged_by or look % _LOOKS_A_REVIEW == 0
            judged_by, now = self._admission.settings, datetime.now(UTC)
            for link in self.links.values():
                due = everyone or link.expires < now
                if due and (refusal := self._admission.objection(link.certificate)):
                    link.close(refusal)

    async def _admitted(self, call: Any) -> x509.Certificate:
        certificate = x509.load_pem_x509_certificate(call.auth_context()["x509_pem_cert"][0])
        self._admission.refresh()
        if refusal := self._admission.admit(certificate):
            await call.abort(*refusal)
        return certificate

    async def _describe(self, _: bytes, call: Any) -> bytes:
        await self._admitted(call)
        # A null for a key that an older site does not know would make it refuse the plan.
        plan = self._plan.model_dump_json(exclude_none=True)
        return Description(plan=plan, time=time.time()).SerializeToString()

    async def _check(self, _: bytes, call: Any) -> bytes:
        await self._admitted(call)
        return bytes(health_pb2.HealthCheckResponse(status="SERVING").SerializeToString())

    async def _join(self, _: object, stream: Any) -> None:
        certificate = await self._admitted(stream)
        name = common_name(certificate)
        if refusal := self._admission.greet(name, stream.invocation_metadata()):
            await stream.abort(*refusal)
        # The newer connection wins: the older may be a dead link that is not yet noticed.
        if older := self.links.get(name):
            older.close((grpc.StatusCode.ABORTED, "another client connected as this site."))
        budget = self._plan.federation.max_update_bytes
        link = self.links[name] = Link(stream, certificate, budget, self._windows)
        log.info("%s connected.", name)
        try:
            refusal = await link.run()
        finally:
            if self.links.get(name) is link:
                del self.links[name]
                log.info("%s disconnected.", name)
        if refusal:
            await stream.abort(*refusal)
