"""The queue's routes, and who may call them."""

import pytest

from upstander_moderation import limits
from upstander_moderation.store import Store
from upstander_moderation.store.accounts import Accounts, TooManyGuessesError

RUDE = "you are so stupid today"
PASSWORD = "made for this test"
TOKEN = "a-token-made-for-this-test"


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def test_a_message_goes_from_the_platform_to_a_correction(start, folder):
    http = start(folder)
    sent = {"text": RUDE, "external_id": "7", "author": "Al", "target": "@Cy", "thread": "maths"}
    sent |= {"url": "https://forum.example/7", "time": "2026-03-01T15:30:00+01:00"}
    answer = http.post("/v1/messages", json=sent).json()
    assert answer["verdict"] == http.post("/v1/predict", json={"text": RUDE}).json()
    assert http.post("/v1/messages", json=sent | {"external_id": 7}).json() == answer
    assert http.post("/v1/messages", json={"text": "thanks my friend"}).json()["item"] is None
    queue = http.get("/v1/queue").json()
    (item,) = queue["items"]
    assert queue["total"] == 1 and item["written"] == "2026-03-01T14:30:00+00:00"
    assert item == item | sent | {
        "id": answer["item"],
        "status": "open",
        "verdict": answer["verdict"],
    }

    path = f"/v1/queue/{item['id']}"
    assert http.post(f"{path}/decision", json={"label": "Gender"}).json()["status"] == "decided"
    late = http.post(f"{path}/decision", json={"label": "none"})
    assert (late.status_code, late.json()["item"]["label"]) == (409, "gender")
    assert [c["label"] for c in http.get("/v1/feedback").json()["corrections"]] == ["gender"]
    assert http.post("/v1/erasures", json={"author": "al"}).json() == {
        "messages": 1,
        "corrections": 1,
    }
    assert http.get(path).status_code == http.post(f"{path}/undo").status_code == 404


def test_bad_requests_to_the_queue_name_their_cause_and_store_nothing(http, tmp_path):
    for path, body, cause in (
        ("messages", {"text": RUDE, "time": "last Tuesday"}, "time: give a time"),
        ("messages", {"text": RUDE, "time": "0001-01-01T00:00+14:00"}, "time: give a time"),
        ("messages", {"text": RUDE, "time": 1e300}, "time: give a time"),
        ("messages", {"text": RUDE, "author": "a" * 256}, "at most 255"),
        ("messages", {"text": RUDE, "author": {"name": "al"}}, "author: Input should be"),
        ("messages", {"text": RUDE, "autor": "al"}, "autor"),
        ("queue/1/decision", {"label": "spam"}, "none, rude, gender"),
        (f"queue/{10**30}/decision", {"label": "rude"}, "id: Input should be less"),
        ("queue?limit=1001", None, "limit"),
        ("queue?status=closed", None, "'open', 'decided'"),
        ("erasures", {"author": " @"}, "give the name"),
    ):
        answer = http.request("POST" if body else "GET", f"/v1/{path}", json=body)
        assert (answer.status_code, cause in answer.text) == (400, True), path
    for path in ("queue", "patterns", "summary"):
        http.get(f"/v1/{path}").raise_for_status()
    assert http.post("/v1/queue/claim", json={}).json()["items"] == []
    assert not list(tmp_path.iterdir())
    for time in (1772375400, 1772375400_000, "2026-03-01 14:30", "1772375400.2"):
        item = http.post("/v1/messages", json={"text": RUDE, "time": time}).json()["item"]
        assert http.get(f"/v1/queue/{item}").json()["written"] == "2026-03-01T14:30:00+00:00"


def test_a_key_submits_a_moderator_reads_and_the_token_does_both(start, tmp_path):
    folder = tmp_path
    unguarded, http = start(folder), start(folder, token=TOKEN)
    assert unguarded.get("/v1/queue").status_code == 200
    accounts = Accounts(Store(folder).database)
    key = accounts.add_key("forum")
    accounts.add_moderator("Ann", PASSWORD)
    assert unguarded.get("/v1/queue").status_code == 401

    paths = http.get("/openapi.json").json()["paths"]
    routes = [(method, path) for path in paths for method in paths[path]]
    routes += [("get", "/review/setup"), ("post", "/review/file"), ("post", "/review/message")]
    assert {p for m, p in routes if http.request(m, p, headers=bearer(key)).status_code != 403} == {
        *("/v1/predict", "/v1/predict/batch", "/v1/explain", "/v1/messages", "/v1/moderations"),
        *("/v1alpha1/comments:analyze", "/v1alpha1/comments:suggestscore", "/batch"),
        *("/$discovery/rest", "/health", "/metrics", "/v1/session", "/v1/messages/{external_id}"),
    }
    item = http.post("/v1/messages", json={"text": RUDE}, headers=bearer(key)).json()["item"]

    assert http.post("/v1/session", json={"name": "forum", "password": key}).status_code == 401
    session = http.post("/v1/session", json={"name": " ANN", "password": PASSWORD}).json()["token"]
    dismissed = unguarded.post(f"/v1/queue/{item}/dismissal", headers=bearer(session)).json()
    assert dismissed["history"][0]["moderator"] == "ann"
    for path in folder.iterdir():
        assert not any(secret.encode() in path.read_bytes() for secret in (key, session, PASSWORD))
    http.delete("/v1/session", headers=bearer(session))
    assert unguarded.get("/v1/queue", headers=bearer(session)).status_code == 401


