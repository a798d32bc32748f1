import gzip
import json
import tempfile

import openpyxl
import pyarrow
from pyarrow import parquet

from upstander_moderation import limits
from upstander_moderation.http import uploads


def upload(http, name, content, **options):
    """The last report, or the refusal."""
    answer = http.post("/review/file", params={"name": name, **options}, content=content)
    return json.loads(answer.text.splitlines()[-1])


def test_every_format_that_training_reads_can_be_uploaded(http, tmp_path):
    texts, book = ["grüße, Freund", "so stupid"], openpyxl.Workbook()
    for cell in ["Comment", *texts]:
        book.active.append([cell])
    book.save(tmp_path / "a.xlsx")
    parquet.write_table(pyarrow.table({"text": texts}), tmp_path / "a.parquet")
    lines = "\n".join(json.dumps({"message": text}) for text in texts)
    files = {
        "a.parquet": (tmp_path / "a.parquet").read_bytes(),
        "a.jsonl": lines,
        "a.2026.jsonl.gz": gzip.compress(lines.encode()),
        "a.tsv": "note\ttext\n1\t{}\n2\t{}".format(*texts).encode("utf-16"),
        "no ending": 'text\n"{}"\n{}'.format(*texts),
    }
    assert (
        upload(http, "../A.XLSX", (tmp_path / "a.xlsx").read_bytes(), everything=True)["queued"]
        == 2
    )
    assert {item["text"] for item in http.get("/v1/queue").json()["items"]} == set(texts)
    for name, content in files.items():
        assert upload(http, name, content)["left_out"] == {"queued before": 2}, name


def test_an_exports_authors_threads_and_times_reach_the_queue(http):
    rows = [f"{n},Al,maths,2026-03-0{n}T10:00:00Z,you are so stupid @cy" for n in (1, 2, 3)]
    rows += ["4,Cy,maths,2026-03-04T10:00:00Z,thanks my friend", rows[0], "5,Al,maths,, "]
    report = upload(http, "a.csv", "\n".join(["id,author,thread,time,text", *rows]))
    assert (report["queued"], report["left_out"]) == (3, {"allowed": 1, "repeated": 1, "empty": 1})
    item = next(i for i in http.get("/v1/queue").json()["items"] if i["external_id"] == "3")
    assert (item["author"], item["written"]) == ("Al", "2026-03-03T10:00:00+00:00")
    assert (item["pattern"]["target"], item["pattern"]["messages"]) == ("cy", 3)
    assert [
        line["author"] for line in http.get(f"/v1/queue/{item['id']}/thread").json()["after"]
    ] == ["Cy"]
    others = "id,text\n" + "\n".join(f"{n},you are so stupid @{n}" for n in ("1", "2", "3"))
    assert upload(http, "b.csv", others)["queued"] == 3


def test_a_file_with_a_fault_is_refused_whole_with_its_cause(http, monkeypatch):
    def refusal(name, content, **options):
        return upload(http, name, content, **options)["error"]["message"]

    assert refusal("a.xlsx", b"zip").startswith("a.xlsx: not a readable workbook")
    assert refusal("a.csv", "a,b\n1,2").count("under “File options”") == 1
    for encoding in ("\0", "utf-8\0", "hex", "undefined", "idna", "é", "../x"):
        assert "encoding" in refusal("a.csv", "text\nso stupid é", encoding=encoding), encoding
    monkeypatch.setattr(limits, "UPLOAD_ROWS", 1)
    assert "Split it" in refusal("a.csv", "text\nso stupid\nso ugly")
    assert http.get("/v1/queue").json()["total"] == 0


def test_a_chats_markup_is_read_and_its_numbered_people_are_named(http):
    said = [("U11", "al", "<@U22> you are <b>so</b> stupid")] * 3 + [("U22", "cy", "thanks")]
    slack = [
        {"ts": f"177237540{n}.0", "user": user, "user_profile": {"real_name": name}, "text": text}
        for n, (user, name, text) in enumerate(said)
    ]
    upload(http, "slack.json", json.dumps(slack), everything=True)
    item = http.get("/v1/queue", params={"q": "so stupid", "author": "U11"}).json()["items"][0]
    assert (item["author_name"], item["message"]) == ("al", "@user you are so stupid")
    (found,) = http.get("/v1/patterns").json()["targets"]
    assert (found["target_name"], found["by"][0]["author_name"]) == ("cy", "al")
    http.post(f"/v1/queue/{item['id']}/decision", json={"label": "rude"})
    (correction,) = http.get("/v1/feedback").json()["corrections"]
    assert correction["text"] == item["text"] == "<@U22> you are <b>so</b> stupid"


def test_rows_that_differ_only_in_their_date_stay_apart(http):
    days = ("21.12.2026 08:10", "22.12.2026 08:10", "the day after", "the one after that")
    rows = [f"{day},you are so stupid" for day in days]
    report = upload(http, "a.csv", "\n".join(["date,comment", *rows]))
    assert (report["queued"], report["columns"]) == (4, {"text": ["comment"]})
    written = [item["written"][:10] for item in http.get("/v1/queue").json()["items"]]
    assert written[:2] == ["2026-12-21", "2026-12-22"]


def test_an_upload_is_in_no_file_that_a_kill_could_leave(http, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    read, seen = uploads._read, []

    def look(*arguments):
        seen.extend(
            path for path in tmp_path.rglob("*") if not (path.is_dir() or path.is_symlink())
        )
        return read(*arguments)

    monkeypatch.setattr(uploads, "_read", look)
    assert upload(http, "a.csv", "text\nyou are so stupid")["queued"] == 1 and not seen
