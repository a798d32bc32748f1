"""Letters of other scripts that pass for Latin ones."""

import re
from collections.abc import Iterator
from functools import cache
from string import ascii_letters

from upstander_detector.text.edits import Edit
from upstander_detector.text.lexicon import ranks

# Unicode lists only letters that could be mistaken. These can be told apart, yet read as well.
_ALSO = dict(
    zip(
        "ᴀвьβʙϲϹςԀᴅёЁєЄεᴇϝғҒꜰԍɢҺнʜїЇίІΙӀᴊкκᴋʟӏмᴍпηɴόᴘԚǫʀтτᴛиωχ",
        "abbbbcCcDdeEeEeeffFfggHhhiIiIIIjkkkllmmnnnopQqrtttuwx",
        strict=True,
    )
)
# Below it are the letters that Turkish and other Latin alphabets spell with.
_FIRST_ALIKE = "\u0250"
_WORD = re.compile(r"[^\W\d_]+")
_LETTER_BEYOND_ASCII = re.compile(r"[^\x00-\x7f\W]")
_LATIN_LETTER = re.compile("[A-Za-z\u0250-\u02af\u1d00-\u1d2b]")
_ALPHABETS = re.compile("[\u0370-\u058f]")


def look_alikes(text: str) -> Iterator[Edit]:
    """A word that mixes scripts gives the disguise away. Russian or Greek has no such word."""
    if not _LETTER_BEYOND_ASCII.search(text):
        return
    mixed, whole, foreign, latin = [], [], 0, 0
    for word in _WORD.finditer(text):
        read = word[0].translate(_latin())
        if not read.isascii():
            foreign += bool(_ALPHABETS.search(word[0]))
        elif read == word[0]:
            latin += 1
        elif not _LATIN_LETTER.search(word[0]):
            whole.append((word, read))
        else:
            mixed.append((word, read))
    if foreign or len(whole) > 2 * (len(mixed) + latin):
        # In another language, a stray Latin letter is a slip of the keyboard.
        undone = [pair for pair in mixed if pair[1].lower() in ranks()]
    elif mixed:
        undone = mixed + whole
    else:
        undone = [
            pair for pair in whole if latin and len(pair[1]) > 2 and pair[1].lower() in ranks()
        ]
    for word, read in sorted(undone, key=lambda pair: pair[0].start()):
        yield from ((i, i + 1, letter) for i, letter in enumerate(read, word.start()))


@cache
def _latin() -> dict[int, str]:
    from confusable_homoglyphs.confusables import confusables_data

    pairs = (
        (found["c"], letter)
        for letter in ascii_letters
        for found in confusables_data.get(letter, ())
    )
    listed = {alike: letter for alike, letter in pairs if len(alike) == 1 and alike >= _FIRST_ALIKE}
    return {ord(alike): letter for alike, letter in (listed | _ALSO).items()}
