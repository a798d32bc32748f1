"""The samples are model-written, in the shapes that each tool documents."""

import json
from dataclasses import replace

import pytest

from upstander_common.errors import UpstanderError
from upstander_detector.files.exports import Origin
from upstander_detector.files.header import Columns
from upstander_detector.files.table import Table
from upstander_detector.text.readable import readable

NOON = "2024-05-01T12:00:00+00:00"
SLACK = [
    {
        "type": "message",
        "user": "U1",
        "user_profile": {"display_name": "", "real_name": "Ann"},
        "text": "<@U2> go away",
        "ts": "1714564800.000000",
        "thread_ts": "1714564700.000100",
        "parent_user_id": "U2",
        "attachments": [{"text": "a preview"}],
    }
]
DISCORD = {
    "guild": {"id": "1", "name": "Games"},
    "channel": {"id": "2", "type": "GuildTextChat"},
    "messages": [
        {
            "id": "3",
            "type": "Default",
            "timestamp": NOON,
            "content": "<@9> go away",
            "author": {"id": "8", "name": "ann", "nickname": "Ann"},
            "mentions": [{"id": "9", "name": "bo"}],
        }
    ],
}
POST = {
    "id": "p",
    "name": "t3_p",
    "author": "ann",
    "title": "A title",
    "selftext": "go away",
    "link_flair_text": "Question",
    "link_flair_type": "text",
    "category": None,
    "spam": False,
    "created_utc": 1714564800.0,
    "permalink": "/r/x/p/",
    "url": "https://example.org/",
}
COMMENT = {"id": "c", "author": "bo", "body": "no", "link_id": "t3_p", "subreddit_type": "public"}
MESSENGER = {
    "participants": [{"name": "Zo\u00c3\u00ab"}],
    "messages": [
        {
            "sender_name": "Zo\u00c3\u00ab",
            "timestamp_ms": 1714564800000,
            "content": "caf\u00c3\u00a9 later?",
            "type": "Generic",
        }
    ],
}


def saved(tmp_path, name, content):
    if name.endswith(".jsonl"):
        content = "\n".join(map(json.dumps, content))
    (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return tmp_path / name


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        (
            "slack.json",
            SLACK,
            {"@user go away": ("U1", "Ann", "U2", "1714564700.000100", NOON, "1714564800.000000")},
        ),
        (
            "discord.json",
            DISCORD,
            {
                "@user go away": (
                    "8",
                    "Ann",
                    "9",
                    "2",
                    NOON,
                    "3",
                    "https://discord.com/channels/1/2/3",
                )
            },
        ),
        (
            "discord.csv",
            f"AuthorID,Author,Date,Content,Attachments,Reactions\n8,ann,{NOON},comment,,\n",
            {"comment": ("8", "ann", "", "", NOON)},
        ),
        (
            "reddit.jsonl",
            [POST, COMMENT],
            {
                "A title\ngo away": (
                    "ann",
                    "ann",
                    "",
                    "t3_p",
                    NOON,
                    "p",
                    "https://www.reddit.com/r/x/p/",
                ),
                "no": ("bo", "bo", "", "t3_p", "", "c"),
            },
        ),
        ("comments.jsonl", [COMMENT], {"no": ("bo", "bo", "", "t3_p", "", "c")}),
        ("messenger.json", MESSENGER, {"café later?": ("Zoë", "Zoë", "", "", NOON)}),
        (
            "plain.csv",
            "text,user,Thread,date,url\nhi,ann,7,01/02/2024,javascript:x\n",
            {"hi": ("ann", "ann", "", "7")},
        ),
        ("bare.jsonl", [{"type": "message", "text": "hi"}], {"hi": ()}),
    ],
)
def test_a_chat_gives_its_messages_and_origins_and_no_label(tmp_path, name, content, expected):
    path = saved(tmp_path, name, content)
    rows = Table(path, labelled=False, origins=True)
    found = {row.message: replace(row.origin, date="", names=()) for row in rows}
    assert found == {message: Origin(*origin) for message, origin in expected.items()}
    with pytest.raises(UpstanderError, match="no label column"):
        Table(path)


def test_a_label_that_a_site_added_to_a_chat_is_read(tmp_path):
    (row,) = Table(saved(tmp_path, "m.jsonl", [POST | {"label": "rude"}]), pseudonym=str)
    assert (row.text, row.label, row.author) == ("A title\ngo away", "rude", "ann")


def test_a_nested_field_can_be_named(tmp_path):
    table = Table(saved(tmp_path, "m.json", DISCORD), Columns("author.name"), labelled=False)
    assert [row.text for row in table] == ["ann"]


def task(text, *annotations):
    results = [
        {"was_cancelled": "Skipped" in names, "result": [{"value": {"choices": names}}]}
        for names in annotations
    ]
    return {"id": 1, "data": {"text": text}, "annotations": results, "comments": []}


