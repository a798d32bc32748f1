"""How many bytes a plan's compression leaves of an update."""

import math

from upstander_common.plan import Federation

BLOCK = 256
"""How many 8-bit values share one scale."""


def compressed_bytes(federation: Federation, size: int) -> int:
    kept = kept_values(federation, size)
    values = kept + 4 * math.ceil(kept / BLOCK) if federation.bits == 8 else 4 * kept
    return position_bytes(kept, size) + values


def kept_values(federation: Federation, size: int) -> int:
    return math.ceil(federation.top_k * size)


def position_bytes(kept: int, size: int) -> int:
    """A list of positions or a bit for each value, whichever is shorter."""
    return 0 if kept == size else min(4 * kept, math.ceil(size / 8))
