import json
import multiprocessing
import os
import signal

import pytest

from tests.crashes import contents, kills
from upstander_common.errors import UpstanderError
from upstander_common.formats import transaction as module
from upstander_common.formats.files import STAGING, is_unused
from upstander_common.formats.transaction import finish, new_folder, transaction


def fill(folder, word):
    folder.mkdir(exist_ok=True)
    for name in ("a", "b"):
        (folder / name).write_text(word)


@pytest.fixture
def site(tmp_path):
    fill(site := tmp_path / "site", "old")
    fill(site / "model", "old"), fill(site / "gone", "old")
    return site


def rewrite(site):
    with transaction(site) as change:
        (change.scratch() / "secret").write_text("secret")
        fill(change.replace("model"), "new")
        change.replace("a").write_text("new")
        fill(change.replace("models/0001"), "new")
        change.remove("gone"), change.remove("b"), change.remove("never/there")


def visible(folder):
    return {name: data for name, data in contents(folder).items() if "/." not in f"/{name}"}


@pytest.mark.parametrize("exchange", [True, False])
def test_a_kill_at_any_write_leaves_all_or_nothing(site, tmp_path, monkeypatch, exchange):
    if not exchange:
        monkeypatch.setattr(module.sys, "platform", "darwin")
    before = contents(site)
    with kills(site, tmp_path / "kills") as killed:
        rewrite(site)
    after, outcomes = contents(site), []
    assert after == {"model": False, "models": False, "models/0001": False} | dict.fromkeys(
        ("a", "model/a", "model/b", "models/0001/a", "models/0001/b"), b"new"
    )
    for copy in killed:
        pair = {(copy / "model" / name).read_text() for name in "ab"}
        assert len(pair) == 1 or not exchange
        finish(copy)
        outcomes.append([before, after].index(visible(copy)))
        with transaction(copy):
            pass
        assert contents(copy) == [before, after][outcomes[-1]]
    assert outcomes == sorted(outcomes) and min(map(outcomes.count, (0, 1))) > 8


def test_a_process_that_is_really_killed_holds_no_lock_and_is_finished(site):
    def die():
        module._discard = lambda path: path.name == "gone" and os.kill(os.getpid(), signal.SIGKILL)
        rewrite(site)

    (process := multiprocessing.get_context("fork").Process(target=die)).start()
    process.join()
    assert (process.exitcode, (site / "gone").exists()) == (-signal.SIGKILL, True)
    finish(site)
    assert ((site / "model/a").read_text(), (site / "gone").exists()) == ("new", False)


def test_an_error_changes_nothing(site):
    before = contents(site)
    with pytest.raises(OSError, match="full"), transaction(site) as change:
        change.remove("a")
        fill(change.replace("model"), "new")
        raise OSError("full")
    assert contents(site) == before


def test_a_linked_folder_stays_a_link_and_an_operators_file_stays(site, tmp_path):
    (site / "model").rename(elsewhere := tmp_path / "elsewhere")
    (site / "model").symlink_to(elsewhere)
    fill(site / "gone", "old"), (site / "gone" / "notes").write_text("mine")
    with transaction(site) as change:
        fill(change.replace("model"), "new"), fill(change.replace("gone"), "new")
    assert contents(elsewhere) == {"a": b"new", "b": b"new"}
    assert contents(site / "gone") == {"a": b"new", "b": b"new", "notes": b"mine"}


def test_reading_a_strangers_folder_changes_nothing_outside_it(site, tmp_path):
    fill(mine := tmp_path / "mine", "mine")
    (site / "link").symlink_to(mine), (site / STAGING).mkdir()
    (site / STAGING / "journal.json").write_text(json.dumps({"changes": [["link/a", False]]}))
    finish(site)
    (site / STAGING / "journal.json").write_text(json.dumps({"changes": [["../mine", False]]}))
    with pytest.raises(UpstanderError, match="outside its folder"):
        finish(site)
    assert contents(mine) == {"a": b"mine", "b": b"mine"}


@pytest.mark.parametrize("exists", [False, True])
def test_a_new_folder_is_whole_or_can_be_written_again(tmp_path, exists):
    (place := tmp_path / "place").mkdir()
    if exists:
        (place / "out").mkdir()
    with kills(place, tmp_path / "kills") as killed, new_folder(place / "out") as staged:
        fill(staged, "new")
    for copy in killed:
        finish(copy / "out")
        if is_unused(copy / "out"):
            with new_folder(copy / "out") as staged:
                fill(staged, "new")
        assert visible(copy) == contents(place) == {"out": False, "out/a": b"new", "out/b": b"new"}
    with pytest.raises(UpstanderError, match="already in use"), new_folder(place / "out"):
        pass