def flat(text, **answer):
    return {"text": text, "id": 1, "annotator": 1, "annotation_id": 1, "lead_time": 2.5, **answer}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (
            "studio.json",
            [task("a", ["Insult"], ["Threat"]), task("b", ["None"], ["Skipped"]), task("c")],
        ),
        (
            "studio-min.json",
            [flat("a", harm={"choices": ["Insult", "Threat"]}), flat("b", harm="None"), flat("c")],
        ),
        (
            "studio.csv",
            "annotation_id,annotator,harm,text\n"
            '1,1,"{""choices"": [""Insult"", ""Threat""]}",a\n2,1,None,b\n,,,c\n',
        ),
        (
            "doccano.jsonl",
            [
                {"id": 1, "text": text, "label": label, "Comments": []}
                for text, label in (("a", ["threat", "insult"]), ("b", ["none"]), ("c", []))
            ],
        ),
        ("doccano.csv", "id,data,label\n1,a,insult#threat\n2,b,none\n3,c,\n"),
        ("pandas.csv", "text,labels\na,\"['insult', 'threat']\"\nb,['none']\nc,[]\n"),
        (
            "jigsaw.csv",
            "id,comment_text,obscene,threat,insult\n0,a,0,1,1\n1,b,0,0,0\n1,c,-1,-1,-1\n",
        ),
        ("partial.csv", "text,toxic,threat,insult\na,,1,1\nb,0,,\nc,,0,\n"),
        ("shares.csv", "text;Threat;insult\na;0,5;TRUE\nb;0,2;no\nc;0;\n"),
    ],
)
def test_every_way_to_write_several_labels_gives_the_same_rows(tmp_path, name, content):
    found = [(row.text, row.labels) for row in Table(saved(tmp_path, name, content))]
    assert found == [("a", {"insult", "threat"}), ("b", {"none"}), ("c", set())]


def answered(text, **answers):
    results = [{"from_name": q, "value": {"choices": [a]}} for q, a in answers.items()]
    return {"id": 1, "data": {"text": text, "label": "old"}, "annotations": [{"result": results}]}


def test_label_studios_questions_are_never_mixed(tmp_path):
    late = [answered("a", harm="none")] * 60 + [answered("b", harm="none", tone="calm")]
    assert {row.labels for row in Table(saved(tmp_path, "m.json", late))} == {frozenset(["none"])}
    both = saved(tmp_path, "both.json", late[::-1])
    with pytest.raises(UpstanderError, match='any of "harm", "tone"'):
        Table(both)
    assert next(iter(Table(both, Columns(label="tone")))).label == "calm"
    with pytest.raises(UpstanderError, match='any of "label", "tone"'):
        Table(saved(tmp_path, "min.json", [flat("a", label="none", tone="calm")]))


@pytest.mark.parametrize(
    "record",
    [
        {"text": "a", "label": "old", "source": "x", "id": 1, "harm": "rude"},
        {"id": 7, "text": "a", "label": "old", "harm": "rude"},
        {"text": "a", "source": "x", "id": 1, "label": "rude"},
        {"id": 7, "text": "a", "source": "x", "label": "rude"},
    ],
)
def test_json_min_gives_the_answer_and_not_what_was_imported(tmp_path, record):
    path = saved(tmp_path, "m.json", [record | {"annotator": 1, "annotation_id": 1}])
    assert [row.label for row in Table(path)] == ["rude"]


def test_columns_of_zeros_and_ones_can_be_named(tmp_path):
    path = saved(tmp_path, "m.csv", "text,mean,creepy,pinned\na,1,0,1\nb,0,0,1\n")
    assert [row.label for row in Table(path, Columns(label="mean, creepy"))] == ["mean", "none"]


@pytest.mark.parametrize(
    ("text", "seen"),
    [
        ("\u00f0\u009f\u0098\u0082 ok", "😂 ok"),
        ("<@123> hi <:wave:456> <a:spin:7>", "@user hi :wave: :spin:"),
        ("<!here> see <#C1|general>, <@U1|ann>", "@here see #general, @ann"),
        ("<https://example.org|this> <https://example.org>", "this https://example.org"),
        ("[you fool](https://example.org/x)", "you fool"),
        ("<p>hi <b>y</b>ou</p>\n<p>bye<br/>now</p>", "hi you\nbye\nnow"),
        ('<a href="/x" class="a b">go</a> <img src="/e.png" alt=":poop:">', "go :poop:"),
        ("\x1b[1;31mloser\x1b[0m\x1b[K", "loser"),
        ("&lt;b&gt; &amp; co", "<b> & co"),
    ],
)
def test_a_message_is_read_as_it_was_seen_and_its_cell_is_kept(tmp_path, text, seen):
    cell = text.replace('"', '""')
    (row,) = Table(saved(tmp_path, "m.csv", f'text,label\n"{cell}",none\n'))
    assert (row.text, row.message) == (text, seen)


@pytest.mark.parametrize(
    "text",
    ["café Ã", "Spaß…", "<3 you >:(", "a<b and c>d", "<you idiot>", "<b you=idiot>", "<@idiot>"],
)
def test_what_only_resembles_markup_stays(text):
    assert readable(text) == text
