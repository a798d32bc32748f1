"""The page, in Chromium."""

import csv
import re
import shutil
import socket
import subprocess
from contextlib import ExitStack, suppress

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from tests.harness import until
from tests.moderating import Team
from tests.postgres import free_port
from tests.tiny import messages, write_rows
from upstander.sites.moderation import feedback_of
from upstander_common.formats.choice import Choice
from upstander_common.formats.versions import in_use
from upstander_moderation.store import Store
from upstander_moderation.store.accounts import Accounts

expect.set_options(timeout=60_000)

MARKUP = '😀 <img src=x onerror="document.title=1"> you are so stupid'
TEXTS = ["thanks my friend", "you are so stupid today", "that was so ugly", "=lovely game"]
PASSWORD = "made for this test"
NGINX = """
daemon off; master_process off; pid nginx.pid; events {{}}
http {{
  access_log off;
  client_body_temp_path .; proxy_temp_path .;
  fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
  server {{
    listen 127.0.0.1:{port} ssl; ssl_certificate tls.pem; ssl_certificate_key tls.key;
    location /moderation/ {{
      proxy_pass {service}/;
      proxy_set_header Host $http_host;
      proxy_set_header X-Forwarded-For $remote_addr;
      client_max_body_size 50m;
    }}
  }}
}}
"""


@pytest.fixture
def visit(browser):
    """Opens the page in a browser of its own. No script may fail, nor call any other address."""
    strays, faults = [], []
    with ExitStack() as stack:

        def visit(root, explain=False, **device):
            root = str(getattr(root, "base_url", root))
            context = browser.new_context(ignore_https_errors=True, **device)
            page = stack.enter_context(context).new_page()
            page.on(
                "request",
                lambda r: root in r.url or r.url.startswith("blob:") or strays.append(r.url),
            )
            page.on("pageerror", faults.append)
            page.on("console", lambda m: "Security Policy" in m.text and faults.append(m.text))
            if not explain:
                page.route("**/v1/explain", lambda route: route.fulfill(json={"words": []}))
            page.goto(root)
            return page

        yield visit
    assert not faults and not strays


@pytest.fixture
def team(tmp_path):
    return Team(tmp_path)


def upload(page, path):
    page.get_by_label("Or upload a file").set_input_files(path)


def press(page, key, status):
    page.keyboard.press(key)
    expect(page.get_by_role("status")).to_contain_text(status)


def cards(page, count):
    found = page.locator("#items > li")
    expect(found).to_have_count(count)
    return found


def accessible(page):
    found = Axe().run(page)
    assert not found.violations_count, found.generate_report()


def test_from_an_upload_to_corrections_that_the_sites_client_reads(
    visit, start, site, detector, tmp_path
):
    federation = site()
    page = visit(start(federation.out / "site-01"), explain=True)
    page.get_by_label("Queue its allowed messages too").check()
    upload(page, write_rows(tmp_path / "inbox.csv", [[t] for t in [*TEXTS, TEXTS[0]]], ["text"]))
    expect(page.get_by_role("status")).to_have_text("Added 4 messages. Left out: 1 repeated.")
    verdicts = dict(zip(TEXTS, detector.predict(TEXTS), strict=True))
    order = sorted(TEXTS, key=lambda text: -verdicts[text].harm)
    expect(page.locator("#items .message")).to_have_text(order)
    expect(cards(page, 4).first).to_be_focused()
    stupid = cards(page, 4).filter(has_text="stupid")
    expect(stupid.locator("mark.harsh.strong")).to_have_text(["stupid"])

    press(page, "1", "Corrected to none. 3 messages left.")
    press(page, "d", "Dismissed. 2 messages left.")
    page.reload()
    expect(cards(page, 2).first).to_be_focused()
    press(page, "u", "Undone.")
    press(page, "Enter", f"Confirmed as {verdicts[order[1]].label}.")
    page.keyboard.press("j")
    press(page, "3", "Corrected to gender. 1 message left.")
    expect(page.locator("#items .message")).to_have_text([order[2]])
    with federation.open("site-01", [(order[0], "rude")]) as client:
        learnt = {example.text: example.label for example in client.data.examples}
    assert learnt == {order[0]: "none", order[1]: verdicts[order[1]].label, order[3]: "gender"}


def test_a_pasted_message_stays_text_is_blurred_and_leaves_the_keys_in_the_box(visit, http):
    page = visit(http, explain=True)
    page.route("**/v1/explain", lambda route: route.fulfill(status=503), times=1)
    box = page.get_by_label("Paste a message")
    box.fill(MARKUP)
    page.get_by_role("button", name="Check it").click()
    page.keyboard.type("c1 ")
    card = cards(page, 1)
    expect(card.locator("mark", has_text="stupid")).to_have_text("stupid")
    page.keyboard.type("d2")
    expect(box).to_have_value("c1 d2")
    assert http.get("/v1/queue").json()["total"] == 1
    assert card.locator(".message").text_content() == MARKUP
    assert (card.locator("img").count(), page.title()) == (0, "Review · Upstander")
    content = card.locator(".veil > div")
    expect(content).not_to_have_css("filter", "none")
    assert "stupid" not in card.aria_snapshot()
    card.press("s")
    expect(content).to_have_css("filter", "none")
    assert "stupid" in card.aria_snapshot()
    page.get_by_label("Blur harmful messages").uncheck()
    page.reload()
    expect(page.get_by_label("Blur harmful messages")).not_to_be_checked()


