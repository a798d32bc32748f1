"""Flower messages to and from the frames of `wire.proto`."""

import time

from flwr.app import Error, Message, Metadata, RecordDict
from flwr.common.serde import recorddict_from_proto, recorddict_to_proto
from flwr.proto.recorddict_pb2 import RecordDict as RecordDictProto
from google.protobuf.message import DecodeError

from upstander_common.errors import Reason, Rejected
from upstander_common.plan import MAX_VALUES
from upstander_common.wire_pb2 import Reply, Request

SERVICE = "upstander.v1.Federation"
METHOD = "Join"
MAX_REQUEST_BYTES = 4 * MAX_VALUES + 10_000_000
KEEPALIVE = (
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.keepalive_timeout_ms", 30_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", 10_000),
)
_TIME_TO_LIVE = 30 * 86_400.0


def new_message(content: RecordDict, node: int, message_type: str, message_id: str = "") -> Message:
    """Outside Flower's own runtime a message needs its metadata spelled out."""
    metadata = Metadata(0, message_id, 0, node, "", "", time.time(), _TIME_TO_LIVE, message_type)
    return Message(content, metadata=metadata)  # type: ignore[call-overload,no-any-return]


def error_reply(reason: Reason, request: Message) -> Message:
    return Message(Error(int(reason)), reply_to=request)


def encode_request(message: Message, request_id: int) -> bytes:
    content = recorddict_to_proto(message.content).SerializeToString()
    frame = Request(id=request_id, type=message.metadata.message_type, content=content)
    return frame.SerializeToString()


def decode_request(data: bytes) -> Message:
    try:
        frame = Request.FromString(data)
        return new_message(_content(frame.content), 0, frame.type, str(frame.id))
    except (DecodeError, ValueError, TypeError) as error:
        raise Rejected(Reason.MISSHAPEN) from error


def encode_reply(reply: Message) -> bytes:
    frame = Reply(id=int(reply.metadata.reply_to_message_id or 0))
    if reply.has_error():
        frame.error = Reason.of(reply.error.code)
    else:
        frame.content = recorddict_to_proto(reply.content).SerializeToString()
    return frame.SerializeToString()


def decode_reply(data: bytes, request_id: int) -> RecordDict:
    try:
        frame = Reply.FromString(data)
        content = _content(frame.content)
    except (DecodeError, ValueError, TypeError) as error:
        raise Rejected(Reason.MISSHAPEN) from error
    if frame.id != request_id:
        raise Rejected(Reason.MISSHAPEN)
    if frame.error:
        raise Rejected(Reason.of(frame.error))
    return content


def _content(data: bytes) -> RecordDict:
    return recorddict_from_proto(RecordDictProto.FromString(data))
