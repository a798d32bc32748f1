import html
import json
import re
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict

import httpx
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.moderating import Team
from tests.tiny import messages
from upstander_moderation import limits
from upstander_moderation.store import database

RUDE = "you are so stupid today"


def metric(http, name, **labels):
    families = text_string_to_metric_families(http.get("/metrics").text)
    samples = [sample for family in families for sample in family.samples]
    return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())


@contextmanager
def frozen(worker):
    process = psutil.Process(worker._process.pid)
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


def same(answer, verdict):
    expected = asdict(verdict)
    close = {
        key: pytest.approx(expected[key], abs=1e-4) for key in ("scores", "harm", "confidence")
    }
    return answer == expected | close


def test_verdicts_and_explanations_are_the_detectors(http, detector):
    texts = [text for text, _ in messages(70, seed=3)] + ["", "😀", "idiot " * 300]
    answers = http.post("/v1/predict/batch", json={"texts": texts}).json()["verdicts"]
    assert all(same(a, v) for a, v in zip(answers, detector.predict(texts), strict=True))
    assert same(http.post("/v1/predict", json={"text": RUDE}).json(), detector.predict(RUDE)[0])
    assert http.post("/v1/predict/batch", json={"texts": []}).json() == {"verdicts": []}
    answer = http.post("/v1/explain", json={"text": RUDE}).json()
    word = detector.explain(RUDE).words[0]
    assert answer["words"][0] == asdict(word) | {"weight": pytest.approx(word.weight, abs=1e-3)}


def test_concurrent_callers_share_batches_and_each_gets_its_own_verdict(http, running, detector):
    texts = [text for text, _ in messages(24, seed=4)]
    batches = metric(http, "upstander_batch_messages_count")
    scored = metric(http, "upstander_batch_messages_sum")
    with ThreadPoolExecutor(len(texts)) as pool:
        with frozen(running[0].model._worker):
            answers = pool.map(lambda text: http.post("/v1/predict", json={"text": text}), texts)
            arrived = ("upstander_batch_messages_sum", "upstander_waiting_messages")
            while sum(metric(http, name) for name in arrived) < scored + len(texts):
                time.sleep(0.02)
        pairs = zip(answers, detector.predict(texts), strict=True)
        assert all(same(answer.json(), verdict) for answer, verdict in pairs)
    assert metric(http, "upstander_batch_messages_count") <= batches + 2


@contextmanager
def held(executor):
    executor.submit((go := threading.Event()).wait)
    try:
        yield
    finally:
        go.set()


def test_a_long_message_holds_up_no_short_one(http):
    long = " ".join(f"{text} {n}" for n, (text, _) in enumerate(messages(4000)))[:100_000]
    batches = metric(http, "upstander_batch_messages_count")
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(http.post, "/v1/predict", json={"text": long})
        while metric(http, "upstander_batch_messages_count") == batches:
            time.sleep(0.005)
        assert http.post("/v1/predict", json={"text": RUDE}).json()["label"] == "rude"
        assert not slow.done()
        assert slow.result().status_code == 200


def test_stuck_explanations_hold_up_no_verdict_and_their_queue_is_bounded(http, running):
    callers = limits.WAITING_EXPLANATIONS + 1
    refused = metric(http, "upstander_requests_total", route="/v1/explain", status="429")
    with ThreadPoolExecutor(callers) as pool:
        with held(running[0].model._explanations):
            answers = [
                pool.submit(http.post, "/v1/explain", json={"text": "?"}) for _ in range(callers)
            ]
            while not any(answer.done() for answer in answers):
                time.sleep(0.02)
            assert http.post("/v1/predict", json={"text": RUDE}).json()["label"] == "rude"
            assert sum(answer.done() for answer in answers) == 1
        statuses = sorted(answer.result().status_code for answer in answers)
    assert statuses == [200] * limits.WAITING_EXPLANATIONS + [429]
    assert (
        metric(http, "upstander_requests_total", route="/v1/explain", status="429") == refused + 1
    )


def test_bad_requests_get_one_reason_that_quotes_no_message(http):
    cases = [
        ("/v1/predict", "{", "not valid JSON"),
        ("/v1/predict", "", "the body: Field required"),
        ("/v1/predict", "[" * 100_000, "parsing the body"),
        ("/v1/predict", b'{"text": "\xff secret"}', "parsing the body"),
        ("/v1/predict", '{"text": ["secret"]}', "text: Input should be a valid string"),
        ("/v1/predict", '{"text": NaN}', "text: Input should be a valid string"),
        ("/v1/predict", json.dumps({"text": "secret" * 20_000}), "at most 100000 characters"),
        ("/v1/predict/batch", json.dumps({"texts": ["secret"] * 1001}), "at most 1000 items"),
        ("/v1/predict/batch", '{"texts": ["secret", null]}', "texts.1"),
        ("/v1/explain", '{"text": " "}', "empty"),
        ("/v1/explain", '{"text": "secret", "method": "shap"}', "'lime' or 'ig'"),
        ("/v1/explain", '{"text": "secret", "metod": "ig"}', "metod"),
        ("/v1/feedback", '{"text": "secret", "label": "spam"}', "none, rude, gender"),
        ("/v1/feedback", '{"text": "\\u0000 ", "label": "rude"}', "empty"),
    ]
    for path, body, reason in cases:
        answer = http.post(path, content=body)
        assert answer.status_code == 400, reason
        assert reason in answer.json()["error"]["message"]
        assert "secret" not in answer.text
    assert http.get("/v1/predict").headers["Allow"] == "POST"
    assert "/docs" in http.get("/secret").json()["error"]["message"]
    assert "secret" not in http.get("/metrics").text


