import json
import runpy
import time
from email.utils import formatdate
from pathlib import Path

import httpx
import pytest
from standardwebhooks.webhooks import Webhook

from tests.harness import until
from tests.moderating import Team
from tests.postgres import free_port
from upstander_moderation.background import in_background
from upstander_moderation.feedback import Feedback
from upstander_moderation.queue import webhook
from upstander_moderation.queue.summary import Reports, summary
from upstander_moderation.store.accounts import Accounts

EXAMPLE = Path(__file__).parents[3] / "examples" / "forum.py"
TOKEN = "a-token-made-for-this-test"


def test_reports_are_signed_retried_and_in_order_for_each_item(folder, monkeypatch):
    monkeypatch.setattr(webhook, "_FIRST_WAIT_SECONDS", 0.01)
    team, received, refusing = Team(folder), [], True
    secret = webhook.set_address(team.database, "http://127.0.0.1:9/hook")

    def platform(request):
        report = Webhook(secret).verify(request.content, dict(request.headers))
        received.append((request.headers["webhook-id"], report))
        return httpx.Response(500 if refusing and report["data"]["item"] == first else 204)

    def deliver():
        client = httpx.Client(transport=httpx.MockTransport(platform))
        webhook.deliver_next(team.database, lambda: client)
        return team.ask(summary).webhook

    first, second = (
        team.send("quokka", external_id="7", author="zebedee", source="forum"),
        team.send("other"),
    )
    team.ann.decide(first, "rude")
    team.ann.undo(first)
    team.bob.decide(second, None)
    until(lambda: deliver() == Reports(waiting=2, problem="status 500"))
    refusing = False
    until(lambda: not deliver().waiting)
    kinds = [report["type"] for _, report in received]
    assert list(dict.fromkeys(kinds)) == ["item.decided", "item.dismissed", "item.undone"]
    assert kinds[-2:] == ["item.decided", "item.undone"] and received[0] == received[-2]
    expected = {"item": first, "external_id": "7", "label": "rude", "harmful": True}
    assert received[0][1]["data"] == expected | {"moderator": "ann", "source": "forum"}
    assert not any(word in json.dumps(received) for word in ("quokka", "zebedee"))


@pytest.mark.parametrize("retry_after", ["120", "a date"])
def test_the_webhook_pauses_when_asked_and_stops_when_gone(tmp_path, monkeypatch, retry_after):
    team, start, asked = Team(tmp_path), time.time(), []
    webhook.set_address(team.database, "http://127.0.0.1:9/hook")
    team.ann.decide_many([team.send("one"), team.send("two")], "rude")
    pause = {
        "Retry-After": formatdate(start + 120, usegmt=True) if retry_after == "a date" else "120"
    }
    answers = [httpx.Response(429, headers=pause), *map(httpx.Response, (410, 204, 204))]
    client = httpx.Client(transport=httpx.MockTransport(lambda _: answers[len(asked)]))

    def sent_by(seconds):
        monkeypatch.setattr(time, "time", lambda: start + seconds)
        while webhook.deliver_next(team.database, lambda: client):
            asked.append(seconds)
        return len(asked)

    assert [sent_by(seconds) for seconds in (30, 110, 160, 9_000)] == [1, 1, 2, 2]
    assert "410" in team.ask(summary).webhook.problem
    webhook.set_address(team.database, "http://127.0.0.1:9/new")
    assert (sent_by(9_001), team.ask(summary).webhook) == (4, Reports(0, None))


def test_the_example_forum_holds_a_post_and_hears_of_its_decision_after_a_restart(
    start, listen, tmp_path, monkeypatch
):
    database, port = Feedback(tmp_path).database, free_port()
    secret = webhook.set_address(database, f"http://127.0.0.1:{port}/upstander")
    http = start(token=TOKEN)
    http.headers["Authorization"] = f"Bearer {TOKEN}"
    monkeypatch.setenv("UPSTANDER_URL", str(http.base_url))
    monkeypatch.setenv("UPSTANDER_KEY", Accounts(database).add_key("forum"))
    monkeypatch.setenv("UPSTANDER_WEBHOOK_SECRET", secret)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    example = runpy.run_path(str(EXAMPLE))
    forum = listen(example["app"])
    kind, rude = (
        forum.post("/posts", json={"text": text, "author": "al", "thread": "maths"}).json()
        for text in ("thanks my friend", "you are so stupid")
    )
    assert (kind["state"], rude["state"]) == ("published", "held")
    (item,) = http.get("/v1/queue").json()["items"]
    http.post(f"/v1/queue/{item['id']}/decision", json={"label": "rude"})
    with in_background(Feedback(tmp_path), ""):
        until(lambda: http.get("/v1/summary").json()["webhook"]["problem"] == "ConnectError")
    listen(example["app"], port)
    with in_background(Feedback(tmp_path), ""):
        until(lambda: example["states"][rude["id"]] == "removed")
    assert forum.post("/upstander", json={"type": "item.undone"}).status_code == 401
