import csv
import io
import json
import random
import re

import pytest

from upstander_client.site.file_format import READING, settle_again, site_table
from upstander_common.errors import UpstanderError
from upstander_common.formats.folders import SITE, SiteSettings
from upstander_detector.files.header import Columns

ROUNDS = 2
PARTS = ["hi", "café", "it’s", " ", ",", ";", "\t", '"', '""', "\n", "text", "label", "none"]
STYLES = [
    (separator, encoding, by_hand)
    for separator in (",", ";", "\t", None)
    for encoding in ("utf-8", "cp1252", "utf-16-le")
    for by_hand in (False, True)
]


def read(folder, data, **columns):
    (folder / "m").write_bytes(data)
    return [(row.text, row.label) for row in site_table(folder, folder / "m", Columns(**columns))]


def line(cells, separator, by_hand):
    if separator is None:
        return json.dumps({"Body": cells[0], "Class": cells[1]}, ensure_ascii=False) + "\n"
    if by_hand:
        return separator.join(re.sub(f"[{separator}\n]", "", cell) for cell in cells) + "\n"
    csv.writer(text := io.StringIO(), delimiter=separator).writerow(cells)
    return text.getvalue()


def added_row(chance, separator, encoding):
    """Anything at all on one line, in the file's encoding or in another."""
    parts = [part for part in PARTS if part != "\n"] + ['"', '"', "\x1b[0m", "\0", "{", "}"]
    text = "".join(chance.choices(parts, k=chance.randint(1, 4)))
    cells = chance.choice([(text, "rude"), ("text", "label"), (f'"{text}', "none")])
    whole = chance.choice([line(cells, separator, chance.random() < 0.7), text + "\n"])
    return whole.encode(encoding if "16" in encoding else chance.choice(["utf-8", "cp1252"]))


