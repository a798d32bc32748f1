"""The status page and the report in a real browser, and the metrics through Prometheus's parser."""

import re
import urllib.error
import urllib.request

import pytest
from playwright.sync_api import expect
from prometheus_client.parser import text_string_to_metric_families
from sklearn.metrics import f1_score

from tests.harness import Gate, free_port, in_background, until
from tests.relay import Relay
from tests.tiny import messages
from upstander import Detector
from upstander.provision import enrolment
from upstander.provision.certificates import LIFE
from upstander_common.formats.folders import ServerSettings
from upstander_server.app import serve

HOSTILE = "<script>document.title=1</script>\"'&"
ROWS = messages(300)
PHONE = {"width": 360, "height": 740}
TIME = r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d UTC"

expect.set_options(timeout=60_000)


def with_status_page(fed):
    settings = ServerSettings.of(fed.out / "server").model_copy(update={"status_port": free_port()})
    settings.write(fed.out / "server" / "server.toml")
    return settings.status


def metrics_at(address):
    text = urllib.request.urlopen(f"http://{address.target}/metrics").read().decode()
    samples = (s for family in text_string_to_metric_families(text) for s in family.samples)
    return {(s.name, *s.labels.values()): s.value for s in samples}


def shows(page, state, words):
    """Returns all that the page says of the state."""
    expect(page.locator(f"#stage[data-state={state}]")).to_contain_text(re.compile(words))
    return " ".join(page.locator("#status").inner_text().split())


def row(page, name):
    return page.locator("#sites tbody", has_text=name)


