import re

import pytest

from tests.tiny import messages


@pytest.fixture
def report(federation, tiny_starter, cli, page):
    """A site that took part in a run, and then sent one release to another address."""
    from upstander_common.wire.messages import Ask

    plan = (f"model.members=['{tiny_starter}']", "model.tuning=none", "evaluation.holdout=0.5")
    fed = federation(*plan, "federation.clients=1", "training.public_examples=false")
    fed.run([messages(200)])
    settings = fed.out / "site-01" / "site.toml"
    settings.write_text(settings.read_text().replace("127.0.0.1", "moved.test"))
    with fed.site(messages(200)) as ask:
        ask(Ask.JOIN)
    assert cli("report", settings.parent)[0] == 0
    page.goto((settings.parent / "report.html").as_uri())
    return fed.privacy()["sent"]


def test_a_sites_report_answers_first_names_each_recipient_fits_a_phone_and_prints_whole(
    report, page
):
    assert page.locator("section").first.get_attribute("id") == "worth"
    assert re.search(r"Shared model\s+Starter\s+Abuse caught", page.inner_text("#worth"))
    received = re.findall(r"([\w.]+):\d+ received (\d+)", page.inner_text("#recipients"))
    assert received == [("127.0.0.1", str(len(report) - 1)), ("moved.test", "1")]
    assert set(page.locator("#kinds dt").all_inner_texts()) == {item["kind"] for item in report}
    overflowing = "all => all.filter(e => e.scrollWidth > e.clientWidth + 1).length"
    for media, width in (("screen", 360), ("print", 680)):
        page.emulate_media(media=media)
        page.set_viewport_size({"width": width, "height": 700})
        assert page.locator("html, section, .scroll").evaluate_all(overflowing) == 0
        assert page.locator("#list tbody tr:visible").count() == len(report)
