"""The page, in Chromium."""

import csv
import shutil
import socket
import subprocess
from contextlib import ExitStack, suppress

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from tests.harness import until
from tests.moderating import Team, verdict
from tests.postgres import free_port
from tests.tiny import messages, write_rows
from upstander.sites.moderation import feedback_of
from upstander_common.formats.choice import Choice
from upstander_common.formats.versions import in_use
from upstander_moderation.queue import intake
from upstander_moderation.queue.sent import Sent
from upstander_moderation.scoring import companions
from upstander_moderation.scoring.scored import Scored
from upstander_moderation.store import Store
from upstander_moderation.store.accounts import Accounts

expect.set_options(timeout=60_000)

MARKUP = '😀 &lt;img src=x onerror="document.title=1"&gt; you are so stupid'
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

        def visit(root, explain=False, context=None, **device):
            root = str(getattr(root, "base_url", root))
            context = context or stack.enter_context(
                browser.new_context(ignore_https_errors=True, **device)
            )
            page = context.new_page()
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


def refresh(page):
    """As the page does every few seconds, and whenever its tab is shown again."""
    page.evaluate("document.onvisibilitychange()")


def current(page):
    return page.locator("#items > li[aria-current=true]")


def accessible(page, part=None):
    """Loading axe takes longer than running it, so a page gets it once."""
    if not page.evaluate("'axe' in window"):
        page.evaluate(Axe().axe_script)
    options = "{resultTypes: ['violations']}"
    assert not page.evaluate(f"part => axe.run(part ?? document, {options})", part)["violations"]


def test_from_an_upload_to_corrections_that_the_sites_client_reads(
    visit, start, site, detector, tmp_path
):
    federation = site()
    page = visit(start(federation.out / "site-01"), explain=True)
    page.get_by_label("Queue its allowed messages too").check()
    upload(page, write_rows(tmp_path / "inbox.csv", [[t] for t in [*TEXTS, TEXTS[0]]], ["text"]))
    expect(page.get_by_role("status")).to_have_text(
        "Added 4 messages. Left out: 1 repeated. Read the text from “text”."
    )
    verdicts = dict(zip(TEXTS, detector.predict(TEXTS), strict=True))
    order = sorted(TEXTS, key=lambda text: -verdicts[text].harm)
    expect(page.locator("#items .message")).to_have_text(order)
    expect(cards(page, 4).first).to_be_focused()
    stupid = cards(page, 4).filter(has_text="stupid")
    expect(stupid.locator("mark.harsh.strong")).to_have_text(["stupid"])

    press(page, "1", "Corrected to harmless. 3 messages left.")
    press(page, "d", "Dismissed. 2 messages left.")
    page.reload()
    expect(cards(page, 2).first).to_be_focused()
    press(page, "u", "Undone.")
    press(page, "Enter", f"Confirmed as {verdicts[order[1]].label}.")
    page.keyboard.press("j")
    press(page, "3", "Corrected to gender. 1 message left.")
    expect(page.locator("#items .message")).to_have_text([order[2]])
    with federation.open("site-01", [(order[0], "rude")]) as client:
        learnt = {example.text: set(example.labels) for example in client.data.examples}
    assert learnt == {
        order[0]: {"none"},
        order[1]: {"rude", "gender"},
        order[3]: {"rude", "gender"},
    }


def test_a_pasted_message_stays_text_is_blurred_and_leaves_the_keys_in_the_box(visit, http):
    page = visit(http, explain=True)
    page.route("**/v1/explain", lambda route: route.fulfill(status=503), times=1)
    box = page.get_by_label("Paste a message")
    box.fill(MARKUP)
    page.get_by_label("Its author").fill("al")
    page.get_by_role("button", name="Check it").click()
    page.keyboard.type("c1 ")
    card = cards(page, 1)
    expect(card.locator("mark", has_text="stupid")).to_have_text("stupid")
    page.keyboard.type("d2")
    expect(box).to_have_value("c1 d2")
    expect(page.get_by_label("Its author")).to_be_empty()
    assert http.get("/v1/queue").json()["total"] == 1
    assert card.locator(".message").text_content() == http.get("/v1/queue/1").json()["message"]
    assert "<img" in card.locator(".message").text_content()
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


