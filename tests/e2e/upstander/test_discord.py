"""`connect discord`, with discord.py pointed at a mock on loopback, and never at Discord."""

import asyncio
import json
import sys
import threading
from collections import Counter
from datetime import UTC, datetime

import httpx
import pytest
from aiohttp import web
from discord.utils import time_snowflake
from standardwebhooks.webhooks import Webhook

from tests.connecting import connected
from tests.harness import until
from upstander.simulation.processes import free_port

SERVER, CHANNEL, THREAD, SAM, ALEX = "1", "2", "3", "100000000000000001", "100000000000000002"
SECRETS = {
    "DISCORD_TOKEN": "token",
    "UPSTANDER_KEY": "key",
    "UPSTANDER_WEBHOOK_SECRET": "whsec_c2VjcmV0IG9mIGEgdGVzdA==",
}
REDIRECTED = """
import sys, discord, yarl
from upstander.cli import main
discord.http.Route.BASE = url = sys.argv.pop(1)
discord.gateway.DiscordWebSocket.DEFAULT_GATEWAY = yarl.URL(url + "/gateway")
main()
"""


def user(number):
    return {"id": number, "username": "someone", "discriminator": "0", "avatar": None}


def answer(body, status=200):
    """discord.py takes JSON only without a charset, and a 429 only with Via."""
    headers = {"Content-Type": "application/json", "Via": "1.1 mock"}
    return web.Response(body=json.dumps(body).encode(), status=status, headers=headers)


class Mock:
    """Discord's API and gateway, and the service's two routes. `limited` counts 429s to give."""

    def __init__(self):
        self.posts, self.received, self.limited = {}, [], Counter()
        self.url, self.loop = f"http://127.0.0.1:{(port := free_port())}", asyncio.new_event_loop()
        threading.Thread(target=self.loop.run_forever, daemon=True).start()
        app, post = web.Application(), "/channels/{channel}/messages/{post}"
        app.router.add_get("/gateway", self.gateway)
        app.router.add_get("/users/@me", self.account)
        app.router.add_get("/oauth2/applications/@me", self.account)
        app.router.add_get("/channels/{channel}/messages", self.history)
        app.router.add_get("/channels/{channel}/threads/archived/public", self.archive)
        app.router.add_route("*", post, self.one)
        app.router.add_route("*", "/v1/messages{name:.*}", self.service)
        self.runner = web.AppRunner(app, shutdown_timeout=0.1)
        self.call(self.runner.setup())
        self.call(web.TCPSite(self.runner, "127.0.0.1", port).start())

    def call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop).result()

    def is_limited(self, what):
        if limited := self.limited[what] > 0:
            self.limited[what] -= 1
        return limited

    def write(self, text, author=SAM, channel=CHANNEL, **more):
        number = max([time_snowflake(datetime.now(UTC)), *map(int, self.posts)]) + 1
        post = {"id": str(number), "channel_id": channel, "guild_id": SERVER, "type": 0}
        self.posts[post["id"]] = post = post | {"content": text, "author": user(author), **more}
        return post

    def edit(self, post, text):
        post |= {"content": text, "edited_timestamp": datetime.now(UTC).isoformat()}
        return post

    def announce(self, kind, data):
        self.call(self.dispatch(kind, data))

    async def dispatch(self, kind, data):
        await self.socket.send_json({"op": 0, "s": 1, "t": kind, "d": data})

    async def gateway(self, request):
        self.socket = socket = web.WebSocketResponse()
        await socket.prepare(request)
        await socket.send_json({"op": 10, "d": {"heartbeat_interval": 600_000}})
        async for frame in socket:
            if frame.json()["op"] == 2:
                ready = {"session_id": "s", "resume_gateway_url": f"{self.url}/gateway"}
                await self.dispatch("READY", ready | {"user": user("9"), "guilds": []})
                channels = [{"id": CHANNEL, "type": 0, "name": "general", "position": 0}]
                await self.dispatch("GUILD_CREATE", {"id": SERVER, "channels": channels})
        return socket

    async def account(self, _):
        blank = ("name", "description", "icon", "verify_key", "bot_public")
        application = dict.fromkeys((*blank, "bot_require_code_grant"), "")
        return answer(user("9") | application | {"owner": user("8")})

    def within(self, channel):
        return [post for post in self.posts.values() if post["channel_id"] == channel]

    async def history(self, request):
        if self.is_limited("history"):
            return answer({"retry_after": 0.01}, 429)
        posts, after = self.within(request.match_info["channel"]), int(request.query["after"])
        later = [post for post in posts if int(post["id"]) > after]
        return answer(later[: int(request.query["limit"])][::-1])

    async def archive(self, _):
        now = datetime.now(UTC).isoformat()
        thread = {"id": THREAD, "parent_id": CHANNEL, "owner_id": SAM, "name": "old", "type": 11}
        archived = {"archived": True, "auto_archive_duration": 60, "archive_timestamp": now}
        thread |= {"message_count": 1, "member_count": 1, "thread_metadata": archived}
        threads = [thread | {"last_message_id": post["id"]} for post in self.within(THREAD)[-1:]]
        return answer({"threads": threads, "has_more": False})

    async def one(self, request):
        if self.is_limited(request.method):
            return answer({"retry_after": 0.01}, 429)
        if (number := request.match_info["post"]) not in self.posts:
            return answer({"code": 10008, "message": "Unknown Message"}, 404)
        return answer((self.posts.pop if request.method == "DELETE" else self.posts.get)(number))

    async def service(self, request):
        if self.is_limited("service"):
            return web.Response(status=429, headers={"Retry-After": "1"})
        assert request.headers["Authorization"] == "Bearer key"
        gone = {"external_id": request.match_info["name"][1:], "text": None}
        self.received.append(gone if request.method == "DELETE" else await request.json())
        return answer({})

    def taken(self, count):
        """The next things that the service got: a post's id with its text, or None if deleted."""
        until(lambda: len(self.received) >= count)
        got, self.received = self.received, []
        return [(one["external_id"].rpartition("/")[2], one["text"]) for one in got]


