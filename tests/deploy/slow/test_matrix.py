"""`connect matrix` between a real Synapse and a real `serve`, all on loopback."""

import base64
import json
import os
import subprocess
import uuid
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import httpx
import pytest

from tests.connecting import connected
from tests.harness import UPSTANDER, until
from tests.moderating import serving
from upstander.simulation.processes import free_port
from upstander_moderation.feedback import Feedback
from upstander_moderation.queue.webhook import set_address
from upstander_moderation.store.accounts import Accounts

SYNAPSE = Path(__file__).parents[3] / ".venv/synapse/bin/synapse_homeserver"
ABUSE = "you are a worthless stupid idiot and everyone hates you"
WORSE = "shut up you ugly pathetic loser, nobody wants you here"


@pytest.fixture
def homeserver(require, tmp_path):
    require(SYNAPSE.exists(), "Synapse, which make deployment installs")
    port, log = free_port(), tmp_path / "synapse.log"
    plenty = {"per_second": 1000, "burst_count": 1000}
    listener = {"port": port, "bind_addresses": ["127.0.0.1"], "type": "http"}
    config = {
        "server_name": "localhost",
        "listeners": [listener | {"resources": [{"names": ["client"]}]}],
        "federation_domain_whitelist": [],
        "send_federation": False,
        "trusted_key_servers": [],
        "report_stats": False,
        "url_preview_enabled": False,
        "enable_media_repo": False,
        "database": {"name": "sqlite3", "args": {"database": ":memory:"}},
        "signing_key": f"ed25519 a_test {base64.b64encode(os.urandom(32)).decode().rstrip('=')}",
        "macaroon_secret_key": os.urandom(16).hex(),
        "enable_registration": True,
        "enable_registration_without_verification": True,
        "bcrypt_rounds": 4,
        "rc_registration": plenty,
        "rc_message": plenty,
        # Removing a post and its edit takes two redactions, and the second gets a 429.
        "rc_admin_redaction": {"per_second": 0.5, "burst_count": 1},
    }
    (tmp_path / "homeserver.yaml").write_text(json.dumps(config))
    with log.open("w") as file:
        command = [SYNAPSE, "--config-path", "homeserver.yaml"]
        process = subprocess.Popen(command, cwd=tmp_path, stdout=file, stderr=file)
    url = f"http://127.0.0.1:{port}"

    def is_up():
        assert process.poll() is None, log.read_text()
        with suppress(httpx.TransportError):
            return probe.get(f"{url}/health").is_success

    try:
        with httpx.Client(trust_env=False) as probe:
            until(is_up)
        yield url
    finally:
        process.kill()
        process.wait()


class User:
    def __init__(self, url, name):
        self.http = httpx.Client(base_url=f"{url}/_matrix/client/v3", timeout=60, trust_env=False)
        auth = {"type": "m.login.dummy"}
        made = self.call("POST", "/register", username=name, password=uuid.uuid4().hex, auth=auth)
        self.id, self.token = made["user_id"], made["access_token"]
        self.http.headers["Authorization"] = f"Bearer {self.token}"

    def call(self, method, path, **body):
        answer = self.http.request(method, path, json=body)
        assert answer.is_success, answer.text
        return answer.json()

    def say(self, room, body, **more):
        path = f"/rooms/{room}/send/m.room.message/{uuid.uuid4()}"
        return self.call("PUT", path, msgtype="m.text", body=body, **more)["event_id"]

    def edit(self, room, post, body):
        relation = {"rel_type": "m.replace", "event_id": post}
        more = {"m.relates_to": relation, "m.new_content": {"msgtype": "m.text", "body": body}}
        return self.say(room, f"* {body}", **more)

    def sees(self, room, post):
        return self.call("GET", f"/rooms/{room}/event/{quote(post)}")["content"].get("body")


def test_no_post_or_decision_is_lost_to_a_restart_or_a_429(homeserver, tmp_path, monkeypatch):
    owner, bot, sam, alex = (User(homeserver, name) for name in ("owner", "bot", "sam", "alex"))
    room = owner.call("POST", "/createRoom", preset="public_chat", room_alias_name="year-9")
    room = room["room_id"]
    for user in (sam, alex):
        user.call("POST", f"/join/{room}")
    folder, state, port = tmp_path / "queue", tmp_path / "state", free_port()
    folder.mkdir()
    database = Feedback(folder).database
    (tmp_path / "token").write_text(f"{bot.token}\n")
    secrets = {
        "MATRIX_TOKEN_FILE": str(tmp_path / "token"),
        "UPSTANDER_KEY": Accounts(database).add_key("matrix", None),
        "UPSTANDER_WEBHOOK_SECRET": set_address(database, f"http://127.0.0.1:{port}/"),
    }
    monkeypatch.setenv("UPSTANDER_TOKEN", token := os.urandom(16).hex())
    with serving(tmp_path / "serve.log", "--feedback", folder, "--sample", "0") as (_, service):
        service.headers["Authorization"] = f"Bearer {token}"
        command = [*UPSTANDER, "connect", "matrix", state, homeserver, "#year-9:localhost"]
        command += ["--service", service.base_url, "--port", port]
        log = tmp_path / "connector.log"

        def item(post):
            items = service.get("/v1/queue", params={"status": "any"}).json()["items"]
            return next((one for one in items if one["external_id"].endswith(post)), None)

        def decide(post, label):
            path = f"/v1/queue/{item(post)['id']}/decision"
            service.post(path, json={"label": label}).raise_for_status()

        before = sam.say(room, ABUSE)
        with connected(command, log, **secrets):
            greeting = alex.say(room, "see you at six")
            answers = {"m.relates_to": {"m.in_reply_to": {"event_id": greeting}}}
            reply = sam.say(room, f"> <{alex.id}> see you at six\n\n{ABUSE}", **answers)
            edit = sam.edit(room, reply, WORSE)
            cleared, withdrawn = sam.say(room, f"{ABUSE}!"), sam.say(room, f"{WORSE}!")
            found = until(lambda: item(withdrawn)) and item(reply)
            assert (found["author"], found["target"], found["text"]) == (sam.id, alex.id, WORSE)
            assert [earlier["text"] for earlier in found["edits"]] == [ABUSE]
            assert not item(before)

        for number in range(3):
            alex.say(room, f"the answer to question {number} is in the book")
        missed = sam.say(room, ABUSE, format="org.matrix.custom.html", formatted_body=7)
        alex.edit(room, missed, "what a lovely day")
        sam.call("PUT", f"/rooms/{room}/redact/{quote(withdrawn)}/1")
        decide(cleared, "none")
        decide(reply, "harmful")

        with connected(command, log, **secrets):
            until(lambda: item(withdrawn)["deleted"])
            assert (item(missed)["text"], item(missed)["edits"]) == (ABUSE, [])
            until(lambda: "not removed yet" in log.read_text())
            levels = owner.call("GET", path := f"/rooms/{room}/state/m.room.power_levels")
            levels["users"][bot.id] = 50
            owner.call("PUT", path, **levels)
            until(lambda: not alex.sees(room, reply))
            assert not alex.sees(room, edit)
            assert alex.sees(room, cleared)
    assert " 429 " in (tmp_path / "synapse.log").read_text()
    kept = (state / "matrix.json").read_text()
    assert json.loads(kept)["format"] == 1
    assert "idiot" not in kept + log.read_text()
