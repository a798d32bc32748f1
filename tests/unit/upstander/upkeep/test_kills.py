"""Each command is stopped at every write. What is left works, and the command finishes it."""

import shutil
import zipfile

import pytest

from tests.crashes import contents, kills
from upstander import Detector
from upstander.sites.moderation import feedback_of
from upstander_client.site.erasures import Erasures
from upstander_common.formats import choice, versions
from upstander_common.formats.files import is_unused
from upstander_common.formats.folders import ServerSettings, SiteSettings
from upstander_common.formats.model_folder import load_model
from upstander_common.formats.transaction import finish
from upstander_detector.model.personal_folder import Personal


@pytest.fixture
def each_kill(tmp_path, cli):
    """Runs a command, and then puts each state that it went through back in the same place.

    With `read`, that folder is first read as any command would, and like results come only once.
    """

    def states(*command, read=None):
        world, seen = tmp_path / "world", []
        with kills(world, tmp_path / "kills") as copies:
            status, _, error = cli(*command)
        assert status == 0, error
        assert len(copies) > (20 if read else 4)
        for copy in copies:
            shutil.rmtree(world), copy.rename(world)
            if read:
                finish(read)
            if (now := contents(world)) not in seen:
                seen.append(now)
                yield world

    return states


def holding(folder, word):
    return [name for name, data in contents(folder).items() if data and word in data]


def corrections(site):
    return sorted(correction.text for correction in feedback_of(site).store)


def test_models_use(lived_in, each_kill):
    site, seen = lived_in.out / "site-01", []
    for _ in each_kill("models", site, "--use", 1):
        shared = load_model(site / "model")[0].resolved.run
        own = Personal.read(site / "personal").about.shared_run
        seen.append((shared[0], own[0], versions.in_use(site).number, choice.choice(site).pinned))
    assert list(dict.fromkeys(seen)) == [("b", "b", 2, False), ("a", "a", 1, True)]
    assert len(seen) > 20 and Detector.load(site / "personal").predict("thanks")


def test_erase(lived_in, each_kill, run):
    site, seen = lived_in.out / "site-01", []
    command = ("erase", site, "--author", "zoë")
    before = Personal.read(site / "personal").about.rows
    for _ in each_kill(*command, read=site):
        shown = not (site / ".erasing.json").exists() and (site / "erasures.json").exists()
        rows = Personal.read(site / "personal").about.rows
        seen.append((len(Erasures.of(site).receipts), before - rows, len(corrections(site))))
        if not shown:
            receipt = run(*command)
            assert (receipt["rows"], receipt["corrections"], receipt["refitted"]) == (2, 1, True)
            assert [kept.reference for kept in Erasures.of(site).receipts] == [receipt["reference"]]
        assert holding(site, b"quokka") == [] and not list(site.rglob("*.partial"))
    assert list(dict.fromkeys(seen)) == [(0, 0, 2), (1, 3, 1)]


def test_restore_a_site(lived_in, each_kill, cli, tmp_path):
    site, file, seen = lived_in.out / "site-01", tmp_path / "backup.zip", []
    for name in ("models", "personal"):
        shutil.rmtree(site / name)
    cli("backup", site, "--out", file), cli("erase", site, "--author", "zoë")
    shutil.rmtree(site)
    lived_in.out.joinpath("site-01.csv").unlink()
    (site / "source.json").parent.mkdir(), (site / "source.json").write_text("{}")
    for _ in each_kill("restore", file, site, read=site):
        seen.append((site / "site.toml").exists())
        if seen[-1]:
            assert corrections(site) == ["someone else's"]
        else:
            assert [path.name for path in site.glob("[!.]*") if path.suffix != ".lock"] == [
                "source.json"
            ]
        assert holding(site, b"quokka") == []
        assert cli("restore", file, site)[0] == 0
        assert (corrections(site), len(Erasures.of(site).receipts)) == (["someone else's"], 1)
        assert SiteSettings.of(site) and load_model(site / "model")
    assert seen == sorted(seen) and len(set(seen)) == 2


def test_restore_a_federation(fed, each_kill, cli, tmp_path):
    file, new, seen = tmp_path / "backup.zip", tmp_path / "world" / "new", []
    cli("backup", fed.out, "--out", file), cli("enrol", "revoke", fed.out, "site-02")
    shutil.rmtree(fed.out)
    for _ in each_kill("restore", file, new, read=new):
        seen.append(not is_unused(new))
        assert cli("restore", file, new)[0] == 0
        assert ServerSettings.of(new / "server").sites == ("site-01",)
    assert seen == sorted(seen) and len(set(seen)) == 2


def test_backup(lived_in, each_kill, tmp_path):
    site, safe = lived_in.out / "site-01", tmp_path / "world" / "safe"
    safe.mkdir()
    key, whole = (site / "key.pem").read_bytes(), 0
    for world in each_kill("backup", site, "--out", safe / "b.zip"):
        assert holding(world, key) == ["f/site-01/key.pem"] and holding(safe, b"quokka") == []
        assert not [path for path in safe.iterdir() if path.is_file() and path.name != "b.zip"]
        if (safe / "b.zip").exists():
            whole += zipfile.ZipFile(safe / "b.zip").read("folder/key.pem") == key
    assert whole == 1
