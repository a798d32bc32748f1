"""The client's end of the gRPC stream. A site only ever dials out."""

import queue
import random
import time

import grpc
from flwr.app import Context, RecordDict

from upstander_client.protocol.app import SiteApp
from upstander_client.transport import dial
from upstander_common.certificates import check_credentials
from upstander_common.errors import Rejected, UpstanderError
from upstander_common.formats.folders import Credentials
from upstander_common.wire import codec

_LONGEST_PAUSE = 5.0
_LAST_WORD_SECONDS = 2.0


def take_part(app: SiteApp, patience: float = 600) -> None:
    """Answer the server until the final model arrives, or it is away for `patience` seconds."""
    site = app.responder.site
    if warning := check_credentials(site.credentials, "this site's"):
        site.log.warning("%s", warning)
    away_since, pause, route = time.monotonic(), 0.1, dial.route(site.settings)
    while True:
        heard, problem = _converse(app)
        if app.fatal:
            raise app.fatal
        if app.responder.final is not None:
            app.responder.wrap_up()
            return
        if heard:
            away_since, pause = time.monotonic(), 0.1
        if pause == 0.1:
            site.log.info("Waiting for the server at %s (%s).", route, problem)
        if time.monotonic() - away_since > patience:
            raise UpstanderError(
                f"no answer from the server at {route} for {patience:g} s "
                f"({problem}). Check that it is running, then try upstander doctor."
            )
        time.sleep(pause * random.uniform(0.5, 1))
        pause = min(2 * pause, _LONGEST_PAUSE)


def _converse(app: SiteApp) -> tuple[bool, str]:
    """One connection. Whether the server was heard from, and what ended it."""
    site = app.responder.site
    keys = site.credentials = Credentials.read(site.folder)
    context = Context(0, 0, {}, RecordDict(), {})
    replies: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
    heard, pieces = False, codec.Pieces(codec.MAX_REQUEST_BYTES)
    with dial.channel(site.settings, keys) as channel:
        call = channel.stream_stream(f"/{codec.SERVICE}/{codec.METHOD}")
        stream = call(iter(replies.get, None), metadata=codec.GREETING)
        try:
            for piece in stream:
                if not heard and codec.is_outdated(stream.initial_metadata()):
                    raise UpstanderError(
                        "the server speaks wire protocol 1, which is no longer spoken. "
                        "Ask the coordinator to upgrade Upstander."
                    )
                heard = True
                if (frame := pieces.add(piece)) is None:
                    continue
                # Each of these can be hundreds of megabytes, so none outlives its use.
                request, frame = codec.decode_request(frame), None
                answer = app(request, context)
                reply = codec.encode_reply(answer)
                del request, answer
                if len(reply) > codec.LARGE_REPLY_BYTES:
                    replies.put(codec.LARGE_FOLLOWS)
                for part in codec.in_pieces(reply):
                    replies.put(part)
                del reply
                if app.fatal or app.responder.final is not None:
                    replies.put(None)
                    _let_the_last_reply_leave(stream)
                    break
            return heard, "the server closed the connection"
        except grpc.RpcError as error:
            if Credentials.read(site.folder) != keys:
                return heard, "this site's certificate was renewed"
            return heard, dial.cause(error)
        except Rejected:
            return False, "the server sent a request that cannot be read"
        finally:
            replies.put(None)


def _let_the_last_reply_leave(stream: "grpc.Future[bytes]") -> None:
    deadline = time.monotonic() + _LAST_WORD_SECONDS
    while not stream.done() and time.monotonic() < deadline:
        time.sleep(0.02)
