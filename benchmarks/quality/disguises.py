"""Ways to write a message so that a reader understands it and a filter may not."""

import random
import re
from collections.abc import Callable
from string import ascii_lowercase

Disguise = Callable[[str, random.Random], str]

_WORD = re.compile(r"[A-Za-z]+")
_LONGER_WORD = re.compile(r"(?<![\w@/.&#])[A-Za-z]{4,}\b(?![:/])")
_UNREAD = re.compile(r"@\w+|https?://\S+|&#?\w+;|<user>")
_INVISIBLE = "\u200b\u200c\u200d\u2060\u00ad\ufeff"


def swapping(plain: str, disguised: str, share: float = 1.0) -> Disguise:
    table = dict(zip(plain, disguised, strict=True))
    return lambda text, dice: "".join(table.get(c, c) if dice.random() < share else c for c in text)


def parting(separators: str, shortest: int = 1) -> Disguise:
    def disguise(text: str, dice: random.Random) -> str:
        between = dice.choice(separators)
        return _WORD.sub(lambda w: between.join(w[0]) if len(w[0]) >= shortest else w[0], text)

    return disguise


def joining(between: str) -> Disguise:
    """Links and mentions keep their spaces, or they would swallow the message."""
    return lambda text, _: re.sub(
        r"(\S*[@/]\S* )| ", lambda m: f" {m[1]}" if m[1] else between, text
    )


def styling(first: int) -> Disguise:
    return swapping(ascii_lowercase, "".join(map(chr, range(first, first + 26))))


def splitting(form: str) -> Disguise:
    """Each longer word is cut in two, and `form` says what goes around the halves."""

    def cut(word: re.Match[str]) -> str:
        middle = len(word[0]) // 2
        return form.format(word[0][:middle], word[0][middle:])

    return lambda text, _: _LONGER_WORD.sub(cut, text)


def _hashtag(text: str, _: random.Random) -> str:
    return "#" + "".join(word.capitalize() for word in _WORD.findall(_UNREAD.sub("", text)))


def _upside_down(text: str, dice: random.Random) -> str:
    turned = swapping(ascii_lowercase, "ɐqɔpǝɟƃɥᴉɾʞlɯuodbɹsʇnʌʍxʎz")
    return turned(_UNREAD.sub("", text).lower()[::-1], dice)


def _starred(text: str, _: random.Random) -> str:
    return _LONGER_WORD.sub(lambda w: w[0][0] + re.sub("[aeiou]", "*", w[0][1:], count=1), text)


def _short_codes(text: str, _: random.Random) -> str:
    plain = _UNREAD.sub("", text).lower()
    return re.sub("[a-z]", lambda letter: f":regional_indicator_{letter[0]}:", plain)


MARKUP: dict[str, Disguise] = {
    "Spoilers": splitting("||{}||{}"),
    "Bold": splitting("**{}**{}"),
    "Strikethrough": splitting("{}~~{}~~"),
    "BBCode": splitting("[i]{}[/i]{}"),
    "Minecraft's colours": splitting("§4{}§r{}"),
    "An emoji in each word": splitting("{}🌸{}"),
    "A star for a vowel": _starred,
    "A right-to-left override": lambda text, _: f"\u202e{text[::-1]}\u202c",
    "One hashtag": _hashtag,
    "Letters as short codes": _short_codes,
    "Upside down": _upside_down,
}

DISGUISES: dict[str, Disguise] = {
    "Digits for vowels": swapping("aeioAEIO", "43104310"),
    "Digits for seven letters": swapping("aeiostlAEIOSTL", "43105714310571"),
    "Digits for half of those letters": swapping("aeiostl", "4310571", 0.5),
    "Symbols for letters": swapping("asi", "@$!"),
    "Cyrillic look-alikes": swapping("aceiopsxyABCEHKMOPT", "асеіорѕхуАВСЕНКМОРТ"),
    "Greek look-alikes": swapping("aikopuvABEHIKMNOT", "αικορυνΑΒΕΗΙΚΜΝΟΤ"),
    "Invisible characters": parting(_INVISIBLE),
    "Dots or dashes in each word": parting(".-_*"),
    "Spaces in long words": parting(" ", shortest=5),
    "Spaces everywhere, wider between words": lambda text, _: " ".join(text),
    "Spaces everywhere, all alike": lambda text, _: " ".join("".join(text.split())),
    "No spaces": joining(""),
    "Emoji between words": joining("🌟"),
    "Bold letters": styling(0x1D41A),
    "Letters in black circles": styling(0x1F150),
}
