"""The exports that are known by their fields, and where in a chat a row came from."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from upstander_detector.files import chats
from upstander_detector.files.json_records import FOLDER, OUTER, Record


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
    words: Callable[[Record], str | None] | None = None

    def holds_the_text_in(self, columns: Sequence[str]) -> bool:
        """False if the user has named another field, or only one of several."""
        own = self.columns.get("text", "text").casefold().split()
        return {name.casefold() for name in columns} <= {*own} and len(columns) >= min(2, len(own))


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
        ("ts text type", "ts text user", "ts type blocks", "ts type attachments"),
        {
            "author": "user bot_id",
            "name": "user_profile.display_name user_profile.real_name username",
            "target": "parent_user_id",
            "thread": f"thread_ts channel {FOLDER}",
            "time": "ts",
            "id": "ts",
        },
        own=".+_type",
        words=chats.slack,
    ),
    Export(
        "Discord",
        ("content author.id timestamp", "content author.name timestamp", "content authorid"),
        {
            "text": "content",
            "author": "author.name author.username author.id",
            "name": "author.nickname author.global_name",
            "target": "mentions.id mentions.name mentions.username",
            "thread": f"channel_id {OUTER}.channel.id",
            "link": f"guild_id {OUTER}.guild.id",
        },
        own="type",
        link="https://discord.com/channels/{link}/{thread}/{id}",
        words=chats.discord,
    ),
    Export(
        "Reddit",
        ("selftext",),
        {"text": "selftext body title", "thread": "link_id name id", "link": "permalink"},
        own=".+_(type|class|category)|categor(y|ies)|spam",
        link="https://www.reddit.com{link}",
        words=chats.reddit,
    ),
    Export(
        "Reddit comments",
        ("body subreddit", "body link_id", "body created_utc"),
        {"text": "body selftext title", "thread": "link_id name", "link": "permalink"},
        own="(.+_flair|subreddit|comment|removed_by)_.+|spam",
        link="https://www.reddit.com{link}",
        words=chats.reddit,
    ),
    Export(
        "Messenger or Instagram",
        ("sender_name timestamp_ms",),
        {"text": "content", "author": "sender_name", "time": "timestamp_ms"},
        own="type",
    ),
    Export(
        "Messenger's encrypted chat",
        ("sendername timestamp type",),
        {"text": "text", "author": "sendername", "thread": f"{OUTER}.threadName"},
        own="type",
    ),
    Export(
        "Telegram",
        ("type date text from_id", "type date text actor_id", "text text_entities"),
        {
            "text": "text",
            "author": "from_id from",
            "name": "from",
            "thread": f"{OUTER}.id",
            "time": "date_unixtime date",
        },
        own="(.+_)?type",
        words=chats.telegram,
    ),
    Export(
        "Matrix",
        ("sender origin_server_ts content", "sender event_id content", "sender content.msgtype"),
        {
            "text": "content.body",
            "author": "sender",
            "thread": f"room_id {OUTER}.room_name",
            "time": "origin_server_ts",
            "id": "event_id",
        },
        own="type",
        words=chats.matrix,
    ),
    Export(
        "Teams",
        ("createddatetime body.content from",),
        {
            "text": "body.content",
            "author": "from.user.id from.application.id from.user.displayName",
            "name": "from.user.displayName from.application.displayName",
            "thread": "replyToId chatId channelIdentity.channelId",
            "time": "createdDateTime",
            "link": "webUrl",
        },
        own="(?i).*type",
        words=chats.teams,
    ),
    Export(
        "Teams for home",
        ("originalarrivaltime content from",),
        {
            "text": "content",
            "author": "from",
            "name": "displayName imdisplayname",
            "thread": "conversationid",
            "time": "originalarrivaltime",
        },
        own="(?i).*type",
        words=chats.teams,
    ),
    Export(
        "Google Chat",
        ("creator.name created_date",),
        {
            "text": "text",
            "author": "creator.email creator.name",
            "name": "creator.name",
            "thread": "topic_id",
            "time": "created_date",
        },
        own=".*type",
    ),
)
ORIGIN_COLUMNS = {
    "name": "",
    "target": "target recipient",
    "thread": "thread thread_id conversation_id channel",
    "time": "time timestamp created_utc created_at date datetime date_time sent sent_at posted_at",
    "id": "id external_id message_id comment_id",
    "link": "url link permalink",
}

_WEB = re.compile(r"https?://", re.IGNORECASE)


def recognise(names: Iterable[str]) -> Export:
    present = {name.strip().casefold() for name in names}
    fitting = (e for e in _EXPORTS if any(present.issuperset(sign.split()) for sign in e.signs))
    return next(fitting, Export())


def named(name: str) -> Export:
    return next((export for export in _EXPORTS if export.name == name), Export())


@dataclass(frozen=True, slots=True)
class Origin:
    author: str = ""
    """The platform's id where there is one, and otherwise the name."""
    name: str = ""
    target: str = ""
    thread: str = ""
    time: str = ""
    """ISO 8601, with an offset if the file gives one."""
    id: str = ""
    link: str = ""
    date: str = ""
    """As it is written, for telling apart rows whose `time` could not be read."""
    names: tuple[str, ...] = ()
    """All that the row calls its author."""


def link_of(found: Mapping[str, str], export: Export) -> str:
    link = found["link"]
    if link.startswith("/") or link.isdecimal():
        link = export.link.format_map(found)
    return link if _WEB.match(link) else ""
