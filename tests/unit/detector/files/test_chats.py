"""The samples are model-written, in the shapes that each platform documents."""

import io
import json
import zipfile
from pathlib import Path

import pytest

from upstander_common.errors import UpstanderError
from upstander_detector.files.table import Table

EVENING = "2026-03-09T19:04:00"
SECONDS = 1773083040


def read(path):
    rows = Table(path, labelled=False, origins=True)
    return [(row.text, row.origin.name, row.origin.time[:19]) for row in rows]


def saved(tmp_path, content, name="m.json"):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_bytes(
        (content if isinstance(content, str) else json.dumps(content)).encode()
    )
    return tmp_path / name


def zipped(tmp_path, files):
    with zipfile.ZipFile(tmp_path / "m.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content if isinstance(content, str) else json.dumps(content))
    return tmp_path / "m.zip"


@pytest.mark.parametrize(
    "stamp",
    [
        "[09/03/2026, 19:04:00] ",
        "3/9/26, 7:04 PM - ",
        "[3/9/26, 7:04:00\u202fPM] ",
        "09/03/26, 7:04 pm - ",
        "09.03.26, 19:04 - ",
        "9/3/26 7:04\u00a0p.\u00a0m. - ",
        "09-03-2026 19:04 - ",
        "2026-03-09, 7:04 p.m. - ",
        "[9.3.2026 klo 19.04.00] ",
        "09/03/2026 à 19:04 - ",
        "2026-03-09 19 h 04 - ",
        "9.03.2026 г., 19:04 - ",
        "2026. 3. 9. 오후 7:04 - ",
        "[2026/3/9 下午7:04:00] ",
        "\u200f٩\u200f/٣\u200f/٢٠٢٦، ٧:٠٤ م - ",
        "9/3/2569 19:04 - ",
        "[19:04, 09/03/2026] ",
    ],
)
def test_whatsapp_is_read_in_any_locale(tmp_path, stamp):
    chat = (
        f"{stamp}Kit added Bo\r\n{stamp}Kit: note: nobody\r\n\r\n1/2/26 wants you\r\n{stamp}Bo: ok"
    )
    expected = [("note: nobody\n\n1/2/26 wants you", "Kit", EVENING), ("ok", "Bo", EVENING)]
    assert read(saved(tmp_path, chat, "chat.txt")) == expected


def test_whatsapp_is_read_from_its_zip_and_a_later_date_shows_the_order(tmp_path, monkeypatch):
    chat = (
        "[03/09/2026, 19:00:00] 9B: \u200eMessages and calls are end-to-end encrypted.\n"
        "[03/09/2026, 19:04:00] ~\u202fKit: \u200eloser\n"
        "[03/21/2026, 08:00:00] \u202a+44 1\u202c: hi\n"
    )
    path = zipped(tmp_path, {"_chat.txt": chat, "00000003-notes.csv": "text\nattached"})
    expected = [("loser", "Kit", EVENING), ("hi", "+44 1", "2026-03-21T08:00:00")]
    assert read(path) == expected
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(path.read_bytes())))
    assert read(Path("-")) == expected


def test_whatsapp_drops_its_notices_unless_they_hold_an_insult(tmp_path):
    lines = ['Kit named it "9B: art"', 'Kit named it "Bo: loser"', 'Kit "K" Lee:\u00a0hi']
    chat = "".join(f"09.03.26, 19:04 - {line}\n" for line in lines)
    found = [row[:2] for row in read(saved(tmp_path, chat, "chat.txt"))]
    assert found == [(lines[1], ""), ("hi", 'Kit "K" Lee')]


