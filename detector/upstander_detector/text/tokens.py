"""Keeping a message from spelling out a tokeniser's own marks, such as [SEP] or <s>."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any


def special_ids(added_tokens: Mapping[int, Any]) -> frozenset[int]:
    """All but the one for an unknown word, which ordinary text gives too."""
    special = ((number, token.content) for number, token in added_tokens.items() if token.special)
    return frozenset(number for number, content in special if "unk" not in content.lower())


def without_typed(specials: Collection[int], ids: Sequence[int], added: Sequence[int]) -> list[int]:
    """Telling a tokeniser to split them is not enough: XLM-R's has them as ordinary pieces too."""
    return [token for token, own in zip(ids, added, strict=True) if own or token not in specials]
