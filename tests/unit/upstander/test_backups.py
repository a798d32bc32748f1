import shutil
import threading

import pytest

from tests.harness import edited, in_background
from tests.tiny import messages
from upstander.upkeep.backups import back_up
from upstander_common.errors import UpstanderError
from upstander_common.wire.messages import Ask

OLD, NEW = messages(100)[:60], messages(100)[60:]


@pytest.fixture
def fed(federation):
    return federation("training.adapters.share_of_rounds=0", "privacy.epsilon=40")


def spend(fed, rows=OLD, run=None):
    plan = edited(fed.plan, resolved={"run": run}) if run else fed.plan
    with fed.site(rows) as ask:
        size = ask(Ask.JOIN, plan).sum()
        for number in range(5):
            ask(Ask.TRAIN, plan, round=number)
    return size


@pytest.mark.parametrize("left", ["nothing", "ledger.witness.json", "ledger.*", "a copy"])
def test_a_restored_site_trains_again_and_its_epsilon_is_never_lower(fed, cli, tmp_path, left):
    site, file = fed.out / "site-01", tmp_path / "backup.zip"
    fed.set_policy(epsilon=200)
    if left == "a copy":
        with (site / "site.toml").open("a") as settings:
            settings.write(f"witness_copy = '{tmp_path / 'copy.json'}'\n")
    fed.open("site-01", OLD).close()
    assert cli("backup", site, "--out", file)[0] == 0
    assert file.stat().st_mode & 0o077 == 0
    spend(fed)
    truth = fed.privacy()["epsilon"]
    for path in set(site.iterdir()) - set(site.glob(left)):
        shutil.rmtree(path) if path.is_dir() else path.unlink()

    assert cli("restore", file, site)[0] == 0

    with fed.open("site-01", OLD) as opened:
        opened.ledger.check_received(5)
        with pytest.raises(UpstanderError, match="has had 6"):
            opened.ledger.check_received(6)
    cli("recover", site, "--data", fed.out / "site-01.csv", "--dispute")
    found = fed.privacy()["epsilon"]
    assert found > 200 if left == "nothing" else found == truth
    assert spend(fed, OLD + NEW, "0" * 16) == pytest.approx(
        40 if left == "nothing" else 100, abs=12
    )


def test_a_witnesss_copy_shows_up_a_folder_put_back_by_hand_and_is_waited_for(fed, cli, tmp_path):
    site, copy = fed.out / "site-01", tmp_path / "copy.json"
    with (site / "site.toml").open("a") as settings:
        settings.write(f"witness_copy = '{copy}'\n")
    copy.write_text("my own notes")
    with pytest.raises(UpstanderError, match="not this ledger's witness"):
        fed.open("site-01", OLD)
    copy.unlink()
    back_up(site, file := tmp_path / "backup.zip")
    old = shutil.copytree(site, tmp_path / "old")
    spend(fed)
    truth = fed.privacy()["epsilon"]
    assert "is an old copy" in cli("privacy", old)[2]

    shutil.rmtree(site)
    unmounted = copy.rename(tmp_path / "away")
    assert "Bring it back" in cli("restore", file, site, "--data", fed.out / "site-01.csv")[1]
    assert cli("privacy", site)[0] == 1
    unmounted.rename(copy)
    cli("recover", site, "--data", fed.out / "site-01.csv")
    assert fed.privacy()["epsilon"] == truth


def test_a_backup_taken_while_a_site_spends_is_whole(federation, cli, tmp_path):
    fed = federation("training.adapters.share_of_rounds=0", "federation.rounds=200")
    done = threading.Event()
    with fed.site(OLD) as ask:
        ask(Ask.TRAIN)
        rounds = (number for number in range(1, 200) if not done.is_set())
        client = in_background(lambda: [ask(Ask.TRAIN, round=number) for number in rounds])
        files = [tmp_path / f"{number}.zip" for number in range(4)]
        for file in files:
            back_up(fed.out / "site-01", file)
        done.set()
        client.result(120)
    for file in files:
        shutil.unpack_archive(file, file.with_suffix(""))
        assert cli("privacy", file.with_suffix("") / "folder")[0] == 0
        assert not (file.with_suffix("") / "folder" / "cache").exists()


def test_nothing_is_overwritten_and_a_damaged_backup_restores_nothing(fed, cli, tmp_path):
    site, server, new = tmp_path / "site.zip", tmp_path / "server.zip", tmp_path / "new"
    back_up(fed.out / "site-01", site), back_up(fed.out / "server", server)
    assert "already exists" in cli("backup", fed.out / "site-01", "--out", server)[2]
    assert "not a site's folder" in cli("backup", tmp_path, "--out", tmp_path / "x.zip")[2]
    assert "another site's" in cli("restore", site, fed.out / "site-02")[2]
    assert "not a site's folder" in cli("restore", site, fed.out / "server")[2]
    assert "already in use" in cli("restore", server, fed.out / "server")[2]
    data = bytearray(site.read_bytes())
    data[len(data) // 2] ^= 0xFF
    for damaged in (data, data[:-30]):
        site.write_bytes(damaged)
        assert "is damaged" in cli("restore", site, new)[2]
        assert not new.exists()
