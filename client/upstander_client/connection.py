"""The client's end of the gRPC stream. A site only ever dials out."""

import queue
import random
import time

import grpc
from flwr.app import Context, RecordDict

from upstander_client.app import SiteApp
from upstander_common import wire
from upstander_common.errors import Rejected, UpstanderError

_LONGEST_PAUSE = 5.0
_LAST_WORD_SECONDS = 2.0


def take_part(app: SiteApp, patience: float = 600) -> None:
    """Answer the server until the final model arrives, or it is away for `patience` seconds."""
    site = app.responder.site
    away_since, pause = time.monotonic(), 0.1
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
            site.log.info("Waiting for the server at %s (%s).", site.settings.target, problem)
        if time.monotonic() - away_since > patience:
            raise UpstanderError(
                f"no answer from the server at {site.settings.target} for {patience:g} s "
                f"({problem}). Check that it is running, and that this folder is from its init."
            )
        time.sleep(pause * random.uniform(0.5, 1))
        pause = min(2 * pause, _LONGEST_PAUSE)


def _converse(app: SiteApp) -> tuple[bool, str]:
    """One connection. Whether the server was heard from, and what ended it."""
    site = app.responder.site
    keys = site.credentials
    credentials = grpc.ssl_channel_credentials(keys.authority, keys.key, keys.certificate)
    options = (*wire.KEEPALIVE, ("grpc.max_receive_message_length", wire.MAX_REQUEST_BYTES))
    context = Context(0, 0, {}, RecordDict(), {})
    replies: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
    heard = False
    with grpc.secure_channel(site.settings.target, credentials, options) as channel:
        stream = channel.stream_stream(f"/{wire.SERVICE}/{wire.METHOD}")(iter(replies.get, None))
        try:
            for frame in stream:
                heard = True
                replies.put(wire.encode_reply(app(wire.decode_request(frame), context)))
                if app.fatal or app.responder.final is not None:
                    replies.put(None)
                    _let_the_last_reply_leave(stream)
                    break
            return heard, "the server closed the connection"
        except grpc.RpcError as error:
            if error.code() in (grpc.StatusCode.PERMISSION_DENIED, grpc.StatusCode.ABORTED):
                raise UpstanderError(f"the server says: {str(error.details())[:300]!r}") from None
            return heard, str(error.details()).rpartition("last error: ")[2][:200]
        except Rejected:
            return False, "the server sent a request that cannot be read"
        finally:
            replies.put(None)


def _let_the_last_reply_leave(stream: "grpc.Future[bytes]") -> None:
    deadline = time.monotonic() + _LAST_WORD_SECONDS
    while not stream.done() and time.monotonic() < deadline:
        time.sleep(0.02)
