"""Learning in the service. The sentences are model-written, so they show behaviour, not quality."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from tests.harness import until
from tests.moderating import serving
from upstander_moderation.store import Store
from upstander_moderation.store.accounts import Accounts

NICKNAME = ["here comes pudding again", "nobody invited pudding", "look at pudding trying to run"]
NICKNAME += ["go home pudding", "pudding is eating alone again lol"]
CRUEL, FOOD = "oi pudding, over here", "what's for pudding?"


@pytest.fixture
def http(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    options = "--feedback", tmp_path / "queue", "--sample", "0", "--per-day", "60"
    with serving(tmp_path / "log", *options) as (_, http):
        yield http


def test_a_nickname_is_taught_on_the_page_and_goes_with_an_undo_or_an_erasure(http, page, tmp_path):
    def flagged(text):
        return http.post("/v1/predict", json={"text": text}).raise_for_status().json()["flagged"]

    def learns_from(count):
        def done():
            time.sleep(0.25)
            with ThreadPoolExecutor(2) as pool:
                assert list(pool.map(flagged, ["you stupid ugly idiot", "hello"])) == [True, False]
            return http.get("/health").json()["learnt_from"] == count

        until(done, 240)

    assert http.post("/v1/messages", json={"text": CRUEL}).json()["item"] is None
    page.goto(f"{http.base_url}#learning")
    page.get_by_label("About five messages").fill("\n".join(NICKNAME))
    page.get_by_role("button", name="See what would change").click()
    expect(page.locator("#preview")).to_contain_text("1 of 1 recent message", timeout=240_000)
    assert not flagged(CRUEL) and http.get("/v1/feedback").json()["total"] == 0
    page.get_by_role("button", name="Teach it").click()
    learns_from(5)
    assert flagged(CRUEL) and not flagged(FOOD)
    expect(page.locator("#learnt")).to_contain_text("learnt from 5 decisions", timeout=60_000)

    # The starter alone would have allowed it, so the refit must not put it in a run.
    item = http.post("/v1/messages", json={"text": CRUEL, "author": "al"}).json()["item"]
    assert not http.get(f"/v1/queue/{item}").json()["trainable"]
    page.get_by_role("button", name="Undo the learning").click()
    learns_from(0)
    assert not flagged(CRUEL)

    http.post(f"/v1/queue/{item}/decision", json={"label": "harmful"})
    page.get_by_role("button", name="Learn from them again").click(timeout=60_000)
    learns_from(6)
    http.post("/v1/erasures", json={"author": "al"})
    learns_from(5)
    stored = {path.name for path in (tmp_path / "queue").iterdir() if "journal" not in path.name}
    assert stored == {"feedback.sqlite", "feedback.key"}


def test_examples_teach_a_shared_model_and_enter_no_run_and_only_a_lead_undoes(start, tmp_path):
    http, store, body = start(), Store(tmp_path), {"texts": NICKNAME, "harmful": True}
    for texts in ([], [" "], ["x"] * 21):
        assert http.post("/review/examples", json=body | {"texts": texts}).status_code == 400
    preview = http.post("/review/examples/preview", json=body).raise_for_status().json()
    assert [example["text"] for example in preview["examples"]] == NICKNAME
    http.post("/review/examples", json=body).raise_for_status()
    assert [one.labels for one in store] == [("gender", "rude")] * 5 and not store.for_training()

    Accounts(store.database).add_moderator("ann", password := "a long enough password")
    token = http.post("/v1/session", json={"name": "ann", "password": password}).json()["token"]
    http.headers["Authorization"] = f"Bearer {token}"
    assert http.post("/review/learning", json={"undone": True}).status_code == 403
