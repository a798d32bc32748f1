import shutil

import pytest

from tests.harness import edited
from tests.tiny import messages, write_rows
from upstander_client.site.folder import Site
from upstander_common.errors import Reason, UpstanderError
from upstander_common.wire.messages import Ask

WITNESS = "ledger.witness.json"
HEADS_ONLY = ("training.adapters.share_of_rounds=0", "privacy.epsilon=40")
OLD, NEW = messages(100)[:60], messages(100)[60:]


@pytest.fixture
def spent(federation, tmp_path):
    """A site that spent a whole run, its ε, and a copy of its folder from before the run."""
    fed = federation(*HEADS_ONLY)
    backup = shutil.copytree(fed.out / "site-01", tmp_path / "backup")
    with fed.site(OLD) as ask:
        for number in range(5):
            ask(Ask.TRAIN, round=number)
    return fed, fed.privacy()["epsilon"], backup


def recovered(cli, fed, *flags):
    status, output, _ = cli(
        "recover", fed.out / "site-01", "--data", fed.out / "site-01.csv", *flags
    )
    assert status == 0
    with fed.site(OLD + NEW) as ask:
        joined = ask(Ask.JOIN, edited(fed.plan, resolved={"run": "0" * 16}))
    return output, joined.sum()


LOSSES = {
    "an old copy": lambda site, backup: shutil.copy(backup / "ledger.sqlite", site),
    "no ledger": lambda site, _: (site / "ledger.sqlite").unlink(),
    "a damaged ledger": lambda site, _: (site / "ledger.sqlite").write_bytes(b"x" * 9000),
    "no witness": lambda site, _: (site / "ledger.witness.json").unlink(),
    "neither": lambda site, _: [path.unlink() for path in site.glob("ledger.*")],
    "another ledger's witness": lambda site, _: shutil.copy(
        site.with_name("site-02") / WITNESS, site
    ),
}


@pytest.mark.parametrize("loss", LOSSES)
def test_a_loss_stops_the_site_and_recovery_never_lowers_epsilon(spent, cli, loss):
    fed, epsilon, backup = spent
    LOSSES[loss](fed.out / "site-01", backup)
    for attempt in (fed.privacy, lambda: fed.open("site-01", OLD)):
        with pytest.raises(UpstanderError, match="upstander recover"):
            attempt()
    output, joined = recovered(cli, fed)
    assert (
        "Booked 6 lost" if "witness" not in loss and loss != "neither" else "lifetime"
    ) in output
    assert joined == pytest.approx(len(NEW), abs=12)
    assert fed.privacy()["epsilon"] >= epsilon


def test_the_server_shows_up_a_whole_folder_that_was_put_back(federation, tmp_path, cli):
    fed = federation(*HEADS_ONLY, "federation.clients=1")
    site, backup = fed.out / "site-01", shutil.copytree(fed.out / "site-01", tmp_path / "backup")
    fed.run([OLD])
    epsilon = fed.privacy()["epsilon"]
    shutil.rmtree(site), shutil.copytree(backup, site)
    with pytest.raises(UpstanderError, match="needs 1 sites"):
        fed.run([OLD], failing=["site-01"], new_run=True)
    assert "has had 5 updates" in str(fed.clients["site-01"].exception(30))
    assert cli("privacy", site)[0] == 1
    assert recovered(cli, fed)[1] == pytest.approx(len(NEW), abs=12)
    assert fed.privacy()["epsilon"] >= epsilon
    assert all(line["applied"] for line in fed.run([messages(160)], new_run=True))


def test_recovery_of_a_sound_ledger_changes_nothing_unless_it_is_called_a_backup(spent, cli):
    fed, epsilon, _ = spent
    command = ("recover", fed.out / "site-01", "--data", fed.out / "site-01.csv")
    assert "nothing lost" in cli(*command)[1]
    assert fed.privacy()["epsilon"] == epsilon
    assert "lifetime" in cli(*command, "--from-backup")[1]
    with fed.site(OLD) as ask:
        assert ask(Ask.TRAIN, round=9) is Reason.BUDGET_SPENT


def test_a_recovered_site_goes_on_with_its_run(federation, cli):
    fed = federation(*HEADS_ONLY)
    site = fed.out / "site-01"
    with fed.site(OLD) as ask:
        counts = ask(Ask.JOIN)
    (site / "ledger.sqlite").unlink()
    assert cli("recover", site, "--data", fed.out / "site-01.csv")[0] == 0
    with fed.site(OLD) as ask:
        assert (ask(Ask.JOIN) == counts).all()
        assert ask(Ask.TRAIN).any()


def test_a_message_that_came_and_went_since_the_backup_gets_no_fresh_budget(spent, cli):
    fed, _, backup = spent
    shutil.copy(backup / "ledger.sqlite", fed.out / "site-01")
    write_rows(fed.out / "site-01.csv", OLD[:20])
    assert recovered(cli, fed)[1] == pytest.approx(len(NEW), abs=12)


def test_exact_figures_are_not_forgotten_with_an_old_ledger(federation, tmp_path, cli):
    fed = federation(public_site=True)
    site = fed.out / "public-site"
    shutil.copy(site / "ledger.sqlite", tmp_path)
    with fed.site(OLD, "public-site") as ask:
        ask(Ask.VALIDATE)
    fed.set_policy("public-site", public=False)
    shutil.copy(tmp_path / "ledger.sqlite", site)
    assert cli("privacy", site)[0] == 1
    cli("recover", site, "--data", fed.out / "public-site.csv")
    assert fed.privacy("public-site")["epsilon"] is None


def test_a_servers_false_count_can_be_disputed_and_then_costs_nothing(federation, cli):
    fed = federation(*HEADS_ONLY)
    with fed.open("site-01", OLD) as site, pytest.raises(UpstanderError, match="has had 7"):
        site.ledger.check_received(7)
    cli("recover", site.folder, "--data", fed.out / "site-01.csv", "--dispute")
    with fed.open("site-01", OLD) as site:
        site.ledger.check_received(7)
    assert fed.privacy()["epsilon"] == 0


def test_a_site_does_not_guess_among_code_pages(federation):
    fed = federation()
    (data := fed.out / "data.csv").write_bytes(
        "text,label\ncafé,none\n".encode("cp1252")
        + ("привет как дела " * 40 + ",none").encode("cp1251")
    )
    with pytest.raises(UpstanderError, match="does not guess"):
        Site(fed.out / "site-01", data)
