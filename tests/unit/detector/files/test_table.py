import csv
import gzip
import io
import json
import logging
import zipfile
from pathlib import Path

import openpyxl
import pyarrow
import pytest
from pyarrow import parquet

from upstander_common.errors import UpstanderError
from upstander_detector.files.header import Columns
from upstander_detector.files.table import Table

ROWS = [
    ("NA", "none"),
    ("007", "none"),
    ("null", "rude"),
    ('she said "go away", twice; then\tleft', "rude"),
    ("first line\nsecond line", "none"),
    ("it’s a café – naïve, £5", "not_rude"),
]
SHARED = Path(__file__).parents[5] / "shared" / "data"


def read(path, **columns):
    return [(row.text, row.label) for row in Table(path, Columns(**columns))]


def delimited(rows, separator=",", header=("text", "label")):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([header, *rows])
    return text.getvalue()


def saved(tmp_path, text, encoding="utf-8", name="messages.csv"):
    (tmp_path / name).write_bytes(text.encode(encoding))
    return tmp_path / name


@pytest.mark.parametrize("separator", [",", ";", "\t", "|"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_separators_and_encodings_give_the_same_rows(tmp_path, separator, encoding):
    assert read(saved(tmp_path, delimited(ROWS, separator), encoding)) == ROWS


@pytest.mark.parametrize(
    ("encoding", "text"),
    [("cp1251", "ты дурак и никто тебя не любит"), ("cp1250", "jesteś głupi i nikt cię nie lubi")],
)
def test_other_windows_code_pages_are_found(tmp_path, encoding, text):
    rows = [(f"{text} {n}", "rude") for n in range(5)]
    assert read(saved(tmp_path, delimited(rows), encoding)) == rows


@pytest.mark.parametrize(("encoding", "text"), [("cp1252", "señor, naïve"), ("utf-8", "late 😂")])
def test_the_encoding_is_found_when_its_first_sign_comes_late(tmp_path, encoding, text):
    rows = [(f"plain message {n}", "none") for n in range(20_000)] + [(text, "rude")]
    assert read(saved(tmp_path, delimited(rows), encoding))[-1] == (text, "rude")


@pytest.mark.parametrize(
    "title",
    ["Reported messages\n\n", "Messages\n", "sep=;\n", "Export, by type;;\n;;\n", 'The 5" list\n'],
)
def test_a_title_and_blank_rows_change_nothing(tmp_path, title):
    body = delimited(ROWS[:3], ";") + "\n;\n   \n" + delimited(ROWS[3:], ";") + "\n\n"
    assert read(saved(tmp_path, title + body)) == ROWS


@pytest.mark.parametrize(
    "header",
    [("Message", "Class"), (" TWEET ", "category"), ("comment_text", "Type"), ("Body", "oh_label")],
)
def test_usual_column_names_are_recognised(tmp_path, header):
    assert read(saved(tmp_path, delimited(ROWS, header=header))) == ROWS


def test_labels_have_one_spelling(tmp_path):
    path = saved(tmp_path, "text,label\na, Not Rude \nb,ＮOT_RUDE.\nc,1.0\nd,1\n")
    assert [label for _, label in read(path)] == ["not_rude", "not_rude", "1", "1"]


def test_flags_name_other_columns_or_number_them(tmp_path):
    named = saved(tmp_path, delimited(ROWS, header=("Was gesagt", "Urteil")))
    assert read(named, text="was gesagt", label="Urteil") == ROWS
    bare = saved(tmp_path, "rude,go away\nnone,hello\n")
    assert read(bare, text="2", label="1") == [("go away", "rude"), ("hello", "none")]


def test_a_tsv_with_bare_quotes_keeps_them(tmp_path):
    path = saved(tmp_path, 'text\tlabel\n"you" again\trude\n"unclosed\tnone\nlast\tnone\n')
    assert read(path) == [('"you" again', "rude"), ('"unclosed', "none"), ("last", "none")]


def test_one_column_keeps_its_commas_and_empty_messages(tmp_path):
    path = saved(tmp_path, 'text\nwell, hello\n""\nno; never\n')
    assert [row.text for row in Table(path, labelled=False)] == ["well, hello", "", "no; never"]


def test_json_lines_parquet_and_workbooks_give_the_same_rows(tmp_path):
    records = [{"id": n, "Text": text, "label": label} for n, (text, label) in enumerate(ROWS)]
    lines = saved(tmp_path, "\n\n".join(map(json.dumps, records)), "utf-8-sig", "m.jsonl")
    parquet.write_table(pyarrow.Table.from_pylist(records), tmp_path / "m.parquet")
    book = openpyxl.Workbook()
    book.active.append(["Notes for the reader"])
    sheet = book.create_sheet()
    for row in [("Reported in May",), (), ("Message", "Label"), *ROWS[:2], (), *ROWS[2:]]:
        sheet.append(row)
    book.save(tmp_path / "m.xlsx")
    assert read(lines) == read(tmp_path / "m.parquet") == read(tmp_path / "m.xlsx") == ROWS


def test_numbers_in_json_stay_as_they_were_written(tmp_path):
    path = saved(
        tmp_path, '{"text": 1.50, "label": 0}\n{"text": null, "label": 1}\n{}', name="m.jsonl"
    )
    assert read(path) == [("1.50", "0"), ("", "1"), ("", "")]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("m.csv", "id,body\n1,hello\n", 'no label column among "id", "body". Name it with --label'),
        ("m.csv", "message,comment,label\na,b,c\n", 'could be any of "message", "comment"'),
        ("m.csv", "text,label\nhi,none\nwell, hello,none\n", "row 3 has 3 cells"),
        ("m.csv", 'text,label\n"open,none\nnext,rude\n', "row 2 has a quotation mark"),
        ("m.csv", "\n\n", "empty"),
        ("m.jsonl", '{"text": "a", "label": "b"}\n{"text"', "row 2 is not a JSON object"),
        ("m.jsonl", "[" * 100_000, "row 1 is not a JSON object"),
        ("m.jsonl", '{"text": "a", "label": [[0, 1, "b"]]}', "row 1: the label is a list"),
        ("m.csv", 'text,label\nok,none\n"hi,none\nx,rude\nbye",none\n', "row 3 has a quotation"),
        ("m.csv", 'text,label\n"hi,rude\nbye",none\nx,rude\n', "row 2 has a quotation"),
        ("m.csv", 'text,label\n"oh, hi,rude\nbye",rude\n', "row 2 has a quotation"),
        ("m.csv", 'id,label,text\n1,a,"hi\n2,b,bye"\n', "row 2 has a quotation"),
        ("m.tsv", 'text\tlabel\n"hi\ta\nx\tb\nbye"\tc\n', "row 2 has a quotation"),
        ("m.csv", "Body,oh_label\nhi,none\ntext,label\nx,none\n", "row 3 reads like a header"),
        ("m.csv", "text,toxic,threat\nhi,0,1\nho,2,0\n", "row 3: a label's column holds '2'"),
        ("m.csv", "text,toxic,pinned\nhi,0,1\n", '--label-column "toxic,pinned"'),
        ("m.json", '[\n{"text": "a", "label": "b"},\n{"text": }]', "line 3 is not valid JSON"),
        ("m.json", '[{"text": "a", "label": "b"},', "cut short"),
        ("m.json", '{"a": [{"text": "x"}], "b": [{"text": "y"}]}', 'any of the lists "a", "b"'),
        ("m.json", '{"a":' * 100_000, "not valid JSON"),
        ("m.json", "[]", "empty"),
        ("m.json", "", "empty"),
        ("m.csv", "\x89PNG\r\n\x1a\n" + "\0\0\0\r\x01\x02" * 99, "not a text file"),
        ("m.xlsx", "text,label", "not a readable workbook"),
        ("m.parquet", "text,label", "not a readable Parquet"),
        ("m.csv", "text,label\n" + "a" * 10_000_001, "a line is over"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(tmp_path, name, content, cause):
    with pytest.raises(UpstanderError) as refusal:
        read(saved(tmp_path, content, name=name))
    assert name in str(refusal.value)
    assert cause in str(refusal.value)


def test_authors_are_pseudonymised_as_they_are_read(tmp_path):
    path = saved(tmp_path, "user,text,label\n@Ann,a,none\nann,b,none\nBo,c,none\n")
    assert [row.author for row in Table(path, pseudonym=lambda name: name[::-1])] == [
        "nna",
        "nna",
        "ob",
    ]
    assert [row.author for row in Table(path)] == ["", "", ""]


def texts(path, **columns):
    return [row.text for row in Table(path, Columns(**columns), labelled=False)]


@pytest.mark.parametrize(
    "lines",
    [
        ["you loser", "nice comment", "hello"],
        ["Nice comment", "hello"],
        ["well, hello", "no, comment", "bye", "see you"],
        ["hi, you"],
        ["you loser", "hello", "no, comment"],
        ["you loser", "nice comment, your type", "hello", "bye"],
        ['"so" you say', "[removed]", "{x}"],
    ],
)
def test_lines_with_no_header_are_all_messages(tmp_path, lines):
    assert texts(saved(tmp_path, "\n".join(lines) + "\n", name="m.txt")) == lines


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("you loser\ncomment\nhello\n", "row 2 reads like a header"),
        ("you loser\nno, comment\nhi, you\n", "row 2 reads like a header"),
        ("id,utterance\n1,hello\n2,nice comment\n", 'no text column among "id", "utterance"'),
        ('"you\nloser\nbye"\n', "row 1 has a quotation mark"),
    ],
)
def test_unlabelled_lines_that_could_be_read_two_ways_are_refused(tmp_path, content, cause):
    with pytest.raises(UpstanderError, match=cause):
        texts(saved(tmp_path, content))


@pytest.mark.parametrize("stray", [b"it\x92s", b"\x93caf\xe9\x94 \x96 na\xefve"])
def test_a_stray_byte_in_utf8_is_named_by_its_line(tmp_path, stray):
    path = tmp_path / "m.csv"
    path.write_bytes("text,label\ncafé,none\nhi,none\n".encode() + stray + b",rude\n")
    with pytest.raises(UpstanderError, match="line 4 is not utf-8"):
        read(path)


def test_a_message_of_several_lines_with_commas_is_one_message(tmp_path):
    rows = [("Hi, Ann\nthanks, and bye", "none"), ("1,000 times\nno", "rude")]
    assert read(saved(tmp_path, delimited(rows))) == rows
    wide = [("no,never,ever\nbye", 0, "a"), ("try 1,2,3, or so\nthen, go, on", 1, "b")]
    assert len(read(saved(tmp_path, delimited(wide, header=("text", "label", "part"))))) == 2
    assert read(saved(tmp_path, 'text,label\n"a,none\nb","none"\n')) == [("a,none\nb", "none")]


def test_a_missing_label_is_no_label_however_it_is_spelt(tmp_path):
    spellings = ["NULL", "NaN", "N/A", "\\N", "NA", "#N/A", "[]"]
    path = saved(tmp_path, delimited([(name, name) for name in [*spellings, "None"]]))
    assert read(path) == [*((name, "") for name in spellings), ("None", "none")]


@pytest.mark.parametrize("indent", [None, 2])
def test_json_lists_give_the_same_rows_however_they_are_wrapped(tmp_path, indent):
    rows = [*ROWS, ("half \ud83d", "none")] * 400
    records = [{"n": 1.5, "post": {"said": text}, "label": label} for text, label in rows]
    for document in (records, {"about": [{"id": 1}], "data": {"rows": records}, "count": 2}):
        path = saved(tmp_path, json.dumps(document, indent=indent), name="m.json")
        assert read(path, text="post.said") == rows


def test_a_list_is_read_though_its_name_says_lines(tmp_path):
    path = saved(tmp_path, '[{"text": "a", "label": NaN}]', name="m.jsonl")
    assert read(path) == [("a", "")]


def test_gzip_and_a_pipe_give_the_same_rows(tmp_path, monkeypatch):
    rows = [(text * 300, label) for text, label in ROWS] * 15
    records = [{"text": text, "label": label} for text, label in rows]
    parquet.write_table(pyarrow.Table.from_pylist(records), columnar := io.BytesIO())
    files = {
        "m.csv.gz": delimited(rows).encode(),
        "m.jsonl.gz": "\n".join(map(json.dumps, records)).encode(),
        "m.json.gz": json.dumps({"rows": records}, indent=1).encode(),
        "m.parquet.gz": columnar.getvalue(),
    }
    for name, data in files.items():
        (tmp_path / name).write_bytes(packed := gzip.compress(data))
        assert read(tmp_path / name) == rows
        for piped in (data, packed):
            monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(piped)))
            assert read(Path("-")) == rows
    with pytest.raises(UpstanderError, match="unpacks to over 1,000 bytes"):
        Table(tmp_path / "m.csv.gz", max_bytes=1000)
    (tmp_path / "cut.csv.gz").write_bytes(gzip.compress(files["m.csv.gz"])[:-20])
    with pytest.raises(UpstanderError, match="gzip file is damaged"):
        read(tmp_path / "cut.csv.gz")


