import os
import shutil
import sqlite3
import threading
import zipfile
from contextlib import closing
from types import SimpleNamespace

import pytest

from tests.harness import Asker, edited, in_background
from tests.tiny import messages
from upstander.sites.moderation import feedback_of
from upstander.sites.opening import open_for_run
from upstander.upkeep.backups import back_up
from upstander_client.privacy.ledger import Ledger
from upstander_client.protocol.app import SiteApp
from upstander_client.protocol.responder import Responder
from upstander_client.site.erasures import Erasures
from upstander_common.errors import UpstanderError
from upstander_common.formats.folders import ServerSettings
from upstander_common.unit import message_unit
from upstander_common.wire.messages import Ask
from upstander_detector.model.personal_folder import Personal
from upstander_moderation.store.accounts import Accounts

ROWS = messages(20)


def spend(fed):
    with fed.site(ROWS) as ask:
        ask(Ask.JOIN), ask(Ask.TRAIN, round=0), ask(Ask.TRAIN, round=1)
    return fed.privacy()["epsilon"]


def keep_a_copy_of_the_witness(site, path):
    with (site / "site.toml").open("a") as settings:
        settings.write(f"witness_copy = '{path}'\n")


def corrections(site):
    return sorted(correction.text for correction in feedback_of(site).store)


@pytest.fixture
def file(tmp_path):
    (tmp_path / "safe").mkdir()
    return tmp_path / "safe" / "backup.zip"


@pytest.mark.parametrize("left", ["nothing", "ledger.witness.json", "ledger.*", "a copy"])
def test_a_restored_sites_epsilon_is_never_lower(fed, cli, tmp_path, file, left):
    site = fed.out / "site-01"
    if left == "a copy":
        keep_a_copy_of_the_witness(site, tmp_path / "copy.json")
    fed.open("site-01", ROWS).close()
    assert cli("backup", site, "--out", file)[0] == 0
    assert file.stat().st_mode & 0o077 == 0
    truth = spend(fed)
    for path in set(site.iterdir()) - set(site.glob(left)):
        shutil.rmtree(path) if path.is_dir() else path.unlink()

    assert cli("restore", file, site)[0] == 0

    found = fed.privacy()
    assert (
        found["epsilon"] >= found["lifetime_epsilon"]
        if left == "nothing"
        else found["epsilon"] == truth
    )
    with fed.open("site-01", ROWS) as opened:
        opened.ledger.check_received(2)
        with pytest.raises(UpstanderError, match="has had 3"):
            opened.ledger.check_received(3)


def test_a_message_that_was_corrected_after_the_backup_gets_no_fresh_budget(fed, cli, file):
    site = fed.out / "site-01"
    fed.open("site-01", ROWS).close()
    back_up(site, file)
    feedback_of(site).add("a later message", ["rude"])
    with open_for_run(site, fed.out / "site-01.csv") as opened:
        ask = Asker(SiteApp(Responder(opened, hold=False)), fed.plan)
        ask(Ask.JOIN), ask(Ask.TRAIN)
    shutil.rmtree(site)
    cli("restore", file, site)
    ledger = Ledger(site / "ledger.sqlite")
    assert corrections(site) == [] and ledger.tag(message_unit("a later message")) in ledger.tags


def test_a_witnesss_copy_shows_up_a_folder_put_back_by_hand_and_is_waited_for(fed, cli, file):
    site, copy = fed.out / "site-01", file.with_name("copy.json")
    keep_a_copy_of_the_witness(site, copy)
    copy.write_text("my own notes")
    with pytest.raises(UpstanderError, match="not this ledger's"):
        fed.open("site-01", ROWS)
    copy.unlink()
    back_up(site, file)
    old = shutil.copytree(site, site.with_name("old"))
    truth = spend(fed)
    assert "is an old copy" in cli("privacy", old)[2]

    shutil.rmtree(site)
    unmounted, data = copy.rename(file.with_name("away")), fed.out / "site-01.csv"
    for _ in range(2):
        assert "Bring it back" in cli("restore", file, site, "--data", data)[1]
    assert cli("privacy", site)[0] == 1
    unmounted.rename(copy)
    cli("recover", site, "--data", data)
    assert fed.privacy()["epsilon"] == truth


def test_a_lost_folder_comes_back_without_those_who_were_erased_since(lived_in, cli, file):
    site, data = lived_in.out / "site-01", lived_in.out / "site-01.csv"
    rows = Personal.read(site / "personal").about.rows
    back_up(site, file), back_up(site, file.with_name("later.zip"))
    cli("erase", site, "--author", "zoë")
    shutil.rmtree(site)
    moved = file.parent.rename(file.parent.with_name("another disk")) / file.name

    assert "still hold: 1" in cli("restore", moved, site, "--data", data)[1]

    assert corrections(site) == ["someone else's"]
    assert Personal.read(site / "personal").about.rows == rows - 3
    with open_for_run(site, data) as opened:
        assert not [e for e in opened.data.examples if "quokka" in e.row.text]
    cli("erase", site, "--author", "pupil1")
    assert len(Erasures.read(next(moved.parent.glob("*/erasures.json"))).receipts) == 2


def test_an_erasure_from_the_queue_alone_also_outlasts_a_restore(lived_in, cli, file):
    site = lived_in.out / "site-01"
    shutil.rmtree(site / "personal"), back_up(site, file)
    assert cli("feedback", "delete", site, "--author", "Zoë")[0] == 0
    shutil.rmtree(site), cli("restore", file, site)
    assert corrections(site) == ["someone else's"]


