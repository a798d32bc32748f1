"""What the log and the report say of runs that went badly, and of runs that build on others."""

import re
import shutil

import pytest

from tests.harness import in_background, until
from tests.tiny import messages
from upstander.provision import enrolment
from upstander.provision.certificates import LIFE
from upstander_common.errors import Reason, UpstanderError
from upstander_common.formats import versions
from upstander_common.wire import codec
from upstander_common.wire.messages import Ask, read_task
from upstander_server.app import serve
from upstander_server.lifecycle.retraining import Start

ROWS = messages(90)
SHARDS = {"site-01": ROWS[:30], "site-02": ROWS[30:60], "site-03": ROWS[60:]}
QUICK = ("training.adapters.share_of_rounds=0", "federation.start_timeout=1000")


def failing(*rounds):
    def mod(message, context, answer):
        if (
            message.metadata.message_type == Ask.TRAIN
            and read_task(message.content).round in rounds
        ):
            return codec.error_reply(Reason.FAILED, message)
        return answer(message, context)

    return mod


def leaving_in(number):
    def mod(message, context, answer):
        if read_task(message.content).round == number:
            raise SystemExit
        return answer(message, context)

    return mod


def test_a_run_that_lost_its_sites_says_so_at_every_step(federation, page, cli, caplog, clock):
    caplog.set_level("INFO", "upstander")
    fed = federation(*QUICK, "privacy.mode=off", "federation.rounds=8")
    folder = fed.out / "server"
    mods = {
        "site-01": [failing(2, 3), leaving_in(6)],
        "site-02": [failing(2, 3), leaving_in(6)],
        "site-03": [leaving_in(4)],
    }
    server = in_background(serve, folder)
    fed.start_clients(SHARDS, mods)
    until(lambda: "Waiting for site-01, site-02 and site-03 to make up a quorum" in caplog.text)
    clock.skip(1000)
    with pytest.raises(UpstanderError, match="a round needs 1"):
        server.result(60)
    assert caplog.messages[-1].startswith(
        "Interrupted. The run is unfinished. It has no model yet."
    )
    assert "stopped after round 6 of 8: a round needs" in (folder / "report.html").read_text()

    serve(folder, finish=True)
    page.goto((folder / "report.html").as_uri())
    said = " ".join(page.inner_text("#status").split())
    assert said == caplog.messages[-1] == cli("report", folder)[1].splitlines()[0]
    assert said.startswith(
        "Undelivered. Training stopped early, after round 6 of 8, because the co"
    )
    assert "reached no site" in said
    assert "rounds 2 to 3, 6, which were not applied" in said
    site = page.locator("#sites tbody", has_text="site-03").inner_text()
    assert "1 of 4" in site
    assert "Dropped from round 4: disconnected. Disconnected or silent since 20" in site
    assert page.locator("#answers rect.unapplied").count() == 2
    heights = page.locator("#answers circle").evaluate_all(
        "all => all.map(c => c.cy.baseVal.value)"
    )
    assert [round(3 * (heights[1] - y) / (heights[1] - heights[0])) for y in heights] == [
        3,
        0,
        0,
        2,
        2,
        0,
    ]

    kept = {path: path.read_bytes() for path in folder.iterdir() if path.is_file()}
    (folder / "notes.html").write_text("mine")
    for name in ("rounds.jsonl", "summary.json", "notes.html"):
        status, _, error = cli("report", folder, "--out", folder / name)
        assert (status, name in error) == (1, True)
    assert (folder / "notes.html").read_text() == "mine"
    assert all(path.read_bytes() == data for path, data in kept.items())


def test_a_run_that_every_site_refuses_has_a_report_that_names_them(federation):
    fed = federation(*QUICK, "federation.clients=2")
    for name in fed.names:
        fed.set_policy(name, epsilon=0.5)
    with pytest.raises(UpstanderError, match="refused the plan"):
        fed.run([ROWS[:9]] * 2)
    report = (fed.out / "server" / "report.html").read_text()
    assert 'data-state="failed"' in report
    assert "policy refused the plan: site-01 and site-02." in report


def test_a_report_lists_the_sites_of_earlier_runs_and_gives_its_epsilon_as_a_bound(
    federation, page, cli
):
    fed = federation(*QUICK, "federation.rounds=2", "federation.clients=1", public_site=True)
    folder, first = fed.out / "server", fed.plan.resolved.run
    school, kit = fed.out / "school", fed.out / "kit.toml"
    enrolment.request(school, "school")
    enrolment.sign(fed.out, school / "request.pem", kit, False, LIFE)
    enrolment.accept(school, kit)
    fed.set_policy("site-01", epsilon=5)
    alone = {"site-01": ROWS[:30]}
    fed.run(alone | {"school": ROWS[30:60], "public-site": ROWS[60:]})
    for name in ("school", "public-site"):
        enrolment.revoke(fed.out, name, keep_newest=False)
    fed.run(alone, new_run=True)
    shutil.rmtree(folder / "models" / "0001")
    (folder / "report.html").write_text("The coordinator's own notes.")
    fed.run(alone, new_run=True)
    assert (folder / "report.html").read_text() == "The coordinator's own notes."
    page.goto((folder / "models" / "0003" / "report.html").as_uri())
    rows = page.locator("#lineage tbody tr").all_inner_texts()
    assert [" ".join(row.split()) for row in rows[:2]] == [
        f"public-site has left {first} (public data)",
        f"school has left {first} (1 update)",
    ]
    assert re.findall(r"\((\d) update", rows[2]) == ["1", "2", "2"]
    (bound,) = re.findall(r"ε [=≤] ([\d.]+)", page.inner_text("main"))
    assert fed.privacy()["epsilon"] + 0.1 < float(bound) <= 3
    assert "adds the runs up" in page.inner_text("#privacy")
    assert "The figure that counts is each site's own" in page.inner_text("#privacy")

    fed.run(alone, new_run=True, start=Start(only_new=True, min_new=5000))
    kept = versions.in_use(folder).record.run
    assert cli("report", folder, "--out", fed.out)[1].startswith(
        f"Put off. The next run waits until the sites have about 5,000 new messages. Model {kept} "
    )
