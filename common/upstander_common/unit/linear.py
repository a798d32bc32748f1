"""Two library calls that `v1.py` depends on, with the same results, in time that grows only as the
text does. The libraries take minutes over a long pile of marks or a long chain of joiners.
"""

import unicodedata
from itertools import groupby

import emoji
from emoji.tokenizer import get_search_tree

_JOINER, _SELECTORS = "\u200d", "\ufe0e\ufe0f"
_SHORT = 32


def nfkc(text: str) -> str:
    """As `unicodedata.normalize`, which is slow only where marks are out of order."""
    if len(text) > _SHORT:
        parts = "".join(unicodedata.normalize("NFKD", character) for character in text)
        runs = groupby(parts, lambda character: bool(unicodedata.combining(character)))
        text = "".join("".join(sorted(run, key=unicodedata.combining)) for _, run in runs)
    return unicodedata.normalize("NFKC", text)


def emoji_spans(text: str) -> list[tuple[int, int]]:
    """Where `emoji.emoji_list` of release 2.16.0 finds one.

    A joiner that no listed emoji takes in is marked, and what came before it is read again.
    """
    tree, marked, at = get_search_tree(), set[int](), 0
    read: list[tuple[str, tuple[int, int] | None]] = []
    settled = 0  # So many of `read` are past being read again.
    while at < len(text):
        character, end = text[at], at + 1
        last = emoji.EMOJI_DATA.get(read[-1][0]) if len(read) > settled else None
        if at in marked:
            at = end
            continue
        if character in tree:
            branch = tree[character]
            while end < len(text) and text[end] in branch and end not in marked:
                branch, end = branch[text[end]], end + 1
            if "data" in branch:
                read.append((text[at:end], (at, end)))
                at = end
                continue
        elif character == _JOINER and last and at > 0 and text[at - 1] in tree:
            marked.add(at)
            # A skin tone or a kind of hair belongs with the emoji before it, if there is one.
            is_part = last["status"] == emoji.STATUS["component"]
            count = min(1 + is_part, len(read) - settled)
            at -= sum(len(piece) for piece, _ in read[-count:])
            if is_part and text[at] == _JOINER:
                at, count = at + 1, 1
            del read[-count:]
            continue
        else:
            settled = len(read)
        if character not in _SELECTORS:
            read.append((character, None))
        at += 1
    return [span for _, span in read if span]