def test_without_its_lists_a_restore_says_so_and_later_joins_them(lived_in, cli, file, run):
    site = lived_in.out / "site-01"
    shutil.rmtree(site / "personal"), back_up(site, file)
    run("erase", site, "--author", "zoë")
    lists = next(file.parent.glob("upstander-lists-*"))
    away = lists.rename(file.with_name("away"))
    assert "Take a new backup" in run("erase", site, "--author", "pupil2")["to_do"][-1]
    shutil.rmtree(site)
    assert "Repeat every erasure" in cli("restore", file, site)[1]
    run("erase", site, "--author", "pupil1")

    away.rename(lists), (site / "feedback.sqlite").unlink()
    cli("restore", file, site)
    assert corrections(site) == []


def test_the_old_queue_joins_one_that_a_running_service_has_begun(lived_in, cli, file):
    site = lived_in.out / "site-01"
    service = feedback_of(site)
    Accounts(service.database).add_key("forum")
    back_up(site, file)
    assert "nothing was missing" in cli("restore", file, site)[1]
    shutil.rmtree(site)
    service.add("since the loss", ["none"], "pupil1")

    assert "the queue" in cli("restore", file, site)[1]

    assert corrections(site) == ["quokka corrected", "since the loss", "someone else's"]
    assert [caller.name for caller, _ in Accounts(service.database).all()] == ["forum"]
    assert service.erase("pupil1").corrections == 2


@pytest.mark.parametrize("part", ["", "server"])
def test_a_restored_server_still_shuts_out_a_site_that_was_revoked_since(fed, cli, file, part):
    back_up(fed.out / part, file)
    cli("enrol", "revoke", fed.out, "site-02")
    before, new = ServerSettings.of(fed.out / "server"), file.parent.with_name("new")
    shutil.rmtree(fed.out)
    assert "still are: 1" in cli("restore", file, new)[1]
    assert ServerSettings.of(new if part else new / "server") == before
    assert before.sites == ("site-01",)


def test_a_backup_taken_while_a_site_spends_is_whole(fresh, tmp_path):
    fed, done = fresh("federation.rounds=200", "privacy.mode=off"), threading.Event()
    with fed.site(ROWS) as ask:
        ask(Ask.TRAIN)
        rounds = (number for number in range(1, 200) if not done.is_set())
        client = in_background(lambda: [ask(Ask.TRAIN, round=number) for number in rounds])
        files = [tmp_path / f"{number}.zip" for number in range(6)]
        for file in files:
            back_up(fed.out / "site-01", file)
        done.set()
        client.result(120)
    for file in files:
        shutil.unpack_archive(file, copy := file.with_suffix(""))
        assert Ledger(copy / "folder" / "ledger.sqlite").bookings
        assert not (copy / "folder" / "cache").exists()


def test_a_backup_clears_away_what_killed_ones_left_on_any_system(fed, file, monkeypatch):
    elsewhere = {name: value for name, value in vars(os).items() if name != "O_TMPFILE"}
    monkeypatch.setattr("upstander.upkeep.backups.os", SimpleNamespace(**elsewhere))
    (file.parent / "tmpab12cd34.partial" / "copy").mkdir(parents=True)
    (file.parent / ".june.zip.partial").touch(), (file.parent / "my.partial").touch()
    back_up(fed.out / "site-01", file)
    assert [path.name for path in file.parent.glob("*.partial")] == ["my.partial"]
    assert zipfile.ZipFile(file).testzip() is None and file.stat().st_mode & 0o077 == 0


def test_a_database_whose_file_is_not_all_of_it_is_refused(fed, cli, file):
    with closing(sqlite3.connect(fed.out / "site-01" / "ledger.sqlite")) as ledger:
        ledger.execute("PRAGMA journal_mode = WAL")
    assert "write-ahead log" in cli("backup", fed.out / "site-01", "--out", file)[2]
    assert not file.exists()


def test_nothing_is_overwritten_and_a_damaged_backup_restores_nothing(fed, cli, tmp_path):
    site, server, new = tmp_path / "site.zip", tmp_path / "server.zip", tmp_path / "new"
    back_up(fed.out / "site-01", site), back_up(fed.out / "server", server)
    assert "already exists" in cli("backup", fed.out / "site-01", "--out", server)[2]
    assert "not a site's folder" in cli("backup", tmp_path, "--out", tmp_path / "x.zip")[2]
    assert "another site's" in cli("restore", site, fed.out / "site-02")[2]
    assert "not a site's folder" in cli("restore", site, fed.out / "server")[2]
    with fed.open("site-01", ROWS):
        assert "Stop it first" in cli("restore", site, fed.out / "site-01")[2]
    edited_plan = edited(fed.plan, resolved={"run": "0" * 16})
    edited_plan.write(fed.out / "server" / "plan.toml")
    assert "already in use" in cli("restore", server, fed.out / "server")[2]
    data = bytearray(site.read_bytes())
    data[zipfile.ZipFile(site).getinfo("folder/key.pem").header_offset + 99] ^= 0xFF
    for damaged in (data, data[:-30]):
        site.write_bytes(damaged)
        assert "is damaged" in cli("restore", site, new)[2]
        assert not new.exists()
    with zipfile.ZipFile(site, "w") as archive:
        archive.writestr("backup.json", '{"format": 99}')
    assert "Upgrade Upstander" in cli("restore", site, new)[2]
