"""The limits on a connection, tried by a site that speaks gRPC itself."""

import grpc
import pytest
from flwr.app import Message, RecordDict
from grpc_health.v1 import health_pb2, health_pb2_grpc

from tests.harness import join, until
from upstander_client.transport import dial
from upstander_common.errors import Reason
from upstander_common.formats.folders import Credentials, SiteSettings
from upstander_common.wire import codec
from upstander_server.transport.admission import CALLS_A_MINUTE
from upstander_server.transport.grid import GrpcGrid
from upstander_server.transport.sites import node_of


@pytest.fixture
def served(federation, lean):
    fed = federation(*lean, "privacy.mode=off")
    with GrpcGrid(fed.out / "server", fed.plan) as fed.grid:
        yield fed


def channel(fed, name="site-01"):
    return dial.channel(SiteSettings.of(fed.out / name), Credentials.read(fed.out / name))


def test_the_health_check_answers_until_a_site_is_over_its_rate_and_others_go_on(served):
    with channel(served) as link:
        check = health_pb2_grpc.HealthStub(link).Check
        answers = {check(health_pb2.HealthCheckRequest()).status for _ in range(CALLS_A_MINUTE)}
        assert answers == {health_pb2.HealthCheckResponse.SERVING}
        with pytest.raises(grpc.RpcError, match="calls a minute") as refusal:
            check(health_pb2.HealthCheckRequest())
    assert refusal.value.code() is grpc.StatusCode.RESOURCE_EXHAUSTED
    assert dial.describe(served.out / "site-02")[0] == served.plan


def test_a_site_that_talks_unasked_is_cut_off(served):
    with channel(served) as link:
        frames, stream = join(link)
        frames.put(b"unasked")
        with pytest.raises(grpc.RpcError, match="may only answer"):
            next(stream)
        frames.put(None)


def test_one_site_cannot_answer_for_another(served):
    with channel(served) as first, channel(served, "site-02") as second:
        (honest, asked), (forged, other) = join(first), join(second)
        until(lambda: len(served.grid.get_node_ids()) == 2)
        requests = [codec.new_message(RecordDict(), node_of(n), "train") for n in served.names[:2]]
        replies = served.grid.send_and_receive(requests, timeout=30)
        answer = codec.encode_reply(
            Message(RecordDict(), reply_to=codec.decode_request(next(asked)))
        )
        next(other)
        forged.put(answer)
        reply = next(replies)
        assert (reply.metadata.src_node_id, reply.error.code) == (
            node_of("site-02"),
            Reason.MISSHAPEN,
        )
        honest.put(answer)
        assert next(replies).has_content()
        honest.put(None)
        forged.put(None)


def test_a_second_client_for_a_site_replaces_the_first(served):
    with channel(served) as first, channel(served) as second:
        old, stream = join(first)
        until(served.grid.get_node_ids)
        new, _kept = join(second)
        with pytest.raises(grpc.RpcError, match="another client connected"):
            next(stream)
        assert served.grid.get_node_ids() == [node_of("site-01")]
        old.put(None)
        new.put(None)


def test_connections_past_the_limit_are_refused(federation, monkeypatch):
    monkeypatch.setattr("upstander_server.transport.listener._SPARE_CONNECTIONS", 1)
    fed, links = federation("privacy.mode=off", "federation.clients=1"), []
    with GrpcGrid(fed.out / "server", fed.plan), pytest.raises(grpc.RpcError):
        while len(links) < 10:
            links.append(channel(fed))
            health_pb2_grpc.HealthStub(links[-1]).Check(health_pb2.HealthCheckRequest(), timeout=5)
    for link in links:
        link.close()
    assert len(links) == 4


@pytest.mark.parametrize("greeting", [(), ((codec.PROTOCOL_KEY, "1"),)])
def test_a_site_that_speaks_protocol_1_is_told_to_upgrade_and_asked_nothing(
    served, greeting, caplog
):
    with channel(served) as link, pytest.raises(grpc.RpcError, match="Upgrade Upstander") as error:
        next(link.stream_stream(f"/{codec.SERVICE}/{codec.METHOD}")(iter([]), metadata=greeting))
    assert error.value.code() is grpc.StatusCode.PERMISSION_DENIED
    assert "Refused site-01: it speaks wire protocol 1" in caplog.text
