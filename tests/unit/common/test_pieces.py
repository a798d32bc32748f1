import numpy as np
import pytest

from upstander_common.errors import Reason, Rejected
from upstander_common.wire import codec
from upstander_common.wire.wire_pb2 import Piece


@pytest.mark.parametrize("size", [10, 65_537, 250_001, 10**6, 4 * 10**6, 4 * 10**6 + 1, 8 * 10**6])
def test_a_frame_of_any_size_comes_through_whole(size):
    frame, pieces = b"\x08" + np.random.default_rng(0).bytes(size - 1), codec.Pieces(size)
    for _ in range(2):
        parts = list(codec.in_pieces(frame))
        assert max(map(len, parts)) <= codec.MAX_FRAME_BYTES
        assert [pieces.add(part) for part in parts] == [None] * (len(parts) - 1) + [frame]
    assert len(parts[-1]) < 66_000
    assert size > codec.PIECE_BYTES or max(map(len, parts)) < 251_000


@pytest.mark.parametrize(
    ("size", "reason"), [(codec.PIECE_BYTES, Reason.TOO_LARGE), (1, Reason.MISSHAPEN)]
)
def test_endless_pieces_are_refused_at_once(size, reason):
    pieces, piece = codec.Pieces(2 * codec.PIECE_BYTES), Piece(data=bytes(size)).SerializeToString()
    with pytest.raises(Rejected) as refusal:
        for _ in range(3):
            pieces.add(piece)
    assert refusal.value.reason is reason