def test_the_page_the_log_the_metrics_and_the_report_follow_a_run_alike(
    federation, lean, page, cli, caplog, monkeypatch
):
    caplog.set_level("INFO", "upstander")
    monkeypatch.setattr("upstander_server.rounds.activity.SLOW_SECONDS", 0.2)
    fed = federation(
        *lean, "federation.rounds=6", "federation.start_timeout=1000", public_site=True
    )
    folder, odd, kit = fed.out / "server", fed.out / "odd", fed.out / "kit.toml"
    enrolment.request(odd, HOSTILE)
    enrolment.sign(fed.out, odd / "request.pem", kit, False, LIFE)
    enrolment.accept(odd, kit)
    enrolment.revoke(fed.out, "site-02", keep_newest=False)
    fed.set_policy("site-03", epsilon=0.5)
    monkeypatch.setattr("upstander_server.monitoring.status._HOLD_SECONDS", 0.2)
    address, gate, requested, errors = with_status_page(fed), Gate(3, 5), [], []
    page.set_viewport_size(PHONE)
    page.on("request", lambda request: requested.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    server = in_background(serve, folder)
    shards = {"site-01": ROWS[:100], "odd": ROWS[100:200], "site-03": ROWS[:9]}
    fed.start_clients(shards, {"site-01": [gate]})
    until(lambda: "Status is at" in caplog.text)

    with Relay(address.port) as network:
        page.goto(network.url)
        shows(page, "waiting", f"^Waiting for public-site to join, since {TIME}")
        expect(row(page, "site-01")).to_contain_text(re.compile(r"ready\s*connected"))
        expect(row(page, "site-03")).to_contain_text("policy refused the plan")
        expect(row(page, "public-site")).to_contain_text("not joined")
        table = page.get_by_role("region", name="Sites")
        table.evaluate("table => table.scrollLeft = 120")
        public = in_background(fed.client, "public-site", ROWS[200:])

        with gate:
            said = shows(page, "waiting", f"for site-01 to answer in round 3, since {TIME}")
            assert "policy refused the plan: site-03" in said
            assert (page.inner_text("#rounds"), table.evaluate("t => t.scrollLeft")) == (
                "2 of 6",
                120,
            )
            assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
            metrics, last = metrics_at(address), fed.rounds()[-1]
            assert metrics["upstander_state", "waiting"] == 1
            assert metrics["upstander_state", "training"] == 0
            assert [key[1] for key in metrics if key[0] == "upstander_waiting_for"] == ["site-01"]
            assert metrics["upstander_declined", "refused", "site-03"] == 1
            assert metrics["upstander_rounds_total",] == 2
            assert metrics["upstander_sites_connected",] == 3
            assert metrics["upstander_epsilon", HOSTILE] == last["epsilon"]
            assert metrics["upstander_accuracy", "validation"] == last["accuracy"]["value"]
            until(lambda: any(" to answer in round 3, since" in m for m in caplog.messages))
            until(lambda: said in cli("report", folder)[1])
            assert cli("health", folder)[0] == 0
            url = f"http://{address.target}"
            for request, status in (
                (urllib.request.Request(url, headers={"Host": "elsewhere.example"}), 421),
                (urllib.request.Request(url, b"", method="POST"), 501),
                (urllib.request.Request(f"{url}/key.pem"), 404),
            ):
                with pytest.raises(urllib.error.HTTPError, match=str(status)):
                    urllib.request.urlopen(request)
            with network.cut():
                shows(page, "unknown", f"has not answered since {TIME}")
                assert "connected" not in page.locator("#sites").inner_text()
        with gate:
            shows(page, "waiting", "in round 5")
            expect(row(page, HOSTILE)).to_contain_text("connected")
        said = shows(page, "finished", f"Model {fed.plan.resolved.run} reached 3 sites. In round 6")
        server.result(60)
        with page.expect_event("requestfailed"):
            assert cli("health", folder)[0] == 1
        assert shows(page, "finished", "after 6 rounds") == said
        assert page.inner_text("#rounds") == "6 of 6"
    assert all(url.startswith(network.url) for url in requested)
    assert errors == []
    assert said in caplog.messages
    told = next(line for line in caplog.messages if line.startswith("Round 2/6"))
    assert all(part in told for part in ("site-01", "bytes", "validation accuracy", "bound"))
    for client in (public, fed.clients["site-01"], fed.clients["odd"]):
        client.result(60)

    page.goto((folder / "report.html").as_uri())
    assert shows(page, "finished", "complete") == said
    assert page.title() == f"Upstander run {fed.plan.resolved.run}"
    assert page.locator("script").count() == page.locator("#mix").count() == 0
    expect(page.locator("#period")).to_contain_text(re.compile(TIME))
    expect(row(page, HOSTILE)).to_contain_text("6 of 6")
    expect(row(page, "site-03")).to_contain_text("policy refused the plan")
    assert sum(map(int, page.locator("#confusion td").all_inner_texts())) == 100
    texts, truth = zip(*ROWS[200:], strict=True)
    given = [verdict.label for verdict in Detector.load(folder / "model").predict(texts)]
    f1 = float(page.inner_text("#f1").split()[0])
    assert f1 == pytest.approx(f1_score(truth, given, average="macro"), abs=0.011)
    (epsilon,) = re.findall(r"ε [=≤] ([\d.]+)", page.inner_text("main"))
    assert fed.privacy()["epsilon"] <= float(epsilon) <= 1


def test_a_killed_server_leaves_the_page_unsure_and_the_report_unfinished(
    federation, lean, page, cli
):
    fed = federation(*lean, "federation.start_timeout=1000")
    address = with_status_page(fed)
    assert cli("report", fed.out)[1].startswith("Not started.")
    with fed.server_process() as server:
        until(lambda: "Status is at" in (fed.out / "server.log").read_text())
        client = in_background(fed.client, "site-01", ROWS[:20], (), 0)
        page.goto(f"http://{address.target}")
        expect(row(page, "site-01")).to_contain_text(re.compile(r"ready\s*connected"))
        server.kill()
    shows(page, "unknown", "may have stopped")
    expect(row(page, "site-01")).to_contain_text("unknown")
    expect(page.locator("#connected")).to_have_text("unknown")
    assert cli("report", fed.out)[1].startswith("Interrupted. The run is unfinished.")
    assert "no answer from the server" in str(client.exception(60))
