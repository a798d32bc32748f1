import select
import socket
from contextlib import ExitStack

from upstander_moderation import limits
from upstander_moderation.feedback import Feedback

TOKEN = "a-token-made-for-this-test"
BODY = {"text": "thanks friend", "label": "none"}


def test_other_web_pages_cannot_use_the_loopback_service(http):
    port = http.base_url.port
    for headers in (
        {"Origin": "https://elsewhere.example"},
        {"Origin": "null"},
        {"Origin": f"http://127.0.0.1:{port + 1}"},
        {"Host": f"rebound.example:{port}"},
        {"Host": "127.0.0.1.example", "Origin": "http://127.0.0.1.example"},
        {"Host": "localhost.example"},
    ):
        assert http.post("/v1/feedback", json=BODY, headers=headers).status_code == 403
        assert http.get("/v1/feedback", headers=headers).status_code == 403
    assert http.get("/v1/feedback").json()["total"] == 0
    for host in (f"localhost:{port}", f"[::1]:{port}", "[::1]", "127.0.0.1"):
        answer = http.post(
            "/v1/feedback", json=BODY, headers={"Host": host, "Origin": f"http://{host}"}
        )
        assert answer.status_code == 200
        assert "Access-Control-Allow-Origin" not in answer.headers
    assert "frame-ancestors 'none'" in http.get("/").headers["Content-Security-Policy"]


def test_with_no_account_nothing_is_answered_through_a_proxy(http):
    for name in ("X-Forwarded-For", "Forwarded", "X-Real-IP", "Via", "X-Forwarded-Proto"):
        answer = http.get("/v1/queue", headers={name: "127.0.0.1"})
        assert (answer.status_code, "accounts add" in answer.text) == (403, True)
    assert http.get("/health", headers={"Via": "1.1 proxy"}).status_code == 200
    with socket.create_connection(("127.0.0.1", http.base_url.port), 30) as nginx:
        nginx.sendall(b"GET /v1/queue HTTP/1.0\r\nHost: 127.0.0.1\r\n\r\n")
        assert nginx.recv(12) == b"HTTP/1.1 403"


def test_with_a_token_only_what_holds_no_data_is_open(start):
    http = start(token=TOKEN)
    paths = http.get("/openapi.json").json()["paths"]
    routes = [(method, path) for path in paths for method in paths[path]]
    routes += [("get", "/review/setup"), ("post", "/review/file"), ("post", "/review/message")]
    for headers in ({}, {"Authorization": f"Bearer {TOKEN}x"}, {"Authorization": b"Bearer \xe9"}):
        statuses = {r: http.request(*r, headers=headers).status_code for r in routes}
        assert {p for (_, p), s in statuses.items() if s != 401} == {
            "/health",
            "/$discovery/rest",
            "/v1/session",
            "/batch",
        }
    for way in (
        {"headers": {"Authorization": f"bearer {TOKEN}", "Host": "moderation.example"}},
        {"headers": {"X-Goog-Api-Key": TOKEN}},
        {"params": {"key": TOKEN}},
    ):
        assert http.get("/v1/feedback", **way).status_code == 200
    assert http.get("/page/style.css").status_code == 200
    assert http.get("/page/docs.html").status_code == 404


def test_too_many_requests_are_refused_and_health_still_answers(start, caplog):
    http = start(rate=2)
    answers = [http.get("/review/setup") for _ in range(20)]
    assert [answer.status_code for answer in answers[:2]] == [200, 200]
    refused = next(answer for answer in answers if answer.status_code == 429)
    assert refused.headers["Retry-After"] == "1"
    assert "2 requests a second" in refused.json()["error"]["message"]
    assert http.get("/health").json()["status"] == "ok"
    assert "429: one address may make 2 requests" in caplog.text


def test_a_large_body_is_refused_unread_or_as_soon_as_it_is_too_large(http):
    for path, limit in (("/v1/predict", limits.BODY_BYTES), ("/review/file", limits.UPLOAD_BYTES)):
        with socket.create_connection(("127.0.0.1", http.base_url.port), 30) as caller:
            head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {limit + 1}\r\n\r\n"
            caller.sendall(head.encode())
            assert caller.recv(12) == b"HTTP/1.1 413"
    answer = http.post("/v1/predict", content=(b" " * 100_000 for _ in range(41)))
    assert (answer.status_code, "4,000,000 bytes" in answer.text) == (413, True)


def test_an_upload_that_goes_quiet_is_refused_and_gives_up_its_place(http, monkeypatch):
    monkeypatch.setattr(limits, "BODY_PAUSE_SECONDS", 0.1)
    for path in ["/v1/predict"] + ["/review/file?name=a.csv"] * (limits.UPLOADS_AT_ONCE + 1):
        with socket.create_connection(("127.0.0.1", http.base_url.port), 30) as caller:
            head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n"
            caller.sendall(head.encode() + b"text")
            assert caller.recv(12) == b"HTTP/1.1 408"


def test_connections_that_send_nothing_lock_nobody_out_and_are_closed(start, monkeypatch):
    monkeypatch.setattr(limits, "CONNECTIONS", 40)
    monkeypatch.setattr(limits, "HEADER_SECONDS", 600)
    http = start()
    with ExitStack() as stack:

        def connect():
            address = ("127.0.0.1", http.base_url.port)
            return stack.enter_context(socket.create_connection(address, 30))

        silent = [connect() for _ in range(100)]
        assert http.get("/health").status_code == 200
        assert silent[0].recv(1) == b""
        assert not select.select(silent[-1:], [], [], 0)[0]
        monkeypatch.setattr(limits, "HEADER_SECONDS", 0.1)
        mute, unfinished = connect(), connect()
        unfinished.sendall(b"GET /health HTTP/1.1\r\nHost: loc")
        assert mute.recv(1) == unfinished.recv(1) == b""


def test_a_failure_is_logged_without_its_words(http, monkeypatch):
    logged = []

    def fail(self, text, *_):
        raise KeyError(text)

    monkeypatch.setattr(Feedback, "add", fail)
    monkeypatch.setattr("logging.Logger.handle", lambda _, record: logged.append(record))
    answer = http.post("/v1/feedback", json=BODY)
    log = "\n".join(record.getMessage() for record in logged)
    assert (answer.status_code, "KeyError" in log) == (500, True)
    assert BODY["text"] not in log + answer.text
    assert not any(record.exc_info for record in logged)