TELEGRAM = {
    "name": "9B",
    "type": "private_group",
    "id": 5,
    "messages": [
        {"type": "service", "date": EVENING, "actor": "Kit", "actor_id": "user1", "text": ""},
        {
            "id": 2,
            "type": "message",
            "date": EVENING,
            "date_unixtime": str(SECONDS),
            "from": "Kit",
            "from_id": "user1",
            "text": ["you ", {"type": "bold", "text": "lo"}, "ser"],
        },
    ],
}
MATRIX = {"type": "m.room.message", "sender": "Kit", "origin_server_ts": SECONDS * 1000}
FALLBACK = "> <@bo:example.org> hi\n> there\n\nyou loser"
REPLY = {"m.relates_to": {"m.in_reply_to": {"event_id": "$1"}}}
DISCORD = {"content": "", "author": {"id": "8", "name": "Kit"}, "timestamp": EVENING}
SLACK = {"type": "message", "user": "Kit", "text": "", "ts": f"{SECONDS}.0"}
SECTION = {"type": "section", "text": {"type": "mrkdwn", "text": "you loser"}}
PIECES = [{"type": "text", "text": "you lo"}, {"type": "text", "text": "ser", "style": {}}]
RICH = {"type": "rich_text", "elements": [{"type": "rich_text_section", "elements": PIECES}]}
REDDIT = {"author": "Kit", "created_utc": SECONDS, "title": "you loser"}
TEAMS = {"createdDateTime": f"{EVENING}.123Z", "messageType": "message"}
HOME = {"from": "8:kit", "displayName": "Kit", "originalarrivaltime": f"{EVENING}.1Z"}
SAID = {
    "Telegram": TELEGRAM,
    "Telegram account": {
        "contacts": {"list": [{"first_name": "Bo", "date": EVENING}]},
        "chats": {"about": "", "list": [{"name": "Empty", "messages": []}, TELEGRAM]},
    },
    "Matrix": {
        "room_name": "9B",
        "messages": [
            MATRIX | {"type": "m.room.member", "content": {"membership": "join"}},
            MATRIX | {"content": {"msgtype": "m.text", "body": FALLBACK} | REPLY},
        ],
    },
    "Matrix edit": [MATRIX | {"content": {"body": "* x", "m.new_content": {"body": "you loser"}}}],
    "Discord forward": [DISCORD | {"forwardedMessage": {"content": "you loser"}}],
    "Discord snapshot": [DISCORD | {"message_snapshots": [{"message": {"content": "you loser"}}]}],
    "Discord embed": [DISCORD | {"embeds": [{"description": "you loser", "url": "x"}]}],
    "Slack section": [SLACK | {"blocks": [SECTION, {"type": "divider"}]}],
    "Slack rich text": [SLACK | {"blocks": [RICH]}],
    "Slack both": [SLACK | {"text": "you loser", "blocks": [RICH, SECTION]}],
    "Slack attachment": [SLACK | {"attachments": [{"text": "you loser", "fallback": "[x] you"}]}],
    "Slack fallback": [SLACK | {"attachments": [{"fallback": "you loser"}]}],
    "Reddit": [REDDIT | {"selftext": "[removed]"}],
    "Messenger encrypted": {
        "participants": ["Kit"],
        "messages": [
            {"senderName": "Kit", "text": "you loser", "timestamp": SECONDS * 1000, "type": "text"}
        ],
    },
    "Teams": {
        "value": [
            TEAMS
            | {"messageType": "systemEventMessage", "from": None, "body": {"content": "<x/>"}},
            TEAMS
            | {
                "from": {"user": {"id": "1", "displayName": "Kit"}},
                "body": {"contentType": "text", "content": "you loser"},
            },
        ]
    },
    "Teams for home": {
        "exportDate": EVENING,
        "conversations": [
            {"MessageList": [HOME | {"messagetype": "Event/Call", "content": "<partlist/>"}]},
            {"MessageList": [HOME | {"messagetype": "RichText", "content": "you loser"}]},
        ],
    },
    "Google Chat": {
        "messages": [
            {
                "creator": {"name": "Kit", "email": "kit@example.org", "user_type": "Human"},
                "created_date": "Monday, March 9, 2026 at 7:04:00\u202fPM UTC",
                "text": "you loser",
            }
        ]
    },
}


@pytest.mark.parametrize("export", SAID)
def test_each_chat_gives_the_words_the_author_and_the_time_and_no_label(tmp_path, export):
    path = saved(tmp_path, SAID[export])
    assert read(path) == [("you loser", "Kit", EVENING)]
    with pytest.raises(UpstanderError, match="no label column"):
        Table(path)


@pytest.mark.parametrize(
    ("record", "text"),
    [
        (MATRIX | {"content": {"body": FALLBACK}}, FALLBACK),
        (
            DISCORD | {"content": "stop", "forwardedMessage": {"content": "a\nb"}},
            "> a\n> b\n\nstop",
        ),
        (SLACK | {"text": "stop", "attachments": [{"text": "a", "is_share": True}]}, "> a\n\nstop"),
        (SLACK | {"text": "New post", "blocks": [SECTION]}, "New post\nyou loser"),
        (REDDIT | {"selftext": "see the picture"}, "you loser\nsee the picture"),
    ],
)
def test_all_that_was_shown_is_read(tmp_path, record, text):
    assert read(saved(tmp_path, [record]))[0][0] == text


