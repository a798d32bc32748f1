"""HTML and BBCode. A tag with any other name may be what somebody typed, such as <you idiot>."""

import re
from collections.abc import Iterator

from upstander_detector.text.disguises.names import says_something
from upstander_detector.text.edits import Edit, only_if, replacing

_BLOCKS = (
    "p|br|div|li|ul|ol|dl|dt|dd|blockquote|pre|h[1-6]|hr|table|thead|tbody|tfoot|tr|td|th|caption"
    "|aside|body|html|head|title|details|summary|figure|figcaption|section|article|header|footer"
    "|nav|main|center|form|option|select|textarea|iframe|video|audio|source|script|style|mx-reply"
    "|quote|list|left|right|indent|align|[*]"
)
_INLINE = (
    "a|b|i|u|s|q|em|strong|span|code|del|ins|strike|sub|sup|small|big|mark|font|img|abbr|acronym"
    "|cite|dfn|kbd|samp|var|tt|time|wbr|bdi|bdo|label|button|input|picture|svg|nobr|blink|marquee"
    "|tg-spoiler|tg-emoji|spoiler|ispoiler|color|colour|size|url|email|user|mention|highlight"
    "|icode|noparse|plain|attach|media|youtube|glow|shadow|at|emoji|attachment|e_m|ss"
)
_NAME = rf"(?P<closes>/?)(?P<name>(?P<block>{_BLOCKS})|{_INLINE})"
_VALUE = r"""(?:"([^"]{0,9999}+)"|'([^']{0,9999}+)'|([^\s"'<>\[\]]++))"""
_ATTRIBUTE = re.compile(rf"([\w:-]*+)\s*+=\s*+{_VALUE}")
_ATTRIBUTES = (
    rf"(?:\s++[\w:-]++\s*+=\s*+{_VALUE}|\s++(?:hidden|itemscope|open|controls|data-[\w-]++))*+"
)
_HTML = re.compile(rf"<{_NAME}(?P<attributes>=[^<>]*+|{_ATTRIBUTES})\s*+/?>", re.IGNORECASE)
_BBCODE = re.compile(rf"\[{_NAME}(?P<attributes>=[^\[\]]*+|{_ATTRIBUTES})\]", re.IGNORECASE)
_COMMENT = re.compile(r"<!--([^<>]*?)-->")
_SHOWN = frozenset(("alt", "title", "aria-label", "placeholder", "value", "label"))


# What cannot be seen must not cut a word in two. Whole words that are hidden so are still read.
UNSEEN = replacing(
    r"(?i)<(\w++)(?=[^<>]{0,200}(?:\shidden|display: ?none|font-size: ?0(?![.\d])))[^<>]*+>"
    r"[^\s<]*+</\1>(?=\w)",
    "",
)
BACKWARDS = only_if(
    lambda text: "<bdo" in text,
    lambda text: (
        edit
        for found in re.finditer(r"(<bdo dir=.?rtl.?>)[^<]*+(</bdo>)", text)
        for edit in ((*found.span(1), "\u202e"), (*found.span(2), "\u202c"))
    ),
)


def tags(text: str) -> Iterator[Edit]:
    """Both kinds at once, so that a word which is cut by one of each is whole again."""
    done = 0
    found = [*_HTML.finditer(text), *_BBCODE.finditer(text), *_COMMENT.finditer(text)]
    closed = {tag["name"].lower() for tag in found if tag.re is not _COMMENT and tag["closes"]}
    for tag in sorted(found, key=re.Match.start):
        if tag.start() < done or _is_placeholder(tag, closed):
            continue
        words = list(_words(tag))
        gap = " " if words else "\n" if tag.groupdict().get("block") else ""
        done = tag.start()
        for start, end in words:
            yield done, start, gap
            done = end
        yield done, tag.end(), gap
        done = tag.end()


def _is_placeholder(tag: re.Match[str], closed: set[str]) -> bool:
    """Such as [URL] or <time>, which nothing closes."""
    if tag.re is _COMMENT or tag["attributes"]:
        return False
    return len(name := tag["name"].lower()) > 3 - (name == "url") and name not in closed


def _words(tag: re.Match[str]) -> Iterator[tuple[int, int]]:
    text = tag.string
    if tag.re is _COMMENT or tag["attributes"].startswith("="):
        start, end = tag.span(1 if tag.re is _COMMENT else "attributes")
        if start < end and says_something(text[start:end]):
            yield start + (text[start] == "="), end
        return
    in_a_word = (
        text[tag.start() - 1 : tag.start()].isalpha() and text[tag.end() : tag.end() + 1].isalpha()
    )
    shown = () if in_a_word and tag["name"].lower() != "img" else _SHOWN
    last = None
    for attribute in _ATTRIBUTE.finditer(text, *tag.span("attributes")):
        group = attribute.lastindex or 0
        value = attribute[group]
        if value and value != last and (attribute[1].lower() in shown or says_something(value)):
            last = value
            yield attribute.span(group)
