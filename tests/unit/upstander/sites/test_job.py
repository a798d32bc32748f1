"""The client never waits for the work that follows a run, and never fails with it."""

import subprocess
import sys

import psutil
import pytest

from tests.harness import until
from tests.tiny import messages, write_rows
from upstander.sites import client, job, personal
from upstander.sites.job import UNFINISHED, Job, interrupt
from upstander_detector.files.header import Columns

# It takes the folder's lock, as the real one does, and never ends.
STUCK = """
import filelock, pathlib, sys, time
lock = filelock.FileLock(sys.argv[1] + "/client.lock").acquire()
pathlib.Path(sys.argv[1], "stuck").touch()
time.sleep(600)
"""


@pytest.fixture
def work(federation):
    fed = federation("privacy.mode=off")
    return Job(fed.out / "site-01", write_rows(fed.out / "rows.csv", messages(5)), Columns())


def test_a_client_that_stays_polls_and_joins_while_the_job_is_stuck(work, monkeypatch):
    started, runs, popen = [], ["1" * 16, "2" * 16], subprocess.Popen

    def stuck(_, **options):
        started.append(popen([sys.executable, "-c", STUCK, work.folder], **options))
        return started[-1]

    def poll(folder, last):
        if started:
            until((folder / "stuck").exists)
            (folder / "stuck").unlink()
            assert psutil.pid_exists(started[-1].pid)
        if not runs:
            raise KeyboardInterrupt
        return runs[0]

    def take_part(site, patience):
        assert not any(psutil.pid_exists(process.pid) for process in started)
        return runs.pop(0)

    monkeypatch.setattr(job.subprocess, "Popen", stuck)
    monkeypatch.setattr(client, "wait_for_new_run", poll)
    monkeypatch.setattr(client, "_client", lambda: take_part)
    for step in ("STARTING", "OPENING", "CLOSING"):
        monkeypatch.setattr(client, f"_{step}_SECONDS", 0.01)
    for jobs in (2, 3):  # Started again, it first takes up the job that was cut short.
        with pytest.raises(KeyboardInterrupt):
            client.take_every_run(work, 1)
        assert [process.poll() is None for process in started] == [False] * jobs
        assert interrupt(work.folder) == "2" * 16


def test_a_job_that_fails_says_so_and_is_not_tried_again(work, monkeypatch, caplog):
    (work.folder / UNFINISHED).write_text("{}")
    monkeypatch.setattr(personal, "after_run", lambda *_: 1 / 0)
    work.work("1" * 16, gently=False)
    assert "ZeroDivisionError" in caplog.text
    assert interrupt(work.folder) is None


def test_another_process_that_has_got_the_jobs_number_is_left_alone(work):
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as other:
        (work.folder / UNFINISHED).write_text(f'{{"run": "a", "pid": {other.pid}, "began": 1}}')
        assert interrupt(work.folder) == "a"
        other.communicate(b"\n")
    assert other.returncode == 0