def test_no_decision_or_undo_is_lost_to_an_outage_a_reload_or_a_closed_tab(visit, http, team):
    items = [team.send(f"insult {number}") for number in range(12)]
    page = visit(http)
    expect(cards(page, 10).first).to_be_focused()
    press(page, "c", "11 messages left")
    page.context.route("**/v1/queue/**", lambda route: route.abort())
    page.keyboard.type("u1" + "c" * 8)
    expect(page.locator("#problem")).to_contain_text("changes not saved yet")
    page.close()
    page = visit(http, context=page.context)
    expect(current(page)).to_contain_text("insult 9")
    expect(page.locator("#problem")).to_contain_text("10 changes not saved yet")
    page.context.unroute("**/v1/queue/**")
    expect(page.get_by_role("link", name="Queue 3", exact=True)).to_be_visible()
    expect(page.locator("#problem")).to_be_empty()
    assert team.listed() == items[9:] and team.item(items[0]).label == "none"


def test_keys_act_on_the_card_that_is_shown_however_slow_the_service(visit, http, team):
    first, second, *_ = [team.send(f"insult {number}", 0.55) for number in range(4)]
    team.send("to check", 0.01, public=0.9)
    page, held = visit(http), []
    expect(cards(page, 4).first.locator(".verdict")).to_have_text("FlagrudeHarm 0.55")
    page.route("**/decisions", held.append, times=1)
    page.keyboard.type("1u3")
    expect(current(page)).to_contain_text("insult 1")
    until(lambda: page.evaluate("1") and held)[0].continue_()
    expect(page.get_by_role("status")).to_have_text("Corrected to gender. 3 messages left.")
    assert (team.item(first).label, team.item(second).status) == ("gender", "open")
    page.get_by_role("button", name="Confirm rude").dblclick(delay=100)
    expect(page.get_by_role("status")).to_contain_text("2 messages left")

    page.get_by_role("link", name="Is it working?").click()
    undo = page.locator("#sample").get_by_role("button", name="Undo")
    expect(undo).to_be_disabled()
    page.get_by_role("button", name="Correct to harmless").click()
    undo.click()
    expect(page.get_by_role("status")).to_have_text("Undone.")
    assert len(team.listed(status="sample")) == 1 and len(team.corrections()) == 2

    page.get_by_role("link", name="Corrections 2").click()
    page.get_by_role("button", name="Delete", exact=True).first.dblclick(delay=100)
    page.locator("#stored-items").get_by_role("button", name="Undo").click()
    page.get_by_role("button", name="Delete", exact=True).last.click()
    page.reload()
    expect(page.get_by_role("link", name="Corrections 1")).to_be_visible()
    assert team.corrections() == [("insult 1", "rude")]


