"""Markdown as Discord, Slack, WhatsApp, Telegram and Reddit write it, and colour codes."""

import re

from upstander_detector.text.disguises.starred import starred, starred_harsh
from upstander_detector.text.edits import only_if, replacing, unwrapping

_TYPED_COLOUR = re.compile(r"&(?![a-z]+;)[\da-fk-or]|\^\d")
COLOURS = replacing(
    r"(?i)§(?:#[\da-f]{6}|[\da-fk-orx])(?:(?<=\D)|(?![\d\s.,(]))"  # Minecraft
    r"|\x03(?:\d\d?(?:,\d\d?)?)?|\x04(?:[\da-f]{6})?|[\x02\x0f\x11\x16\x1d-\x1f]",  # IRC
    "",
)
# Games also write colours as &4 or ^1, which count only if there are several.
TYPED_COLOURS = only_if(
    lambda text: len(_TYPED_COLOUR.findall(text)) > 1 and re.search(r"[&^]\d[A-Za-z&]", text),
    replacing(_TYPED_COLOUR, ""),
)
LINKS = (
    unwrapping(r"<(?:https?://|mailto:|tel:)[^\s<>|]++\|([^<>]++)>", 1),
    unwrapping(r"<((?:https?://|mailto:|tel:)[^\s<>|]++)\|?>", 1),
    unwrapping(r"""!?\[([^\[\]]*+)\]\(https?://[^\s()\[]++ "([^"()]++)"\)""", 1, 2, gap=" "),
    unwrapping(r"!?\[([^\[\]]*+)\]\((?:https?://|/)[^\s()\[]++\)", 1),
)
# Matrix names the author of the message that a reply quotes.
LINE_MARKS = replacing(
    r"(?m)^ {0,3}(?:(?:(?:>|&gt;) ?)++(?![^\w\s\"'“‘*@#\[<|~`]|(?<! )[\d_]|<(?!@))"
    r"(?:<@[^\s:>]++:[^\s>]++>)?|(?:#{1,6}|-#) )|```(?:\w{1,12}$)?",
    "",
)
EMPHASIS = (
    replacing(r"\\(?=[*_~|`>#](?!\())", ""),
    unwrapping(r"\|\|((?:[^|]|\|(?!\|))*+)\|\|", 1),
    unwrapping(r"~~((?:[^~]|~(?!~))*+)~~", 1),
    unwrapping(r"(?:>|&gt;)!([^!<>]*+(?:!(?!<|&lt;)[^!<>]*+)*+)!(?:<|&lt;)", 1),
    unwrapping(r"(?<!`)(``?)(?!(?<=\w`)(?:[stmd]|re|ve|ll)\b)([^`\n]*+)\1", 2),
    unwrapping(r"\^\(([^()]++)\)", 1),
    unwrapping(r"(?<!_)__([^\W_][^_\n]*+)__(?!_)", 1),
    unwrapping(r"(?<![\w@#])_([^\W_][^_\n]*+)(?<! )_(?!\w)", 1),
    unwrapping(r"(?<![\w~])~([^\W_][^~\n]*+)(?<! )~(?![\w~])", 1),
    unwrapping(r"(?<![\w~@#])([_~])([A-Za-z]++)\1(?=[A-Za-z])", 2),
    unwrapping(r"(?<=[A-Za-z])([_~])([A-Za-z]++)\1(?![\w~])", 2),
    # Stars around whole words are emphasis. Inside a word, they may stand for letters.
    unwrapping(r"(?<![\w*])(\*{1,3})([^\s*][^*\n]*+)(?<! )\1(?![\w*])", 2),
    starred_harsh,
    unwrapping(r"(?<!\*)(\*{2,3})([^\s*][^*\n]*+)(?<! )\1", 2),
    starred,
    unwrapping(r"\*([^\W\d_]++)\*", 1),
)
