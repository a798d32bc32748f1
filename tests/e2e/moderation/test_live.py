"""`upstander serve` as a process of its own, whose folder changes under it."""

import os
import re
import shutil
import signal
import threading
from contextlib import suppress
from functools import partial
from itertools import count

import httpx
import psutil

from tests.compat.release import SECOND
from tests.harness import edited, in_background, until
from tests.moderating import serving
from upstander import Detector
from upstander_common.formats import versions
from upstander_common.formats.model_folder import load_model
from upstander_detector.evaluation.calibration import save_calibration

RUDE = {"text": "you are so stupid quokka"}


def workers(process):
    children = psutil.Process(process.pid).children()
    return [c for c in children if c.status() != "zombie" and "spawn_main" in " ".join(c.cmdline())]


def test_a_new_model_is_taken_up_and_a_damaged_one_is_not_and_no_request_is_dropped(
    model, tmp_path
):
    folder, log = tmp_path / "model", tmp_path / "log"
    plan, vector = load_model(model)
    versions.keep(tmp_path, plan, vector * 0, promote=True)
    versions.keep(tmp_path, edited(plan, resolved={"run": "0" * 16}), vector, promote=True)
    save_calibration(folder, Detector.load(folder).calibration.model_copy(update={"flag": 0.75}))
    with serving(log, "--model", folder) as (process, http):
        labels, stop = [], threading.Event()

        def call():
            while not stop.wait(0.05):
                answer = http.post("/v1/predict/batch?quokka", json={"texts": [RUDE["text"]] * 70})
                (label,) = {verdict["label"] for verdict in answer.json()["verdicts"]}
                labels.append(label)

        caller = in_background(call)
        (folder / "format.json").write_text("{")
        until(lambda: http.get("/health").json()["status"] == "stale")
        assert http.post("/v1/explain", json=RUDE).json()["label"] == "rude"
        versions.roll_back(tmp_path)
        until(lambda: caller.done() or labels[-1] != "rude")
        stop.set()
        caller.result(60)
        assert (labels[0], labels[-1]) == ("rude", "none")
        assert http.post("/v1/explain", json=RUDE).json()["label"] == "none"
        assert http.get("/health").json()["status"] == "ok"
        assert re.findall(r"flag from ([\d.]+)\.", log.read_text()) == ["0.75", "0.5"]
        assert log.read_text().count("upstander calibrate again") == 1
        until(lambda: len(workers(process)) == 1)

        http.post("/v1/feedback", json=RUDE | {"label": "none"}).raise_for_status()
        assert b"quokka" in (tmp_path / "feedback.sqlite").read_bytes()
        left = workers(process)
        for worker in left:
            worker.suspend()
        last = in_background(lambda: http.post("/v1/predict", json=RUDE))
        scored = 'upstander_batch_messages_bucket{le="1.0"} 1.0'
        until(lambda: scored in http.get("/metrics").text)
        os.killpg(process.pid, signal.SIGTERM)
        for worker in left:
            worker.resume()
        assert last.result(60).status_code == 200
        process.wait(60)
        assert not any(worker.is_running() for worker in left)
    assert not re.search("quokka|Traceback", log.read_text())


def test_an_export_runs_without_torch_takes_up_a_calibration_and_outlives_a_crash(tmp_path):
    folder = shutil.copytree(SECOND / "exports/plain", tmp_path / "export")
    with serving(tmp_path / "log", "--model", folder) as (process, http):
        assert http.post("/v1/predict", json=RUDE).json()["action"] != "review"
        assert http.post("/v1/explain", json=RUDE).json()["words"]
        assert http.post("/v1/explain", json=RUDE | {"method": "ig"}).status_code == 400
        everyone = [psutil.Process(process.pid), *workers(process)]
        libraries = " ".join(part.path for one in everyone for part in one.memory_maps())
        assert "onnxruntime" in libraries and "libtorch" not in libraries

        lenient = Detector.load(folder).calibration.model_copy(update={"review": 0, "flag": 1.0})
        save_calibration(folder, lenient)
        until(lambda: http.post("/v1/predict", json=RUDE).json()["action"] == "review")
        assert http.get("/review/setup").json()["calibrated"]
        until(lambda: len(workers(process)) == 1)

        for worker in workers(process):
            worker.kill()
        assert http.post("/v1/predict", json=RUDE).status_code == 503
        until(lambda: http.post("/v1/predict", json=RUDE).status_code == 200)
        until(lambda: len(workers(process)) == 1)
        orphans = workers(process)
    until(lambda: all(not o.is_running() or o.status() == "zombie" for o in orphans))


def test_a_kill_loses_nothing_that_was_answered_and_another_process_carries_on(
    model, folder, start
):
    other, queued, decided = start(folder), [], []
    options = ("--model", model, "--feedback", folder, "--keep-days", "9")
    with serving(folder / "log", *options) as (
        process,
        http,
    ):

        def work(name):
            with suppress(httpx.TransportError):
                for number in count():
                    message = {"text": f"{RUDE['text']} {name} {number}"}
                    queued.append(item := http.post("/v1/messages", json=message).json()["item"])
                    http.post(
                        f"/v1/queue/{item}/decision", json={"label": "rude"}
                    ).raise_for_status()
                    decided.append(item)

        callers = [in_background(partial(work, name)) for name in ("ann", "bob", "cy")]
        until(lambda: len(decided) > 10 or any(caller.done() for caller in callers))
        assert (
            other.post(f"/v1/queue/{decided[0]}/decision", json={"label": "none"}).status_code
            == 409
        )
        process.kill()
        for caller in callers:
            caller.result(60)

    def stored(status):
        found = other.get("/v1/queue", params={"status": status, "limit": 1000}).json()
        assert found["total"] == len(found["items"])
        return {item["id"] for item in found["items"]}

    assert set(decided) <= stored("decided") and set(queued) <= stored("decided") | stored("open")
    assert other.get("/v1/feedback").json()["total"] == len(stored("decided"))
    assert other.get("/v1/summary").json()["keep_days"] == 9