@pytest.fixture
def mock():
    yield (made := Mock())
    made.call(made.runner.cleanup())
    made.loop.call_soon_threadsafe(made.loop.stop)


def test_no_post_or_decision_is_lost_to_a_restart_or_a_429(mock, tmp_path):
    port, log, state = free_port(), tmp_path / "log", tmp_path / "discord.json"
    command = [sys.executable, "-c", REDIRECTED, mock.url, "connect", "discord", tmp_path, SERVER]
    command += ["--service", mock.url, "--port", port]

    def report(post, harmful=True, secret=SECRETS["UPSTANDER_WEBHOOK_SECRET"], platform="discord"):
        data = {"item": 1, "external_id": f"{platform}/{CHANNEL}/{post['id']}", "harmful": harmful}
        body, now = json.dumps({"type": "item.decided", "data": data}), datetime.now(UTC)
        headers = {"webhook-id": "msg_1", "webhook-timestamp": str(int(now.timestamp()))}
        headers["webhook-signature"] = Webhook(secret).sign("msg_1", now, body)
        url = f"http://127.0.0.1:{port}/"
        return httpx.post(url, content=body, headers=headers, trust_env=False).status_code

    mock.write("from before it was connected")
    with connected(command, log, **SECRETS):
        mock.limited["service"] = 1
        mock.announce("MESSAGE_CREATE", first := mock.write("see you at six", ALEX))
        mock.announce("MESSAGE_CREATE", first | {"guild_id": "77", "channel_id": "78"})
        answers = {"message_reference": {"channel_id": CHANNEL}, "referenced_message": {**first}}
        mock.announce("MESSAGE_CREATE", reply := mock.write("stay away", **answers))
        mock.announce("MESSAGE_UPDATE", mock.edit(reply, "stay away, loser"))
        mock.announce("MESSAGE_CREATE", brief := mock.write(f"ugh <@{ALEX}>"))
        mock.announce("MESSAGE_DELETE", mock.posts.pop(brief["id"]))
        mock.announce("MESSAGE_CREATE", last := mock.write("bye"))
        until(lambda: last["id"] in state.read_text())
        assert [one.get("target") for one in mock.received] == [None, ALEX, ALEX, ALEX, None, None]
        assert (mock.received[0]["author"], mock.received[0]["author_name"]) == (ALEX, "someone")
        assert mock.taken(6) == [
            (first["id"], "see you at six"),
            (reply["id"], "stay away"),
            (reply["id"], "stay away, loser"),
            (brief["id"], f"ugh <@{ALEX}>"),
            (brief["id"], None),
            (last["id"], "bye"),
        ]

    mock.edit(first, "see you at seven")
    del mock.posts[last["id"]]
    missed = [mock.write(f"number {number}") for number in range(120)]
    archived = mock.write("in a thread", channel=THREAD)
    mock.limited["history"] = 6
    with connected(command, log, **SECRETS):
        sent = [(post["id"], post["content"]) for post in (first, *missed)]
        assert mock.taken(123) == [*sent, (last["id"], None), (archived["id"], "in a thread")]

        assert report(reply, harmful=False) == report(reply, platform="forum") == 204
        assert report(reply, secret="whsec_b3RoZXI=") == 401
        mock.limited["DELETE"] = 6
        assert report(reply) == 503
        assert reply["id"] in mock.posts
        assert report(reply) == report(reply) == 204
        assert reply["id"] not in mock.posts
    assert json.loads(state.read_text())["format"] == 1
    assert "loser" not in state.read_text() + log.read_text()


def test_a_missing_extra_or_secret_is_named(cli, monkeypatch, tmp_path):
    monkeypatch.delenv("UPSTANDER_KEY", raising=False)
    command = "connect", "discord", tmp_path, SERVER, "--service", "nowhere"
    assert "must start with https://" in cli(*command)[2]
    assert "set UPSTANDER_KEY, or" in cli(*command[:-1], f"http://127.0.0.1:{free_port()}")[2]
    monkeypatch.setitem(sys.modules, "discord", None)
    status, _, error = cli(*command)
    assert status == 1 and "pip install '.[connect]'" in error