def test_half_an_emoji_is_scored_and_stored(http):
    assert http.post("/v1/predict", content='{"text": "so stupid \\ud83d"}').json()["flagged"]
    stored = http.post("/v1/feedback", content='{"text": "so \\ud83d", "label": "none"}')
    assert stored.json()["text"] == "so  "


def test_corrections_are_listed_replaced_exported_and_deleted(http):
    def add(text, label):
        return http.post("/v1/feedback", json={"text": text, "label": label}).json()["id"]

    def listed(**query):
        found = http.get("/v1/feedback", params=query).json()["corrections"]
        return [(item["text"], item["label"]) for item in found]

    add("one", "rude")
    two, _, one = add("two", "none"), add("=three", "Rude"), add("ONE", "gender")
    assert listed() == [("ONE", "gender"), ("=three", "rude"), ("two", "none")]
    assert listed(before=one, limit=1) == [("=three", "rude")]
    assert '"\'=three","rude"' in http.get("/v1/feedback.csv").text
    assert http.delete(f"/v1/feedback/{two}").json() == {"deleted": 1}
    for path, status in ((f"/{two}", 404), (f"/{10**30}", 404), ("/", 404), ("", 400)):
        assert http.delete(f"/v1/feedback{path}").status_code == status
    assert http.delete("/v1/feedback?all=true").json() == {"deleted": 2}
    assert http.get("/v1/feedback").json() == {"total": 0, "corrections": []}


def test_a_damaged_store_refuses_corrections_and_leaves_verdicts_alone(http, tmp_path, caplog):
    (tmp_path / "feedback.sqlite").write_bytes(b"not a database" * 100)
    for answer in (
        http.post("/v1/feedback", json={"text": RUDE, "label": "none"}),
        http.get("/v1/feedback.csv"),
    ):
        assert (answer.status_code, "SQLITE_NOTADB" in answer.text) == (503, True)
    assert http.post("/v1/predict", json={"text": RUDE}).status_code == 200
    health = http.get("/health")
    assert (health.status_code, health.json()["status"]) == (503, "down")
    assert "SQLITE_NOTADB" in caplog.text and http.get("/metrics").status_code == 200
    (tmp_path / "feedback.sqlite").unlink()
    assert http.get("/health").status_code == 200 and not list(tmp_path.iterdir())


def test_a_full_disk_is_unhealthy_and_open_danger_is_measured(http, tmp_path, monkeypatch):
    Team(tmp_path).send("a threat", 0.9, {"threat": 0.9})
    assert metric(http, "upstander_open_danger") == 1
    assert 0 < metric(http, "upstander_open_danger_age_seconds") < 600
    full = ("PRAGMA max_page_count = 1", "BEGIN IMMEDIATE")
    monkeypatch.setitem(database._BEGIN, ("sqlite", "write"), full)
    assert http.get("/health").status_code == 503


def test_the_reference_is_this_services_own_and_its_examples_run_and_change_nothing(http):
    page, schema = http.get("/docs").text, http.get("/openapi.json").json()
    assert {"/v1/predict", "/v1/moderations", "/v1alpha1/comments:analyze"} <= set(schema["paths"])
    assert all(f"<code>{path}</code>" in page for path in schema["paths"])
    assert set(re.findall(r'href="#(\w+)"', page)) <= set(re.findall(r'id="(\w+)"', page))
    assert set(re.findall(r"\w+://[\w.:]+", page)) == {str(http.base_url)}
    assert "<code>none</code> (harmless), <code>rude</code>, <code>gender</code>" in page
    optional = set(re.findall(r'<code>(\w+)</code> <span class="quiet">optional', page))
    assert "doNotStore" in optional
    assert not optional & {"text", "comment", "requestedAttributes", "attributeScores", "input"}

    def run(**variables):
        """Each example in a real shell, whose curl only prints what it was given."""
        examples = re.findall(r"<pre>(.*?)</pre>", page, re.DOTALL)
        script = "curl() { printf '%s\\t' \"$@\"; echo; }\n"
        script += "".join(f"({html.unescape(example)})\n" for example in examples)
        shell = subprocess.run(
            ["/bin/sh", "-c", script], env=variables, capture_output=True, text=True
        )
        statuses = {}
        for words in (line.split("\t")[:-1] for line in shell.stdout.splitlines()):
            body = words[-1] if "-d" in words else None
            method = "DELETE" if "-X" in words else "POST" if body else "GET"
            url = httpx.URL(next(word for word in words if word.startswith("http")))
            statuses[method, url.path] = http.request(method, url, content=body).status_code
        return statuses

    def stored():
        return http.get("/v1/queue?status=any").json(), http.get("/v1/feedback").json()

    http.post("/v1/messages", json={"text": RUDE, "author": "sam"})
    http.post("/v1/feedback", json={"text": RUDE, "label": "rude"})
    before = stored()
    assert set(run().values()) == {200} and stored() == before
    names = (
        "ITEM",
        "POST",
        "CASE",
        "CORRECTION",
        "TEXT",
        "AUTHOR",
        "NOTE",
        "MODERATOR",
        "PASSWORD",
    )
    statuses = run(**dict.fromkeys(names, "1"))
    assert len(statuses) == sum(map(len, schema["paths"].values())) - 3
    assert set(statuses.values()) <= {200, 401, 404, 409}, "none is malformed"