def test_a_pipe_is_answered_before_it_ends(monkeypatch):
    pipe = io.BytesIO(b"hello\n" * 1_000_000)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(pipe))
    assert next(iter(Table(Path("-"), labelled=False))).text == "hello"
    assert pipe.tell() < 1_000_000


def workbook(path, rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(path)
    return path


def test_a_workbook_that_is_damaged_inside_is_refused(tmp_path):
    path = workbook(tmp_path / "m.xlsx", [("text", "label"), *ROWS * 100])
    with zipfile.ZipFile(path) as archive:
        start = archive.getinfo("xl/worksheets/sheet1.xml").header_offset + 60
    data = path.read_bytes()
    path.write_bytes(data[:start] + b"\xff" * 40 + data[start + 40 :])
    with pytest.raises(UpstanderError, match="not a readable workbook"):
        read(path)


def sheets(path, **named):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in named.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_every_sheet_with_the_header_is_read_and_any_other_is_named(tmp_path):
    may = [("Message", "Label"), *ROWS[:3]]
    june = [("June",), ("label", "Date", "message"), *((b, "", a) for a, b in ROWS[3:])]
    key = [("Message", "what was said"), ("Label", "the verdict")]
    table = Table(sheets(tmp_path / "m.xlsx", Key=key, May=may, June=june, Empty=[]))
    assert [(row.text, row.label) for row in table] == ROWS
    assert table.notes == ['the sheet "Key" was not read, as it lacks the header.']
    with pytest.raises(UpstanderError, match='sheets "May", "July" both hold messages'):
        read(sheets(tmp_path / "m.xlsx", May=may, July=[("Comment", "Class"), *ROWS]))


def test_a_workbook_with_one_huge_cell_is_refused_before_it_is_held(tmp_path):
    small = zipfile.ZipFile(workbook(tmp_path / "small.xlsx", [("text",), ("loser",)]))
    with zipfile.ZipFile(tmp_path / "m.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as big:
        for name in small.namelist():
            big.writestr(name, small.read(name).replace(b"loser", b"a" * 11_000_000))
    with pytest.raises(UpstanderError, match="a cell unpacks to over 10,000,000 bytes"):
        texts(tmp_path / "m.xlsx")
    with pytest.raises(UpstanderError, match="unpacks to over 4,000,000 bytes"):
        Table(tmp_path / "m.xlsx", max_bytes=1_000_000)


def test_a_gzip_may_not_grow_a_hundredfold_beyond_100_mb(tmp_path):
    (tmp_path / "m.csv.gz").write_bytes(gzip.compress(b"a" * 1_000_000) * 101)
    with pytest.raises(UpstanderError, match="unpacks to over 100,000,000 bytes"):
        texts(tmp_path / "m.csv.gz")


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('text\n"you\nloser\nbye"\nhi\n', None),
        ('text\n"you\nloser"\nwell, hi\n', None),
        ('text\n"you\nloser\nbye\n', ['"you', "loser", "bye"]),
        ('text\r\n"you\nloser\nbye"\r\nhi\r\n', ["you\nloser\nbye", "hi"]),
        ('text\n"you\nloser\nbye"\n"well, hi"\nho\n', ["you\nloser\nbye", "well, hi", "ho"]),
    ],
)
def test_stray_quotes_in_one_column_never_join_rows_unsaid(tmp_path, content, expected):
    if expected:
        assert texts(saved(tmp_path, content)) == expected
    else:
        with pytest.raises(UpstanderError, match="row 2 has a quotation mark"):
            texts(saved(tmp_path, content))