def test_new_danger_a_raid_a_thread_and_a_case(visit, http, team):
    for number in range(10):
        team.send(f"open insult {number}", 0.9 - number / 100, thread="t")
    page = visit(http)
    expect(cards(page, 10).first).to_be_focused()
    page.keyboard.type("j" * 9 + "t")
    expect(current(page).locator(".lines")).to_contain_text("This message")
    team.send("said later", 0.01, thread="t")
    cry = team.send("I took pills", 0.1, {"at_risk": 0.9}, author="dee")
    team.send_all([Sent(f"raid {n}", author=str(n), target="cy") for n in range(12)])
    refresh(page)
    expect(page.get_by_role("status")).to_contain_text("has just come in")
    expect(page.get_by_role("link", name="Danger: 1")).to_be_visible()
    expect(current(page)).to_be_focused()
    expect(current(page)).to_contain_text("said later")
    press(page, "d", "Dismissed.")
    expect(current(page)).to_contain_text("At risk")
    press(page, "Enter", "Sent to a lead.")
    expect(current(page)).to_contain_text("One of 12 messages in a group")
    # The list is refreshed while the group's decision is still on its way.
    held = []
    page.route("**/v1/queue/decisions", lambda route: held.append(route), times=1)
    page.keyboard.press("c")
    with page.expect_response(lambda answer: "v1/queue?" in answer.url):
        refresh(page)
    until(lambda: page.wait_for_timeout(200) or held)[0].continue_()
    expect(page.get_by_role("status")).to_contain_text("rude: 12 messages. 9 messages left.")
    assert (team.item(cry).label, len(team.corrections())) == ("needs_help", 12)
    page.keyboard.type("eA note, with 1 or 2 keys in it")
    page.get_by_role("button", name="Send to a lead").click()

    page.get_by_role("link", name="Cases 2").click()
    expect(page.locator("#cases")).to_contain_text("A note, with 1 or 2 keys in it")
    page.get_by_role("link", name="Case 1: dee").click()
    with page.expect_download() as download:
        page.get_by_role("button", name="Export as one page").click()
    assert "I took pills" in download.value.path().read_text("utf-8")

    page.get_by_role("link", name="Patterns").click()
    expect(page.locator("#targets")).to_contain_text("12 messages")
    team.send("one more", target="cy")
    refresh(page)
    expect(page.locator("#targets")).to_contain_text("13 messages")
    page.get_by_role("link", name="cy", exact=True).click()
    page.get_by_role("button", name="Show more").click()
    cards(page, 13)
    page.get_by_role("link", name="Clear the filters").click()
    page.get_by_role("searchbox").fill("open")
    page.keyboard.press("Enter")
    cards(page, 8)


def test_a_token_an_author_export_and_deletion(visit, start, site, tmp_path):
    folder = site("privacy.unit=author").out / "site-01"
    page = visit(start(folder, token="a-token-made-for-this-test"))
    key = Accounts(Store(folder).database).add_key("forum")
    for token, refusal in (("wrong", "was not accepted"), (key, "is a platform's key")):
        page.get_by_label("Or the service's token").fill(token)
        page.keyboard.press("Enter")
        expect(page.get_by_text(refusal)).to_be_visible()
    page.reload()
    page.get_by_label("Or the service's token").fill("a-token-made-for-this-test")
    page.keyboard.press("Enter")
    page.get_by_label("Queue its allowed messages too").check()
    upload(page, write_rows(tmp_path / "a.csv", [(t, "Ann") for t in TEXTS], ("text", "who")))
    expect(page.locator("#problem")).to_contain_text('a.csv: no author column among "text", "who"')
    page.get_by_label("Author column").fill("who")
    page.get_by_role("button", name="Read the file again").click()
    expect(cards(page, 4).first).to_be_focused()
    expect(page.locator("#problem")).to_be_empty()
    page.keyboard.type("1111")
    held = []
    page.route("**/review/file?*", held.append)
    upload(page, write_rows(tmp_path / "b.csv", [("so stupid", "Bo")], ("text", "author")))
    page.get_by_role("link", name="Corrections 4").click()
    until(lambda: page.evaluate("1") and held)[0].continue_()
    expect(page.get_by_role("status")).to_contain_text("the author from “author”")
    expect(page.locator("#corrections-view")).to_be_focused()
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

    items = [team.send(f"insult {number}", 0.9 - number / 100) for number in range(6)]
    ann = sign_in("ann")
    expect(cards(ann, 6).first).to_be_focused()
    until(lambda: ann.evaluate("1") and team.item(items[0]).held_by)
    bob = sign_in("bob")
    expect(cards(bob, 6).first).to_contain_text("ann has this open")
    expect(cards(bob, 6).nth(1)).to_be_focused()
    press(bob, "c", "Confirmed as rude.")
    expect(bob.get_by_role("link", name="Cases")).to_be_hidden()

    def get_there_first(route):
        team.bob.decide(items[0], "gender")
        route.continue_()

    ann.route("**/decisions", get_there_first, times=1)
    ann.keyboard.press("1")
    expect(ann.locator("#problem")).to_contain_text("bob decided it as gender")
    assert team.corrections() == [("insult 0", "gender"), ("insult 1", "rude")]
    bob.get_by_role("button", name="Sign out").press("Enter")
    expect(bob.get_by_role("dialog")).to_be_visible()
    accessible(bob, "dialog")
    upload(ann, write_rows(tmp_path / "many.csv", messages(20)))
    expect(ann.get_by_role("status")).to_contain_text("allowed")
    ann.get_by_role("link", name="API").press("Enter")
    expect(ann.get_by_label("This service")).to_contain_text(proxied.rstrip("/"))
    assert ann.request.get(f"{proxied}$discovery/rest").json()["rootUrl"] == proxied