@pytest.mark.parametrize(("separator", "encoding", "by_hand"), STYLES)
def test_an_added_row_changes_no_other_and_never_stops_the_site(
    tmp_path, separator, encoding, by_hand
):
    chance, skipped = random.Random(f"{separator}{encoding}{by_hand}"), set()
    for _ in range(ROUNDS):
        (tmp_path / READING).unlink(missing_ok=True)
        texts = [f"{''.join(chance.choices(PARTS, k=3))}m{n}" for n in range(8)]
        # After a stray quotation mark, one that starts with the separator is valid CSV either way.
        texts = [f"m{text}" if by_hand or text[0] == separator else text for text in texts]
        if separator == "\t" and by_hand and chance.random() < 0.5:
            texts[0] = '"so" you say'
        rows = [("Body", "Class")] * bool(separator)
        rows += [(text, chance.choice(["none", "rude"])) for text in texts]
        lines = [line(cells, separator, by_hand).encode(encoding) for cells in rows]
        before = read(tmp_path, b"".join(lines), encoding=encoding)
        assert len(before) == len(texts)
        for _ in range(15):
            at = chance.randint(1, len(lines))
            data = b"".join([*lines[:at], added_row(chance, separator, encoding), *lines[at:]])
            after = read(tmp_path, data)
            others = (after[:i] + after[i + 1 :] for i in range(len(after)))
            assert after == before or before in others, data
            skipped.add(after == before)
    assert skipped == {True, False}


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (b"it\x92s,none\n", "line 3 is not utf-8"),
        (b"well, hello,none\n", "row 3 has 3 cells"),
        (b'"open,none\n', "row 3 has a quotation mark"),
        (b'"so" you say,none\n', "row 3 has a quotation mark"),
        (b'hi,"[[1]]"\n', "row 3: the label is a list"),
        (b'"one\nit\x92s,none\ntwo","none"\n', "line 4 is not utf-8"),
        (b'"one,none\ntwo,rude\nthree",none\n', "which look like rows"),
        (b"a" * 10_000_001 + b",none\n", "a line is over"),
    ],
    ids=range(8),
)
def test_a_malformed_row_is_skipped_and_named(tmp_path, bad, cause, stored):
    start, end = "text,label\ncafé,none\n".encode(), b'"\ntwo, lines",rude\nlast,none\n'
    if stored:
        read(tmp_path, start + end)
    (tmp_path / "m").write_bytes(start + bad + end)
    table = site_table(tmp_path, tmp_path / "m")
    assert [row.text for row in table] == ["café", "\ntwo, lines", "last"]
    assert [(number, cause in said) for number, said in table.skipped] == [(3, True)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("m.jsonl", b'{"text": "cut\n{"text": "a", "label": "b"}\n[1]\n'),
        ("m.json", b'[7, {"text": "\xc3\xa9\x92"}, {"text": "a", "label": "b"}]'),
    ],
)
def test_a_malformed_record_is_skipped(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    table = site_table(tmp_path, tmp_path / name, Columns(encoding="utf-8"))
    assert ([row.text for row in table], len(table.skipped)) == (["a"], 2)


def test_a_stray_quote_cannot_be_closed_by_another_rows(tmp_path):
    rows = b'tall 6",none\nhi,rude\n'
    before = read(tmp_path, b"text,label\n" + rows)
    assert read(tmp_path, b'text,label\n"open\n' + rows) == before
    assert len(before) == 2


@pytest.mark.parametrize(
    ("content", "encoding", "columns", "cause"),
    [
        ("text;label\nseñor,x;none\n", "cp1252", {}, "is the header"),
        ("text,label,note\nseñor,none,x\n", "utf-8", {}, "is UTF-8, and not cp1252"),
        ("text,label,note\nhi,none,x\n" + "é,none,x\n" * 3, "utf-8", {}, "line 3 is UTF-8"),
        ("text,label,note\nseñor,none,x\n", "cp1252", {"encoding": "cp1250"}, "--encoding is not"),
        ("text,label,note\nseñor,none,x\n", "cp1252", {"text": "note"}, "--text-column is not"),
    ],
)
def test_a_changed_export_stops_the_site_until_it_is_settled_again(
    tmp_path, content, encoding, columns, cause
):
    read(tmp_path, "text,label,note\nseñor,none,x\n".encode("cp1252"), encoding="cp1252")
    with pytest.raises(UpstanderError, match=f"{cause}.*upstander data settle"):
        read(tmp_path, content.encode(encoding), **columns)
    settle_again(tmp_path, tmp_path / "m", Columns(**columns))
    assert len(read(tmp_path, content.encode(encoding))) == content.count("\n") - 1


def test_a_tsv_that_a_spreadsheet_has_quoted_since_stops_the_site(tmp_path):
    assert read(tmp_path, b'text\tlabel\n"so" there\tnone\n') == [('"so" there', "none")]
    quoted = b'"""so"" there"\tnone\n'
    assert read(tmp_path, b"text\tlabel\nhi\tnone\n" + quoted) == [("hi", "none")]
    with pytest.raises(UpstanderError, match="now quoted, as on line 2"):
        read(tmp_path, b"text\tlabel\n" + quoted * 3)


def test_the_commands_check_as_the_client_would_and_settle_again(cli, tmp_path):
    SiteSettings(host="h", port=1, name="s", labels=("none",)).write(tmp_path / SITE)
    read(tmp_path, b"text,label\nhi,none\n")
    (tmp_path / "m").write_text("label;body\nnone;hi\n")
    check = ("data", "check", tmp_path / "m", "--site", tmp_path, "--json")
    assert "upstander data settle" in cli(*check)[2]
    assert cli("data", "settle", tmp_path, tmp_path / "m")[0] == 0
    assert json.loads(cli(*check)[1])["reading"]["separator"] == ";"


def test_a_renamed_json_field_stops_the_site(tmp_path):
    read(tmp_path, b'{"body": "hi", "label": "none"}')
    with pytest.raises(UpstanderError, match='has "body"'):
        read(tmp_path, b'{"text": "hi", "label": "none"}')


def test_a_new_title_or_label_column_needs_no_settling(tmp_path):
    rows = b"text,type,verdict\nhi,post,none\n"
    assert read(tmp_path, b"May\n\n" + rows) == [("hi", "post")]
    assert read(tmp_path, b"June\nand July\n" + rows, label="verdict") == [("hi", "none")]
    assert read(tmp_path, rows) == [("hi", "none")]


def test_nothing_is_settled_on_a_file_that_cannot_be_read(tmp_path):
    with pytest.raises(UpstanderError, match="cut short"):
        read(tmp_path, b'[{"text": "a", "label": "none"}, {"text"')
    assert not (tmp_path / READING).exists()


def test_the_first_version_of_the_stored_reading_is_understood(tmp_path):
    (tmp_path / READING).write_text(
        'format = 1\nkind = "text"\nencoding = "cp1251"\nseparator = ";"\nquoting = "paired"\n'
        'header = ["a", "b"]\n[columns]\ntext = ["b"]\nlabel = ["a"]\n'
    )
    assert read(tmp_path, "a;b\nnone;да\n".encode("cp1251")) == [("да", "none")]


def discord(*authors):
    message = {"content": "", "timestamp": "2026-01-01", "label": "rude"}
    message["forwardedMessage"] = {"content": "loser"}
    return json.dumps([message | {"author": {"id": i, "name": name}} for i, name in authors])


def test_a_renamed_author_is_one_account_and_a_stored_reading_keeps_its_units(tmp_path):
    (data := tmp_path / "m.json").write_text(discord(("8", "Ann"), ("8", "anne")))

    def units(**options):
        rows = list(site_table(tmp_path, data, None, str, **options))
        assert [(row.account, row.handle) for row in rows] == [("8", "ann"), ("8", "anne")]
        return [(row.author, row.text) for row in rows]

    assert units(store=False) == [("8", "loser")] * 2
    assert units(store=False, booked=True) == [("ann", ""), ("anne", "")]
    first = (
        'format = 1\nkind = "JSON"\nencoding = "utf-8"\nexport = "Discord"\n[columns]\n'
        'text = ["content"]\nlabel = ["label"]\nauthor = ["author.name", "author.id"]\n'
    )
    (tmp_path / READING).write_text(first)
    assert units() == [("ann", ""), ("anne", "")]
    assert (tmp_path / READING).read_text() == first
    settle_again(tmp_path, data, Columns())
    assert units() == [("ann", ""), ("anne", "")]