def test_slacks_export_is_read_with_names_as_a_zip_or_a_folder(tmp_path):
    files = {
        "users.json": [{"id": "U1", "name": "kit", "profile": {"real_name": "Kit Lee"}}],
        "channels.json": [{"id": "C1", "name": "art"}],
        "art/2026-03-08.json": [],
        "art/2026-03-09.json": [SLACK | {"user": "U1", "text": "one"}],
        "general/2026-03-09.json": [SLACK | {"user": "U2", "text": "two"}],
        "__MACOSX/art/2026-03-09.json": "\0\5\26\7 not JSON",
    }
    for name, content in files.items():
        saved(tmp_path / "export", content, name)
    for path in (zipped(tmp_path, files), tmp_path / "export"):
        rows = list(Table(path, labelled=False, origins=True, pseudonym=str))
        found = [(row.number, row.text, row.origin.name, row.origin.thread) for row in rows]
        assert found == [(1, "one", "Kit Lee", "art"), (2, "two", "U2", "general")]
        assert (rows[0].author, rows[0].names) == ("u1", {"u1", "kit", "kit lee"})


def test_doccanos_zip_gives_every_annotators_rows(tmp_path):
    files = {"ann.csv": "id,text,label\n1,a,rude\n", "bo.csv": "id,text,label\n2,b,none\n"}
    assert [(r.text, r.label) for r in Table(zipped(tmp_path, files))] == [
        ("a", "rude"),
        ("b", "none"),
    ]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"photo.jpg": "not a message"}, "holds no CSV"),
        ({"a.csv": "text\nhello", "b.jsonl": '{"text": "a"}'}, "several kinds"),
        ({"a.csv": "text\nhello", "b.csv": "id,name\n1,ann"}, "b.csv: none of its first"),
        ({"a.csv": "text\n" + "a" * 2000}, "unpacks to over 1,000 bytes"),
    ],
)
def test_a_zip_that_cannot_be_read_names_the_cause(tmp_path, files, cause):
    with pytest.raises(UpstanderError, match=cause):
        list(Table(zipped(tmp_path, files), labelled=False, max_bytes=1000))


@pytest.mark.parametrize(
    ("name", "content", "account", "names"),
    [
        (
            "m.json",
            [DISCORD | {"author": {"id": "8", "name": "kit", "nickname": "K"}}],
            "8",
            "kit,k",
        ),
        ("m.csv", "AuthorID,Author,Content\n8,kit,hi", "8", "kit"),
        ("m.csv", "author,text\nJose\u0301,hi", "josé", "jose\u0301"),
        ("m.csv", "user_id,username,text\n8,kit,hi", "8", "kit"),
        ("m.csv", "id,author,author_id,user_id,text\n1,kit,NULL,2,hi", "kit", "kit"),
        ("m.csv", "AuthorID,Author,Content\n9.00E+17,kit,hi", "kit", "kit"),
        ("m.json", [{"sender_name": "JosÃ©", "timestamp_ms": 1, "content": "a"}], "josé", "josã©"),
    ],
)
def test_an_author_is_the_platforms_id_and_has_every_name(tmp_path, name, content, account, names):
    (row,) = Table(saved(tmp_path, content, name), labelled=False, pseudonym=str)
    assert (row.author, row.names) == (account, {account, *names.split(",")})


@pytest.mark.parametrize(
    ("written", "time"),
    [
        ("21.12.2026 08:10", "2026-12-21T08:10:00"),
        ("09.03.26", "2026-03-09T00:00:00"),
        ("21/12/2026", "2026-12-21T00:00:00"),
        ("12/21/26 8:10 PM", "2026-12-21T20:10:00"),
        ("03/03/2026", "2026-03-03T00:00:00"),
        ("2026/03/09 19:04:00", EVENING),
        ("9 Mar 2026", "2026-03-09T00:00:00"),
        ("09-Mar-26 07:04 PM", EVENING),
        ("Mon Mar 09 2026 19:04:00 GMT+0100 (CET)", f"{EVENING}+01:00"),
        ("46090.79444444", EVENING),
        ("01/02/2026", ""),
        ("19:04", ""),
        ("March 2026", ""),
        ("7", ""),
        ("99/99/9999", ""),
    ],
)
def test_a_date_is_read_as_people_write_it_or_kept_as_written(tmp_path, written, time):
    path = saved(tmp_path, f"text,date\nhi,{written}", "m.csv")
    (row,) = Table(path, labelled=False, origins=True)
    assert (row.origin.time, row.origin.date) == (time, written)


def test_another_row_shows_a_dates_order_and_a_time_may_stand_apart(tmp_path):
    path = saved(tmp_path, "Date,Time,text\n09/03/2026,19:04,a\n21/03/2026,8:10 pm,b", "m.csv")
    assert [time for *_, time in read(path)] == [EVENING, "2026-03-21T20:10:00"]
