"""The markup that the first reading undoes. Stored models and ledgers depend on every detail."""

import html
import re
from datetime import UTC, datetime

from upstander_detector.text.edits import Normalised, replacing, unwrapping
from upstander_detector.text.garbled import latin1

_BLOCKS = "p|br|div|li|ul|ol|blockquote|pre|h[1-6]|hr|table|tbody|tr|td|th|aside|body|html"
_INLINE = "a|b|i|u|s|em|strong|span|code|del|ins|strike|sub|sup|small|mark|font|img"
# Any other tag or attribute may be what somebody typed, such as <you idiot>, and stays.
_ATTRIBUTES = (
    r"(?:\s++(?:href|src|alt|title|class|style|id|rel|target|width|height|dir|lang|color|loading"
    r"""|data-[\w-]++)=(?:"[^"<]*+"|'[^'<]*+'|[^\s"'<>]++))*+\s*+/?"""
)
_CAPTION = r"(?:\|([^<>]*+))?>"
_COMMAND = r"(here|channel|everyone|subteam|date)(?:\^[^<>|]*+)?"


def _alternative_text(tag: re.Match[str]) -> str:
    """Forums show an emoji as an image that is described by its name."""
    return found[2] if (found := re.search(r"""\salt=(["'])(.*?)\1""", tag[0])) else ""


def _line_break(tags: re.Match[str]) -> str:
    return "\n" * (tags.start() > 0 and tags.end() < len(tags.string))


CHAT = (
    replacing(r"\x1b\[[0-?]*+[ -/]*+[@-~]", ""),
    replacing(rf"<@[!&]?[A-Z\d]++{_CAPTION}", lambda m: f"@{m[1] or 'user'}"),
    replacing(rf"<#[A-Z\d]++{_CAPTION}", lambda m: f"#{m[1] or 'channel'}"),
    replacing(rf"<!{_COMMAND}{_CAPTION}", lambda m: m[2] or f"@{m[1]}"),
    unwrapping(r"<a?(:\w++:)\d++>", 1),
    unwrapping(r"<(/[\w -]++):\d++>", 1),
    replacing(
        r"<t:(\d{1,10})(?::\w)?>", lambda m: f"{datetime.fromtimestamp(int(m[1]), UTC):%Y-%m-%d}"
    ),
)
_MARKUP = (
    *CHAT,
    replacing(rf"<((?:https?://|mailto:|tel:)[^\s<>|]++){_CAPTION}", lambda m: m[2] or m[1]),
    unwrapping(r"\[([^\[\]]++)\]\(https?://[^\s()]++\)", 1),
    replacing(rf"(?i)</?(?:{_INLINE}){_ATTRIBUTES}>", _alternative_text),
    replacing(rf"(?i)(?:</?(?:{_BLOCKS}){_ATTRIBUTES}>\s*+)++", _line_break),
    replacing(
        r"(?i)&(?:#\d{1,7}|#x[\da-f]{1,6}|lt|gt|quot|apos|nbsp|amp);", lambda m: html.unescape(m[0])
    ),
)
_MAY_BE_MARKUP = re.compile(r"[<&\[]")


def readable(text: str) -> str:
    """Without colour codes, HTML, and Slack's and Discord's markup, and with UTF-8 put together
    again where its bytes were spelt as Latin-1, as in Instagram's and Messenger's exports.
    """
    return text if text.isascii() and not _MAY_BE_MARKUP.search(text) else traced(text).text


def traced(text: str) -> Normalised:
    """`readable`, with the map back to `text`."""
    found = Normalised.unchanged(text).edited(latin1(text))
    return found.after(_MARKUP) if _MAY_BE_MARKUP.search(found.text) else found
