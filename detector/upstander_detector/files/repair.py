"""A message as its readers saw it, worked out from that message alone."""

import html
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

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


_MARKUP: tuple[tuple[str, str | Callable[[re.Match[str]], str]], ...] = (
    (r"\x1b\[[0-?]*+[ -/]*+[@-~]", ""),
    (rf"<@[!&]?[A-Z\d]++{_CAPTION}", lambda m: f"@{m[1] or 'user'}"),
    (rf"<#[A-Z\d]++{_CAPTION}", lambda m: f"#{m[1] or 'channel'}"),
    (rf"<!{_COMMAND}{_CAPTION}", lambda m: m[2] or f"@{m[1]}"),
    (r"<a?(:\w++:)\d++>", r"\1"),
    (r"<(/[\w -]++):\d++>", r"\1"),
    (r"<t:(\d{1,10})(?::\w)?>", lambda m: f"{datetime.fromtimestamp(int(m[1]), UTC):%Y-%m-%d}"),
    (rf"<((?:https?://|mailto:|tel:)[^\s<>|]++){_CAPTION}", lambda m: m[2] or m[1]),
    (r"\[([^\[\]]++)\]\(https?://[^\s()]++\)", r"\1"),
    (rf"(?i)</?(?:{_INLINE}){_ATTRIBUTES}>", _alternative_text),
    (rf"(?i)(?:</?(?:{_BLOCKS}){_ATTRIBUTES}>\s*+)++", _line_break),
    (r"(?i)&(?:#\d{1,7}|#x[\da-f]{1,6}|lt|gt|quot|apos|nbsp|amp);", lambda m: html.unescape(m[0])),
)
_MAY_BE_MARKUP = re.compile(r"[<&\[]")


def readable(text: str) -> str:
    """Without colour codes, HTML, and Slack's and Discord's markup, and with UTF-8 put together
    again where its bytes were spelt as Latin-1, as in Instagram's and Messenger's exports.
    """
    with suppress(UnicodeError):
        text = text.encode("latin-1").decode()
    if _MAY_BE_MARKUP.search(text):
        for pattern, replacement in _MARKUP:
            text = re.sub(pattern, replacement, text)
    return text
