import random
import unicodedata

import emoji

from upstander_common.unit.linear import emoji_spans, nfkc


def texts(pieces, longest, count=2000):
    dice = random.Random(0)
    return ("".join(dice.choices(pieces, k=dice.randint(0, longest))) for _ in range(count))


def test_emoji_are_found_exactly_where_the_library_finds_them():
    pieces = [*"👨👩👧❤💋🏽🦰🔥🏳🌈🇩🇪1#a \ufe0f\ufe0e\u20e3", *"\u200d" * 9, "👩🏽\u200d🦰"]
    for text in (*texts(pieces, 30), *emoji.EMOJI_DATA):
        theirs = [(found["match_start"], found["match_end"]) for found in emoji.emoji_list(text)]
        assert emoji_spans(text) == theirs, ascii(text)


def test_text_is_normalised_exactly_as_the_library_does():
    pieces = [*map(chr, range(0x300, 0x370)), *"aeAuéǖωᾷ한\u1100\u1161\u0f73\uff9e\ufdfa"]
    for text in texts(pieces, 100, 500):
        assert nfkc(text) == unicodedata.normalize("NFKC", text), ascii(text)
