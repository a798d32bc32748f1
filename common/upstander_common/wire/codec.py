"""Flower messages to and from the frames of `wire.proto`."""

import time
from collections.abc import Iterable, Iterator

from flwr.app import Error, Message, Metadata, RecordDict
from flwr.common.serde import recorddict_from_proto, recorddict_to_proto
from flwr.proto.recorddict_pb2 import RecordDict as RecordDictProto
from google.protobuf.message import DecodeError

from upstander_common.errors import Reason, Rejected
from upstander_common.plan import MAX_VALUES
from upstander_common.wire.wire_pb2 import Piece, Reply, Request

SERVICE = "upstander.v1.Federation"
METHOD = "Join"
DESCRIBE = "Describe"
# Each end greets the other with its protocol. One that names none speaks protocol 1.
PROTOCOL_KEY, PROTOCOL = "upstander-protocol", 2
GREETING = ((PROTOCOL_KEY, str(PROTOCOL)),)
MAX_REQUEST_BYTES = 4 * MAX_VALUES + 10_000_000
PIECE_BYTES = 4_000_000
_SHORT_PIECE_BYTES = 250_000
MAX_FRAME_BYTES = PIECE_BYTES + 100
KEEPALIVE = (
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 10_000),
    # Without this, gRPC waits a minute for a ping's answer, whatever the timeout above says.
    ("grpc.http2.ping_timeout_ms", 10_000),
    # Otherwise gRPC takes in whole updates that nobody is ready for, and pings wait behind them.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
)
LARGE_REPLY_BYTES = 65_536
LARGE_FOLLOWS = Reply(large_follows=True).SerializeToString()
_PIECE_TAG = Piece(data=b" ").SerializeToString()[:1]
# The text of every error that a site raises, which tells its codes from Flower's own.
OWN_ERROR = "upstander"
# Values in a message other than its arrays and bytes. A secure sum has one for each site.
_MAX_FIELDS = 50_000
# Longer than any wait that a plan can set. Flower's own default is 12 hours.
TIME_TO_LIVE = 30 * 86_400.0


class Pieces:
    """Puts a frame together again, and refuses it as soon as it is over `most_bytes`."""

    def __init__(self, most_bytes: int) -> None:
        self._most, self._parts, self._size = most_bytes, list[bytes](), 0

    def add(self, frame: bytes) -> bytes | None:
        """The whole frame, once it is there."""
        if not (self._parts or frame.startswith(_PIECE_TAG)):
            return frame
        try:
            piece = Piece.FromString(frame)
        except DecodeError as error:
            raise Rejected(Reason.MISSHAPEN) from error
        self._parts.append(piece.data)
        self._size += len(self._parts[-1])
        if self._size > self._most:
            raise Rejected(Reason.TOO_LARGE)
        if not piece.last:
            if len(self._parts[-1]) <= LARGE_REPLY_BYTES:
                raise Rejected(Reason.MISSHAPEN)
            return None
        parts, self._parts, self._size = self._parts, [], 0
        return b"".join(parts)


def in_pieces(frame: bytes) -> Iterator[bytes]:
    """A ping then waits behind one piece and not a whole update, so a slow link is not taken for a
    dead one. The last piece is small, because gRPC keeps what it last wrote to a connection until
    it next writes there.
    """
    if len(frame) <= LARGE_REPLY_BYTES:
        yield frame
        return
    # Each piece costs a round trip, and a whole encoder needs a fast link anyway.
    start, size = 0, _SHORT_PIECE_BYTES if len(frame) <= PIECE_BYTES else PIECE_BYTES
    while len(frame) - start > LARGE_REPLY_BYTES:
        yield Piece(data=frame[start : start + size]).SerializeToString()
        start += size
    yield Piece(data=frame[start:], last=True).SerializeToString()


def is_outdated(greeting: Iterable[tuple[str, str]]) -> bool:
    """A server can make a client of protocol 1 spend more ε than that client prints."""
    return dict(greeting).get(PROTOCOL_KEY, "1") in map(str, range(PROTOCOL))


def new_message(content: RecordDict, node: int, message_type: str, message_id: str = "") -> Message:
    """Outside Flower's own runtime a message needs its metadata spelled out."""
    metadata = Metadata(0, message_id, 0, node, "", "", time.time(), TIME_TO_LIVE, message_type)
    return Message(content, metadata=metadata)  # type: ignore[call-overload,no-any-return]


def error_reply(reason: Reason, request: Message) -> Message:
    return Message(Error(int(reason), OWN_ERROR), reply_to=request)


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
    return _frame(reply, int(reply.metadata.reply_to_message_id or 0)).SerializeToString()


def reply_bytes(reply: Message) -> int:
    """Its size as a frame. A SuperLink's ids are not numbers, and count as 0."""
    key = reply.metadata.reply_to_message_id
    return _frame(reply, int(key) if key.isdecimal() and len(key) <= 20 else 0).ByteSize()


def _frame(reply: Message, request_id: int) -> Reply:
    if reply.has_error():
        return Reply(id=request_id, error=Reason.of(reply.error.code))
    return Reply(id=request_id, content=recorddict_to_proto(reply.content).SerializeToString())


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
    content, fields = RecordDictProto.FromString(data), 0
    for item in content.items:
        records = (item.array_record, item.metric_record, item.config_record)
        fields += 1 + sum(len(record.items) for record in records)
        if fields > _MAX_FIELDS:
            raise ValueError("too many fields")
    try:
        return recorddict_from_proto(content)
    except Exception as error:
        # Flower's decoder expects a sound message, and fails on another in many ways.
        raise ValueError("not a record") from error
