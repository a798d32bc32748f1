"""Which parts of a message repeat somebody else's words."""

import re
from collections.abc import Iterator

_TAG = re.compile(
    r"<(/?)(?:blockquote|mx-reply|q(?=>)|aside(?=>| class=.quote))(?=[\s>])[^<>]*+>"
    r"|\[(/?)quote(?:[= ][^\[\]]*+)?\]",
    re.IGNORECASE,
)
# Only marked lines count, as in Discord and Slack. A face such as >:( or >_< marks nothing.
_LINE = re.compile(
    r"^ {0,3}(?:(?:>|&gt;){3} (?s:.*)|(?:>|&gt;)++(?=[ \t\"'“‘*@#\[]|[^\W\d_]\w|[Ii]\b|\r?$).*)",
    re.MULTILINE,
)


def quotations(text: str) -> list[tuple[int, int]]:
    """Spans that do not overlap, from left to right."""
    merged: list[tuple[int, int]] = []
    if not (">" in text or "&gt;" in text or "[/" in text):
        return merged
    for start, end in sorted([*_tagged(text), *(line.span() for line in _LINE.finditer(text))]):
        if merged and start <= merged[-1][1] + 1 and not text[merged[-1][1] : start].strip():
            start, end = merged[-1][0], max(end, merged.pop()[1])
        merged.append((start, end))
    return merged


def _tagged(text: str) -> Iterator[tuple[int, int]]:
    """What follows a tag that is never closed is the author's own."""
    opened = []
    for tag in _TAG.finditer(text):
        if not (tag[1] or tag[2]):
            opened.append(tag.start())
        elif opened:
            yield opened.pop(), tag.end()
