"""Emoji and other signs inside a word, as in lo🌸ser and lo.ser."""

import re
from collections.abc import Iterator

from upstander_detector.text.disguises.starred import matching
from upstander_detector.text.edits import Edit
from upstander_detector.text.lexicon import harsh, is_word, ranks

_RARE = "_~^|\\\\©®·•‼⁉™\u2139\u2190-\u2bff\u200d\ufe0f\U0001f000-\U0001faff"
# These join ordinary words too, so they are taken out of harsh ones alone.
_USUAL = "-.,/+=#%"
_BREAK = re.compile(f"[{_USUAL}{_RARE}]++")
MAY_BE_INTERRUPTED = re.compile(f"[{_USUAL}{_RARE}][A-Za-z]")
_WORD = re.compile(rf"(?<![A-Za-z])[A-Za-z]++(?:{_BREAK.pattern}[A-Za-z]++)++")
_HAS_USUAL = re.compile(f"[{_USUAL}]")
# These say something of their own, so they are read after the word.
_HOSTILE = frozenset("🖕🔪🗡🔫💣🪓⚰🪦💀☠💩🤡🤮🤢🐷🐖🐒🐵🦍🐀🐍🍆🗑")
_COMMON = 3000


def interrupted(text: str) -> Iterator[Edit]:
    """Emoji also stand between words, as in love❤️you, and those stay."""
    found = [(match, _BREAK.split(match[0].lower())) for match in _WORD.finditer(text)]
    clear = sum(_is_one_word(parts) for match, parts in found if not _HAS_USUAL.search(match[0]))
    for match, parts in found:
        word, apart = "".join(parts), _are_words(parts)
        if _HAS_USUAL.search(match[0]):
            whole = word in harsh() and not apart
        else:
            whole = _is_one_word(parts) or (clear > 1 and (is_word(word) or not apart))
        breaks = list(_BREAK.finditer(text, *match.span()))
        if whole:
            yield from ((*sign.span(), "") for sign in breaks)
        elif len(word) > 2 and len(parts) == 2 and not apart and breaks[0][0][0] not in ".,/":
            # The sign may stand for a letter, as in f#ck.
            if not (filled := matching("*".join(parts), harsh)):
                continue
            yield *breaks[0].span(), filled[len(parts[0])]
        else:
            continue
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