def test_ten_quick_decisions_survive_a_reload_even_if_none_got_through(visit, http, team):
    for number in range(12):
        team.send(f"insult {number}")
    page = visit(http)
    expect(cards(page, 10).first).to_be_focused()
    page.route("**/decision", lambda route: route.abort())
    page.keyboard.type("c" * 10)
    expect(page.locator("#problem")).to_contain_text("not saved yet")
    page.unroute("**/decision")
    page.reload()
    expect(page.get_by_role("link", name="Queue 2", exact=True)).to_be_visible()
    assert len(team.listed(status="decided")) == len(team.corrections()) == 10


def test_a_double_click_is_one_action_and_a_failure_stays_in_view(visit, http, team):
    first, *_ = [team.send(f"insult {number}", 0.55) for number in range(4)]
    page = visit(http)
    expect(cards(page, 4).first.locator(".verdict")).to_have_text("FlagrudeHarm 0.55")
    assert (
        team.listed()[0] == first
        and http.get(f"/v1/queue/{first}").json()["verdict"]["label"] == "none"
    )
    page.get_by_role("button", name="Confirm rude").dblclick(delay=100)
    expect(page.get_by_role("status")).to_contain_text("3 messages left")
    full = {"error": {"message": "the disk is full."}}
    page.route("**/decision", lambda route: route.fulfill(status=503, json=full), times=1)
    page.keyboard.press("1")
    expect(page.locator("#problem")).to_contain_text("Not saved, so it still waits")
    cards(page, 3)
    press(page, "3", "Corrected to gender. 2 messages left.")
    expect(page.locator("#problem")).to_contain_text("the disk is full")
    page.get_by_role("link", name="Corrections 2").click()
    page.get_by_role("button", name="Delete", exact=True).first.dblclick(delay=300)
    expect(page.get_by_role("link", name="Corrections 1")).to_be_visible()
    assert team.corrections() == [("insult 0", "rude")]


def test_a_token_an_author_export_and_deletion(visit, start, site, tmp_path):
    folder = site("privacy.unit=author").out / "site-01"
    page = visit(start(folder, token="a-token-made-for-this-test"))
    for token in ("wrong", "a-token-made-for-this-test"):
        page.get_by_label("Or the service's token").fill(token)
        page.keyboard.press("Enter")
        if token == "wrong":
            expect(page.get_by_text("That token was not accepted.")).to_be_visible()
    page.get_by_label("Queue its allowed messages too").check()
    upload(page, write_rows(tmp_path / "a.csv", [(t, "Ann") for t in TEXTS], ("text", "who")))
    expect(page.locator("#problem")).to_contain_text('a.csv: no author column among "text", "who"')
    page.get_by_label("Author column").fill("who")
    page.get_by_role("button", name="Read the file again").click()
    expect(cards(page, 4).first).to_be_focused()
    expect(page.locator("#problem")).to_be_empty()
    page.keyboard.type("1111")
    page.get_by_role("link", name="Corrections 4").click()
    assert {c.author for c in Store(folder)} == {feedback_of(folder).pseudonym("ann")}
    with page.expect_download() as download:
        page.get_by_role("button", name="Export CSV").click()
    with download.value.path().open(encoding="utf-8-sig") as file:
        assert {row["text"] for row in csv.DictReader(file)} == {*TEXTS[:3], "'=lovely game"}
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Delete all").click()
    expect(page.get_by_text("No corrections are stored.")).to_be_visible()
    assert Store(folder).count() == 0


