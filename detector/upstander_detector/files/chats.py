"""The words of a message whose platform does not keep them in one field.

Each function gives None for a record that is not a message, such as a join or a call.
"""

import re
from collections.abc import Iterator
from typing import Any

from upstander_detector.files.cells import first_text
from upstander_detector.files.json_records import Record, field

_MOST_DEPTH = 12
_WORDY = ("pretext", "title", "text", "description", "name", "value", "alt_text")
_HOLDERS = ("blocks", "elements", "fields", "message_blocks", "message", "footer")
_INLINE = ("rich_text_section", "rich_text_quote", "rich_text_preformatted")
_MATRIX_FALLBACK = re.compile(r"(?:>(?: .*)?\n)++\n?")


def slack(record: Record) -> str:
    """`text` repeats what a person typed. An app may put its words in blocks alone."""
    text = _text(record, "text")
    blocks = [b for b in _objects(record, "blocks") if not (text and b.get("type") == "rich_text")]
    own = _joined(text, *(words for words in _shown(blocks) if words not in text))
    attached = _objects(record, "attachments")
    # Beside a message's own words, any other attachment is the preview of a link.
    attached = [a for a in attached if not own or a.get("is_share") or a.get("is_msg_unfurl")]
    return _quoting(own, _joined(*(_joined(*_shown(a)) or _text(a, "fallback") for a in attached)))


def discord(record: Record) -> str:
    def words(message: Record) -> str:
        return _text(message, "content") or _joined(*_shown(_objects(message, "embeds")))

    forwarded = _objects(record, "forwardedMessage") + _objects(record, "message_snapshots.message")
    return _quoting(words(record), _joined(*map(words, forwarded)))


def reddit(record: Record) -> str:
    title, body = _text(record, "title"), _text(record, "selftext") or _text(record, "body")
    return _joined(title, "" if title and body in ("[removed]", "[deleted]") else body)


def telegram(record: Record) -> str | None:
    if field(record, "type") == "service":
        return None
    parts = field(record, "text")
    text = "".join(map(_entity, parts)) if isinstance(parts, list) else _text(record, "text")
    poll = [_text(record, "poll.question"), *_shown(_objects(record, "poll.answers"))]
    return text or _text(record, "sticker_emoji") or _joined(*poll)


def matrix(record: Record) -> str | None:
    """Clients hide the quotation that opens a reply. In any other message they show it."""
    content = next(iter(_objects(record, "content")), {})
    if field(record, "type") not in ("m.room.message", "m.sticker", None):
        return None
    if edited := _objects(content, "m.new_content"):
        return _text(edited[0], "body")
    body = _text(record, "content.body")
    is_reply = any("m.in_reply_to" in relation for relation in _objects(content, "m.relates_to"))
    return (
        body[fallback.end() :] if is_reply and (fallback := _MATRIX_FALLBACK.match(body)) else body
    )


def teams(record: Record) -> str | None:
    kind = _text(record, "messageType").lower()
    if kind.startswith(("event/", "threadactivity/", "systemevent", "chatevent", "unknownfuture")):
        return None
    return _joined(
        _text(record, "subject"), _text(record, "body.content") or _text(record, "content")
    )


def _entity(part: Any) -> str:
    if not isinstance(part, dict):
        return part if isinstance(part, str) else ""
    text = _text(part, "text")
    return f"\n{_quoted(text)}\n" if part.get("type") == "blockquote" else text


def _shown(value: Any, depth: int = 0) -> Iterator[str]:
    """The lines of Slack's blocks and attachments, and of Discord's embeds."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, list) and depth < _MOST_DEPTH:
        yield from (line for item in value for line in _shown(item, depth + 1))
    elif isinstance(value, dict) and depth < _MOST_DEPTH:
        kind = value.get("type")
        if kind in _INLINE:
            line = "".join(_shown(value.get("elements"), depth + 1))
            yield _quoted(line) if kind == "rich_text_quote" else line
        elif kind == "emoji":
            yield f":{_text(value, 'name')}:"
        elif kind == "user":
            yield f"<@{_text(value, 'user_id')}>"
        elif kind == "link" and not any(value.get(key) for key in _WORDY):
            yield _text(value, "url")
        else:
            keys = ("text",) if kind == "button" else _WORDY + _HOLDERS
            yield from _shown([value.get(key) for key in keys], depth + 1)


def _text(record: Record, name: str) -> str:
    value = field(record, name)
    return value if isinstance(value, str) else first_text(value)


def _objects(record: Record, name: str) -> list[Record]:
    value = field(record, name)
    return [v for v in (value if isinstance(value, list) else [value]) if isinstance(v, dict)]


def _joined(*parts: str) -> str:
    return "\n".join(dict.fromkeys(filter(None, parts)))


def _quoted(text: str) -> str:
    return "\n".join(f"> {line}" for line in text.splitlines())


def _quoting(own: str, passed_on: str) -> str:
    return f"{_quoted(passed_on)}\n\n{own}" if own and passed_on else own or passed_on