def test_every_view_is_accessible_and_fits_a_phone(visit, http, tmp_path):
    def check(part=".view:not([hidden])"):
        assert page.evaluate("document.documentElement.scrollWidth") <= 320
        accessible(page, part)

    team, name = Team(tmp_path, sample=1), "<b>" + "x" * 200
    team.send("what comes before", 0.1, author="cy", thread=name)
    for number in range(3):
        team.send(
            f"{number} {'y' * 500}", author=name, target=name[1:], thread=name, url="javascript:1"
        )
    team.ann.decide(team.send("decided"), "rude")
    team.ann.escalate(team.send("escalated", target=name), name)
    threat = {"thread": name, "url": "https://forum.example/1", "external_id": "1"}
    team.send(name, 0.3, **threat)
    team.send("a threat", 0.6, {"threat": 0.9}, **threat)
    page = visit(http, viewport={"width": 320, "height": 640}, has_touch=True, color_scheme="dark")
    expect(cards(page, 4).first).to_contain_text("Threat")
    expect(page.get_by_role("link", name="Open the post")).to_have_count(1)
    page.keyboard.type("ste")
    expect(page.locator("details .lines")).to_contain_text(["what comes before"])
    check(None)
    page.emulate_media(color_scheme="light")
    check(None)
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
    page.get_by_role("link", name="Learning").click()
    expect(page.get_by_label("About five messages")).to_be_visible()
    check()
    page.get_by_role("link", name="Corrections 2").click()
    expect(page.locator("#stored-items > li")).to_have_count(2)
    check()
    page.get_by_role("link", name="Cases 1").click()
    page.get_by_role("link", name="Case 1").click()
    expect(page.locator("#cases > li")).to_have_count(2)
    check()
    page.get_by_label("Paste a message").fill("you are so stupid")
    page.get_by_role("button", name="Check it").click()
    expect(current(page).filter(has_text="stupid").locator(".verdict")).to_be_in_viewport()
    page.get_by_role("link", name="API").click()
    expect(page.get_by_label("This service")).to_be_visible()
    check("main > :first-of-type")


def test_the_page_names_the_model_and_says_when_another_waits(
    visit, http, model, team, monkeypatch
):
    monkeypatch.setattr(companions, "is_on_disk", lambda _: False)
    intake.take(team.database, [Sent("hola")], [Scored(verdict(0.1, in_language=False))], ["none"])
    run, path = in_use(model.parent).id, model.parent / "models" / "choice.toml"
    Choice(waiting="f" * 16, reason="it is <b>worse</b>").write(path)
    try:
        page = visit(http)
        expect(page.locator("#notice")).to_contain_text("waiting for approval: it is <b>worse</b>")
        expect(page.locator("#thresholds")).to_contain_text(f"Model {run}.")
        expect(page.locator("#notice")).to_contain_text("1 message. To have such messages read")
    finally:
        path.unlink()
    assert http.get("/health").json() == {
        "status": "ok",
        "model": run,
        "personal": False,
        "learnt_from": 0,
    }
