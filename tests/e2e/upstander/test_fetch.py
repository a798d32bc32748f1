import hashlib
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.tiny import messages, write_rows
from upstander import UpstanderError
from upstander.starter import fetch
from upstander_common.task import SOSNET
from upstander_detector.files.table import Table

LABELS = (*SOSNET, "other_cyberbullying")
TWEETS = [(text, LABELS[n % 6]) for n, (text, _) in enumerate(messages(600))]
EXTRA = [("Twice!", "age"), ("@ann twice http://x.co", "age"), ("torn", "age"), ("TORN", LABELS[5])]


@pytest.fixture
def source(tmp_path):
    table = write_rows(tmp_path / "t.csv", TWEETS + EXTRA, ("tweet_text", "cyberbullying_type"))
    with zipfile.ZipFile(tmp_path / "tweets.zip", "w") as archive:
        archive.write(table, "cyberbullying_tweets.csv")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/tweets.zip"
        yield fetch.Source(url, hashlib.sha256(table.read_bytes()).hexdigest())
        server.shutdown()


def test_fetch_makes_a_five_class_split_with_no_tweet_twice(cli, source, tmp_path, monkeypatch):
    monkeypatch.setattr(fetch, "SOSNET_SOURCE", source)
    status, output, _ = cli("data", "fetch", "sosnet", "--out", tmp_path / "out")
    assert (status, "Wang, Fu and Lu" in output) == (0, True)
    parts = [list(Table(tmp_path / "out" / f"{name}.csv")) for name in ("train", "test", "val")]
    assert len(parts[0]) > len(parts[1]) > len(parts[2]) > 0
    expected = [row for row in TWEETS if row[1] in SOSNET] + EXTRA[:1]
    assert sorted((row.text, row.label) for part in parts for row in part) == sorted(expected)


def test_a_mirror_with_other_content_is_refused(cli, source, tmp_path):
    status, _, log = cli("data", "fetch", "sosnet", "--out", tmp_path / "out", "--url", source.url)
    assert (status, "SHA-256" in log) == (1, True)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("name", "cause"), [("gone.zip", "404"), ("t.csv", "not a zip")])
def test_a_failed_download_names_the_cause(source, tmp_path, name, cause):
    wrong = fetch.Source(source.url.replace("tweets.zip", name), source.sha256)
    with pytest.raises(UpstanderError, match=cause):
        fetch.fetch_sosnet(wrong, tmp_path / "out")
