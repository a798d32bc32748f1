"""Which messages go through a member together."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

# On a processor a larger batch only falls out of the cache.
_PACKED_TOKENS, _FIXED_TOKENS = 1536, 4096
_NARROWEST = 16

Batch = tuple[list[int], int]
"""Positions, and how many of the first of them count. The rest only fill the batch."""


def by_length(lengths: Sequence[int], alone: bool = False) -> Iterator[Batch]:
    order, done = sorted(range(len(lengths)), key=lengths.__getitem__), 0
    while done < len(order):
        size = 1
        while not alone and done + size < len(order):
            if (size + 1) * lengths[order[done + size]] > _PACKED_TOKENS:
                break
            size += 1
        yield order[done : done + size], size
        done += size


def fixed_width(length: int) -> int:
    """Every row is padded, since a batch with no padding at all would take another kernel."""
    return max(1 << length.bit_length(), _NARROWEST)


def in_fixed_shapes(lengths: Sequence[Sequence[int]]) -> Iterator[Batch]:
    """`lengths` has each message's length for each member.

    Guarantee: the shape of a message's batch follows from its own lengths alone. So its rounding
    does not depend on which other messages there are.
    """
    groups = defaultdict(list)
    for place, own in enumerate(lengths):
        groups[tuple(map(fixed_width, own))].append(place)
    for widths, places in groups.items():
        rows = _FIXED_TOKENS // max(widths)
        for start in range(0, len(places), rows):
            part = places[start : start + rows]
            yield part + part[:1] * (rows - len(part)), len(part)
