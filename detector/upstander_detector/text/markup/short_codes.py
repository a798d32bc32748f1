"""Emoji and letters that are written by name, such as :hocho: and :regional_indicator_a:."""

import re
import unicodedata
from collections.abc import Iterator
from functools import cache

import emoji

from upstander_detector.text.edits import Edit

_CODE = re.compile(r":([\w+-]{1,60})(?=:)")
_LETTER = re.compile(r"(?:regional_indicator|alphabet_white|alphabet_yellow|letter)_([a-z])")
# Slack's and Discord's names that Unicode and the library lack. A skin tone has no name left.
_ALSO = {
    **{"": "", "simple_smile": "🙂", "slight_smile": "🙂", "skull_crossbones": "☠️"},
    **{"face_with_symbols_on_mouth": "🤬", "face_with_symbols_over_mouth": "🤬", "poo": "💩"},
    **{"face_with_rolling_eyes": "🙄", "rolling_eyes": "🙄", "clown": "🤡", "sick": "🤢"},
    **{"upside_down": "🙃", "thumbdown": "👎", "thumbup": "👍", "nerd": "🤓", "hugging": "🤗"},
    **{"smiling_face_with_3_hearts": "🥰", "face_with_hand_over_mouth": "🤭"},
}
_TONE = re.compile(r"_?(?:skin_tone_\d|tone\d|(?:medium_)?(?:light_|dark_|medium_)skin_tone)$")


def short_codes(text: str) -> Iterator[Edit]:
    done = 0
    for code in _CODE.finditer(text):
        start, end = code.start(), code.end() + 1
        # In 1:100:5 the colons belong to the numbers.
        if start < done or (code[1].isdigit() and text[start - 1 : start].isdigit()):
            continue
        name = _TONE.sub("", _key(code[1]))
        shown = letter[1] if (letter := _LETTER.fullmatch(name)) else _emoji().get(name)
        if shown is not None:
            yield start, end, shown
            done = end


@cache
def _emoji() -> dict[str, str]:
    named = {
        _key(name): sign
        for key in ("en", "alias")
        for sign, data in emoji.EMOJI_DATA.items()
        if data["status"] <= emoji.STATUS["fully_qualified"]
        for name in ([data["en"]] if key == "en" else data.get("alias", ()))
    }
    # Slack's names are mostly Unicode's own names of the characters.
    signs = {sign[0]: sign for sign in named.values() if len(sign.removesuffix("\ufe0f")) == 1}
    official = {_key(unicodedata.name(first, "")): sign for first, sign in signs.items()}
    return official | named | _ALSO


def _key(name: str) -> str:
    return re.sub("[- ]", "_", name.strip(":").lower())
