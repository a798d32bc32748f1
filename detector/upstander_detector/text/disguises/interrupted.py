"""Emoji and other signs inside a word, as in lo🌸ser."""

import re
from collections.abc import Iterator

from upstander_detector.text.edits import Edit
from upstander_detector.text.lexicon import harsh, is_word, ranks

_SIGNS = "[\u00a9\u00ae\u2022\u203c\u2049\u2122\u2190-\u2bff\u200d\ufe0f\U0001f000-\U0001faff]++"
_WORD = re.compile(rf"(?<![A-Za-z])[A-Za-z]++(?:{_SIGNS}[A-Za-z]++)++")
_BREAK = re.compile(_SIGNS)
# These say something of their own, so they are read after the word.
_HOSTILE = frozenset("🖕🔪🗡🔫💣🪓⚰🪦💀☠💩🤡🤮🤢🐷🐖🐒🐵🦍🐀🐍🍆🗑")
_COMMON = 3000


def interrupted(text: str) -> Iterator[Edit]:
    """Emoji also stand between words, as in love❤️you, and those stay."""
    found = [(match, _BREAK.split(match[0].lower())) for match in _WORD.finditer(text)]
    clear = sum(_is_one_word(parts) for _, parts in found)
    for match, parts in found:
        habit = clear > 1 and (is_word("".join(parts)) or not _are_words(parts))
        if habit or _is_one_word(parts):
            yield from ((*sign.span(), "") for sign in _BREAK.finditer(text, *match.span()))
            if kept := "".join(sorted(_HOSTILE.intersection(match[0]))):
                yield match.end() - 1, match.end(), match[0][-1] + kept


def _is_one_word(parts: list[str]) -> bool:
    word = "".join(parts)
    return word in harsh() or (word in ranks() and not _are_words(parts))


def _are_words(parts: list[str]) -> bool:
    return all(
        part in ("a", "i", "u") or (len(part) > 1 and ranks().get(part, _COMMON) < _COMMON)
        for part in parts
    )