def test_two_lines_that_may_be_one_message_are_named(tmp_path):
    table = Table(saved(tmp_path, 'text\n"you\nloser"\nhi\n'), labelled=False)
    assert [row.text for row in table] == ["you\nloser", "hi"]
    assert "lines 2 and 3" in table.notes[0]


def test_a_json_list_spells_each_value_as_json_lines_does(tmp_path):
    values = ["1e3", "1.50", "0.0000001", "9" * 5000, "NaN", "-Infinity", "true", '"a\tb"', '"é😂"']
    values += [r'"\ud83d"', r'"\ude02 \ud83d\ude02"', r'"\\ud83d"', r'"\u0000ab"', '"NaN"']
    records = [f'{{"text": {value}, "label": "x"}}' for value in values] * 40
    listed = read(saved(tmp_path, f"[{','.join(records)}, ]", name="m.json"))
    assert listed == read(saved(tmp_path, "\n".join(records), name="m.jsonl"))
    assert [text for text, _ in listed[:3]] == values[:3]


def test_authors_that_a_spreadsheet_has_rounded_are_refused(tmp_path):
    exact = saved(tmp_path, "author,text,label\n900000000000000001,a,none\n", name="exact.csv")
    assert [row.author for row in Table(exact, pseudonym=str)] == ["900000000000000001"]
    for path in (
        saved(tmp_path, "author,text,label\n9.00E+17,a,none\n"),
        saved(tmp_path, "author;text;label\n9,01E+17;a;none\n", name="german.csv"),
        workbook(tmp_path / "m.xlsx", [("author", "text", "label"), (9 * 10**17, "a", "none")]),
    ):
        with pytest.raises(UpstanderError, match=r"row 2: the author .* spreadsheet has rounded"):
            list(Table(path, pseudonym=str))


def test_the_reader_says_which_columns_it_took_and_how_many_rows(tmp_path, caplog):
    caplog.set_level(logging.INFO, "upstander.data")
    read(path := saved(tmp_path, delimited(ROWS, ";", ("Body", "Class"))))
    said = f"""{path}: separated by ';', utf-8; text in "Body", label in "Class"; 6 rows."""
    assert caplog.messages == [said]


@pytest.mark.skipif(not SHARED.is_dir(), reason="the research data is not beside this checkout")
@pytest.mark.parametrize(
    ("name", "rows", "labels"),
    [
        ("sosnet/test.csv", 4031, 5),
        ("hatexplain/val.jsonl", 1922, 3),
        ("sentiment140/subset.csv", 20000, 2),
        ("mendeley/kaggle_parsed_dataset.csv", 8799, 2),
        ("davidson/labeled_data.csv", 24783, 3),
    ],
)
def test_every_row_of_the_research_data_is_read(name, rows, labels):
    found = [row.label for row in Table(SHARED / name)]
    assert (len(found), len(set(found))) == (rows, labels)
