"""WhatsApp's text export, which spells the time before each message as the phone's locale does."""

import re
from collections.abc import Iterable

from upstander_detector.files.json_records import DAY_FIRST, Record, Records
from upstander_detector.files.source import MAX_LINE_CHARACTERS, Malformed, undecodable
from upstander_detector.text.lexicon import harsh

_MARKS = "\u200e\u200f\u061c\u202a\u202b\u202c\u2066\u2067\u2068\u2069"
_DATE = rf"(?P<date>\d{{1,4}}(?:[{_MARKS}]?[./-] ?\d{{1,4}}){{2}})"
# What stands around a time is a comma, or words such as "klo", "г.", "p. m." and "오후".
_WORDS = r"[^\d\[\]:\r\n-]"
_TIME = rf"{_WORDS}{{0,20}}?(?P<time>\d\d?(?:[:.]| ?h ?)\d\d(?:[:.]\d\d)?){_WORDS}{{0,20}}?"
_STAMPS = [
    re.compile(rf"[{_MARKS}]*+(?P<stamp>{stamp})\s")
    for stamp in (
        rf"\[{_DATE}\D{_TIME}\]",
        rf"{_DATE}\D{_TIME}\s[-–]",
        rf"\[{_TIME}\s{_DATE}\.?\]",
    )
]
# In a notice that quotes the chat's new name, a colon may stand inside the quotation marks.
_SENDER = re.compile(r'((?:[^:"“«„\r\n]|["“«„][^:\r\n"”»“]{0,50}["”»“]){1,100}?)\s?:(?:\s|$)')
_AFTERNOON = re.compile(
    r"(?i)\b(?:p\.?\s?m|nachm|abends|ös|ch|sore|μ\.μ)\b|下午|晚上|傍晚|中午|午後|오후|م"
)
_MORNING = re.compile(r"(?i)\b(?:a\.?\s?m|vorm|nachts|öö|sa|π\.μ)\b|上午|凌晨|午前|오전|ص")
_AMERICAN = re.compile(r"\[?[1-9]\d?/[1-9]\d?/\d+,? .*[AP]M")
_LATEST_YEAR, _BUDDHIST_ERA = 2500, 543


def is_chat(start: str) -> bool:
    lines = [line for line in start.splitlines() if line.strip()]
    return any(stamp.match(line) for line in lines[:3] for stamp in _STAMPS)


def records(lines: Iterable[str], encoding: str) -> Records:
    """A line with no time goes on with the message above. One with no sender is a notice."""
    stamps, first, size = _STAMPS, 1, 0
    message: Record = {"author": "", "time": ""}
    parts: list[str] = []
    for number, line in enumerate(lines, 1):
        if fault := undecodable([line], number, encoding):
            yield number, fault
        elif found := next(filter(None, (stamp.match(line) for stamp in stamps)), None):
            yield from _finished(first, message, parts)
            sender = _SENDER.match(line, found.end())
            text = line[(sender or found).end() :]
            # An iPhone opens the chat with a notice in the chat's own name.
            notice = not sender or (len(stamps) > 1 and text.startswith("\u200e"))
            message = _sent(found, sender[1] if sender and not notice else "")
            stamps, first, size, parts = [found.re], number, 0, [text]
        elif (size := size + len(line)) > MAX_LINE_CHARACTERS:
            yield first, Malformed(f"row {first} is over {MAX_LINE_CHARACTERS:,} characters.")
        else:
            parts.append(line)
    yield from _finished(first, message, parts)


def _finished(number: int, message: Record, lines: list[str]) -> Records:
    text = "\n".join(line.rstrip("\r\n") for line in lines).strip(f"\n{_MARKS}")
    # A chat can be renamed to an insult, and a message can hold a line that looks like a notice.
    above_all = text.strip() and not message["time"]
    if (
        message["author"]
        or above_all
        or not harsh().keys().isdisjoint(re.findall("[a-z]+", text.lower()))
    ):
        yield number, {"text": text} | message


def _sent(found: re.Match[str], sender: str) -> Record:
    stamp = found["stamp"]
    date = [int(number) for number in re.findall(r"\d+", found["date"])]
    hour, *rest = (int(number) for number in re.findall(r"\d+", found["time"]))
    if (afternoon := bool(_AFTERNOON.search(stamp))) or _MORNING.search(stamp):
        hour = hour % 12 + 12 * afternoon
    day = "/".join(f"{n - _BUDDHIST_ERA * (n > _LATEST_YEAR):02}" for n in date)
    return {
        "author": sender.strip(f"~ \u202f{_MARKS}"),
        "time": f"{day} {':'.join(f'{n:02}' for n in (hour, *rest))}",
        DAY_FIRST: not _AMERICAN.match(stamp),
    }