def test_only_a_lead_erases_reads_cases_or_reopens_and_each_is_recorded(start, tmp_path):
    accounts = Accounts(Store(tmp_path).database)
    north, south = map(bearer, map(accounts.add_key, ("north", "south")))
    shared = bearer(accounts.add_key("north-chat", shares_with="north"))
    accounts.add_moderator("ann", PASSWORD)
    ann, lead, http = (
        bearer(accounts.sign_in("ann", PASSWORD, "")),
        bearer(TOKEN),
        start(token=TOKEN),
    )
    post = {"text": f"{RUDE} <script>", "external_id": "4/1", "author": "alex", "target": "sam"}
    items = [
        http.post("/v1/messages", json=post, headers=key).json()["item"]
        for key in (north, shared, south)
    ]
    assert http.delete("/v1/messages/4/1", headers=south).json() == {"deleted": 1}
    assert http.get("/v1/queue?source=north", headers=ann).json()["total"] == 2
    decided = http.post("/v1/queue/decisions", json={"ids": items, "label": "rude"}, headers=lead)
    assert decided.json() == {"decided": 2, "skipped": items[2:]}
    note = {"note": "<b>Look</b>"}
    case = http.post(f"/v1/queue/{items[0]}/escalation", json=note, headers=ann).json()["case"]
    assert http.post(f"/v1/queue/{items[1]}/undo", headers=ann).status_code == 409
    assert http.post("/v1/erasures", json={"author": "alex"}, headers=lead).status_code == 409

    answers = []
    for method, path, body in (
        ("GET", "cases", None),
        ("GET", f"cases/{case}", None),
        ("GET", f"cases/{case}/export", None),
        ("DELETE", "feedback?all=true", None),
        ("POST", "erasures", {"author": "alex", "source": "north"}),
        ("DELETE", f"cases/{case}", None),
        ("GET", "audit", None),
    ):
        assert http.request(method, f"/v1/{path}", json=body, headers=ann).status_code == 403
        answers.append(http.request(method, f"/v1/{path}", json=body, headers=lead))
    _, read, page, _, erased, _, record = (answer.raise_for_status() for answer in answers)
    assert [item["id"] for item in read.json()["items"]] == items[:2]
    assert "&lt;b&gt;Look" in page.text and RUDE in page.text and "<script" not in page.text
    assert erased.json() == {"messages": 0, "corrections": 0, "cases": [case]}
    assert [entry["event"] for entry in reversed(record.json()["entries"])] == [
        *("read case", "read case", "exported case"),
        *("deleted corrections", "erased", "closed case"),
    ]
    assert "alex" not in record.text
    assert http.get("/v1/queue?status=any", headers=ann).json()["total"] == 1


def test_a_service_on_the_network_never_falls_open(start, tmp_path):
    accounts = Accounts(Store(tmp_path).database)
    accounts.add_key("forum")
    http = start(host="0.0.0.0")
    accounts.remove("forum", even_the_last=True)
    assert http.get("/v1/queue").status_code == 401


def test_guesses_are_limited_and_sessions_end(folder, monkeypatch):
    monkeypatch.setattr(limits, "GUESSES", 2)
    monkeypatch.setattr(limits, "GUESSES_IN_ALL", 3)
    accounts = Accounts(Store(folder).database)
    accounts.add_moderator("ann", PASSWORD)
    assert not any(accounts.sign_in("ann", "wrong", "there") for _ in range(2))
    with pytest.raises(TooManyGuessesError):
        Accounts(Store(folder).database).sign_in("ann", PASSWORD, "there")
    session = accounts.sign_in("ann", PASSWORD, "here")
    assert accounts.holder(session).name == "ann"
    assert not accounts.sign_in("ann", "wrong", "a third place")
    with pytest.raises(TooManyGuessesError):
        accounts.sign_in("ann", PASSWORD, "a fourth place")
    accounts.set_password("ann", PASSWORD * 2)
    assert accounts.holder(session) is None
    monkeypatch.setattr(limits, "SESSION_SECONDS", -1)
    assert accounts.holder(accounts.sign_in("ann", PASSWORD * 2, "there")) is None
