"""Emoji and letters that are written by name, such as :hocho: and :regional_indicator_a:."""

import re
from collections.abc import Iterator
from functools import cache

import emoji

from upstander_detector.text.edits import Edit

_CODE = re.compile(r":([\w+-]{1,60})(?=:)")
_LETTER = re.compile(r"(?:regional_indicator|alphabet_white|alphabet_yellow|letter)_([a-z])")
_TONE = re.compile(r"_?(?:skin_tone_\d|tone\d|(?:medium_)?(?:light_|dark_|medium_)skin_tone)$")


def short_codes(text: str) -> Iterator[Edit]:
    done = 0
    for code in _CODE.finditer(text):
        start, end = code.start(), code.end() + 1
        # In 1:100:5 the colons belong to the numbers.
        if start < done or (code[1].isdigit() and text[start - 1 : start].isdigit()):
            continue
        name = _TONE.sub("", code[1].lower().replace("-", "_"))
        shown = letter[1] if (letter := _LETTER.fullmatch(name)) else _emoji().get(name)
        if shown is not None:
            yield start, end, shown
            done = end


@cache
def _emoji() -> dict[str, str]:
    named = {
        name.strip(":").lower().replace("-", "_"): sign
        for key in ("en", "alias")
        for sign, data in emoji.EMOJI_DATA.items()
        if data["status"] <= emoji.STATUS["fully_qualified"]
        for name in ([data["en"]] if key == "en" else data.get("alias", ()))
    }
    return named | {"": ""}
