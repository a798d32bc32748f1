"""The exports that are known by their fields, and where in a chat a row came from."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime

from upstander_detector.files.json_records import OUTER
from upstander_detector.text.readable import readable


@dataclass(frozen=True)
class Export:
    name: str = ""
    signs: tuple[str, ...] = ()
    """A file that has all the fields in one of these is such an export."""
    columns: Mapping[str, str] = field(default_factory=dict)
    """By role, the fields to try in turn."""
    own: str = ""
    """A pattern for the fields that the platform fills in, none of which is a site's label."""
    link: str = "{link}"
    label_separator: str = ""


_EXPORTS = (
    Export(
        "Label Studio",
        ("data annotations", "annotation_id annotator"),
        {"label": "annotations.result.value.choices"},
        own="id|annotation_id|annotator|created_at|updated_at|lead_time|agreement",
    ),
    Export(
        "Doccano",
        ("id text label comments", "id data label"),
        {"text": "text data"},
        label_separator="#",
    ),
    Export(
        "Slack",
        ("ts text type", "ts text user"),
        {
            "author": "user bot_id",
            "name": "user_profile.display_name user_profile.real_name username",
            "target": "parent_user_id",
            "thread": "thread_ts channel",
            "time": "ts",
            "id": "ts",
        },
        own=".+_type",
    ),
    Export(
        "Discord",
        ("content author.id timestamp", "content author.name timestamp", "content authorid"),
        {
            "text": "content",
            "author": "author.name author.username author.id",
            "name": "author.nickname author.global_name",
            "target": "mentions.name mentions.username",
            "thread": f"channel_id {OUTER}.channel.id",
            "link": f"guild_id {OUTER}.guild.id",
        },
        own="type",
        link="https://discord.com/channels/{link}/{thread}/{id}",
    ),
    Export(
        "Reddit",
        ("selftext",),
        {"text": "selftext body title", "thread": "link_id name id", "link": "permalink"},
        own=".+_(type|class|category)|categor(y|ies)|spam",
        link="https://www.reddit.com{link}",
    ),
    Export(
        "Reddit comments",
        ("body subreddit", "body link_id", "body created_utc"),
        {"text": "body selftext title", "thread": "link_id name", "link": "permalink"},
        own="(.+_flair|subreddit|comment|removed_by)_.+|spam",
        link="https://www.reddit.com{link}",
    ),
    Export(
        "Messenger or Instagram",
        ("sender_name timestamp_ms",),
        {"text": "content", "author": "sender_name", "time": "timestamp_ms"},
        own="type",
    ),
)
ORIGIN_COLUMNS = {
    "name": "",
    "target": "target recipient",
    "thread": "thread thread_id conversation_id channel",
    "time": "time timestamp created_utc created_at date",
    "id": "id external_id message_id comment_id",
    "link": "url link permalink",
}

_WEB = re.compile(r"https?://", re.IGNORECASE)
_SINCE_1970 = re.compile(r"(\d{9,10})(\d{3}|\.\d+)?")


def recognise(names: Iterable[str]) -> Export:
    present = {name.strip().casefold() for name in names}
    fitting = (e for e in _EXPORTS if any(present.issuperset(sign.split()) for sign in e.signs))
    return next(fitting, Export())


def named(name: str) -> Export:
    return next((export for export in _EXPORTS if export.name == name), Export())


@dataclass(frozen=True, slots=True)
class Origin:
    author: str = ""
    """The account, as it is written."""
    name: str = ""
    target: str = ""
    thread: str = ""
    time: str = ""
    """ISO 8601, with an offset if the file gives one."""
    id: str = ""
    link: str = ""

    @classmethod
    def of(cls, found: dict[str, str], export: Export) -> "Origin":
        link = found["link"]
        if not _WEB.match(link):
            is_path = link.startswith("/") or link.isdecimal()
            link = export.link.format_map(found) if is_path else ""
        shown = {"name": readable(found["name"] or found["author"]), "time": _iso(found["time"])}
        return cls(**found | shown | {"link": link if _WEB.match(link) else ""})


def _iso(time: str) -> str:
    """A date such as 01/02/2024 could be either of two, and is left out."""
    if since := _SINCE_1970.fullmatch(time):
        seconds = float(f"{since[1]}.{(since[2] or '0').lstrip('.')}")
        return datetime.fromtimestamp(seconds, UTC).isoformat()
    with suppress(ValueError):
        return datetime.fromisoformat(time).isoformat()
    return ""