@pytest.fixture
def proxied(start, tmp_path_factory, require):
    """The service behind nginx, with TLS and under a sub-path, as the docs set it up."""
    nginx = require(shutil.which("nginx", path="/usr/sbin") or shutil.which("nginx"), "nginx")
    folder, port = tmp_path_factory.mktemp("nginx"), free_port()
    url = f"https://127.0.0.1:{port}/moderation/"
    certify = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    subprocess.run(
        [*certify.split(), "-keyout", "tls.key", "-out", "tls.pem"], cwd=folder, check=True
    )
    (folder / "nginx.conf").write_text(
        NGINX.format(port=port, service=start(public_url=url).base_url)
    )

    def listening():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    with subprocess.Popen([nginx, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as proxy:
        try:
            until(listening)
            yield url
        finally:
            proxy.terminate()


def test_two_moderators_share_a_queue_by_keyboard_behind_a_proxy(visit, proxied, team, tmp_path):
    def sign_in(name):
        Accounts(team.database).add_moderator(name, PASSWORD)
        page = visit(proxied)
        expect(page.get_by_label("Name", exact=True)).to_be_focused()
        page.keyboard.type(name)
        page.keyboard.press("Tab")
        page.keyboard.type(f"{PASSWORD}\n")
        return page

    def held(page, count):
        text = " ".join(cards(page, count).all_inner_texts())
        return [int(number) for number in re.findall(r"Item (\d+)", text)]

    def tab_to(page, name, key="Shift+Tab"):
        for _ in range(40):
            if page.evaluate("document.activeElement.textContent").startswith(name):
                return page.keyboard.press("Enter")
            page.keyboard.press(key)
        raise AssertionError(f"the keyboard does not reach {name}")

    items = [team.send(f"insult {number}", 0.9 - number / 100) for number in range(6)]
    ann = sign_in("ann")
    assert held(ann, 6) == items
    bob = sign_in("bob")
    assert (held(ann, 3), held(bob, 3)) == (items[:3], items[3:])
    expect(bob.locator("#queue .place")).to_have_text("6 messages, 3 with ann")
    expect(cards(bob, 3).first).to_be_focused()
    press(bob, "c", "Confirmed as rude.")

    def get_there_first(route):
        team.bob.decide(items[0], "gender")
        route.continue_()

    ann.route("**/decision", get_there_first, times=1)
    ann.keyboard.press("1")
    expect(ann.locator("#problem")).to_contain_text("bob decided it as gender")
    assert team.corrections() == [("insult 0", "gender"), ("insult 3", "rude")]
    tab_to(bob, "Sign out")
    expect(bob.get_by_role("dialog")).to_be_visible()
    accessible(bob)
    upload(ann, write_rows(tmp_path / "many.csv", messages(100)))
    expect(ann.get_by_role("status")).to_contain_text("allowed")
    tab_to(ann, "API")
    expect(ann.get_by_label("This service")).to_contain_text(proxied.rstrip("/"))
    assert ann.request.get(f"{proxied}$discovery/rest").json()["rootUrl"] == proxied


@pytest.mark.parametrize(
    "device",
    [
        {"viewport": {"width": 1200, "height": 800}},
        {"viewport": {"width": 320, "height": 640}, "has_touch": True, "color_scheme": "dark"},
    ],
    ids=["desk", "phone"],
)
def test_every_view_is_accessible_and_fits(visit, http, tmp_path, device):
    def check():
        assert page.evaluate("document.documentElement.scrollWidth") <= device["viewport"]["width"]
        accessible(page)

    team, name = Team(tmp_path, sample=1), "<b>" + "x" * 200
    team.send("what comes before", 0.1, author="cy", thread=name)
    for number in range(3):
        team.send(
            f"{number} {'y' * 500}", author=name, target=name[1:], thread=name, url="javascript:1"
        )
    team.ann.decide(team.send("decided"), "rude")
    team.send("a threat", 0.6, {"threat": 0.9}, thread=name, url="https://forum.example/1")
    page = visit(http, **device)
    expect(cards(page, 4).first).to_contain_text("Threat")
    expect(page.get_by_role("link", name="Open the post")).to_have_count(1)
    page.keyboard.type("st")
    expect(page.locator(".lines")).to_contain_text(["what comes before"])
    check()
    page.get_by_role("link", name="Patterns").click()
    expect(page.locator("#targets")).to_contain_text("3 messages from 1 author in 1 minute")
    check()
    page.get_by_role("link", name="3 to review").click()
    cards(page, 3)
    page.get_by_role("searchbox").fill("2")
    page.keyboard.press("Enter")
    cards(page, 1)
    page.get_by_role("link", name="Is it working?").click()
    page.get_by_role("button", name="Correct to rude").click()
    expect(page.locator("#tiles")).to_contain_text("Missed, in the sample100% (1)")
    check()
    page.get_by_role("link", name="Corrections 2").click()
    expect(page.locator("#stored-items > li")).to_have_count(2)
    check()
    page.get_by_role("link", name="API").click()
    expect(page.get_by_label("This service")).to_be_visible()
    check()


def test_the_page_names_the_model_and_says_when_another_waits(visit, http, model):
    run, path = in_use(model.parent).id, model.parent / "models" / "choice.toml"
    Choice(waiting="f" * 16, reason="it is <b>worse</b>").write(path)
    try:
        page = visit(http)
        expect(page.locator("#notice")).to_contain_text("waiting for approval: it is <b>worse</b>")
        expect(page.locator("#thresholds")).to_contain_text(f"Model {run}.")
        accessible(page)
    finally:
        path.unlink()
    assert http.get("/health").json() == {"status": "ok", "model": run, "personal": False}
