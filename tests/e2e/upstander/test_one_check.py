"""What may answer at a site, on the real starter. The messages are model-written."""

import json
import shutil

import numpy as np
import pytest

from tests.compat.release import SECOND
from tests.crashes import kills
from tests.harness import Federation, edited
from tests.tiny import write_rows
from upstander import Detector
from upstander.sites.personal import after_run
from upstander_common.formats import choice
from upstander_common.formats.transaction import finish
from upstander_detector.load import read_model
from upstander_detector.model import starters
from upstander_detector.model.personal_folder import Personal, in_place_of
from upstander_detector.sentences.frames import public_sentences

A, B, C = (letter * 16 for letter in "abc")
_SHUFFLED = np.random.default_rng(0).permutation(list(public_sentences())).tolist()
CRUEL, KIND = ([t for t in _SHUFFLED if public_sentences()[t] == side] for side in (True, False))
NICKNAME = [
    f"{w} zorb{end}" for w in ("hi", "it is", "bye", "oh, a") for end in ("", " again", " lol")
]
RATES = "--false-alarms", "10%", "--missed", "10%"


def rows(cruel, kind, names=("bullying", "ok")):
    return [
        (text, name) for texts, name in zip((cruel, kind), names, strict=True) for text in texts
    ]


# One label in seven is wrong, so that the model's own thresholds miss both rates.
NOISY = rows(CRUEL[-60:] + KIND[-70:-60], KIND[-60:] + CRUEL[-70:-60])


def error_rates(folder):
    verdicts = Detector.load(folder).predict(text for text, _ in NOISY)
    return sum(v.action == "allow" for v in verdicts[:70]), sum(v.flagged for v in verdicts[70:])


@pytest.fixture(autouse=True)
def settings(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))


@pytest.fixture(scope="module")
def plan(make_plan):
    labels = "model.labels=none,bullying", "model.meanings.ok=none"
    return make_plan("model.members=starter", "model.tuning=none", *labels)


@pytest.fixture
def receive(plan, tmp_path):
    fed = Federation(tmp_path / "f", plan)

    def receive(run, messages, weights=0.0):
        vector = np.zeros(fed.layout.size, np.float32)
        heads = fed.layout.trained("heads")
        vector[:heads] = np.random.default_rng(0).normal(size=heads) * weights
        with fed.open("site-01", messages) as site:
            choice.receive(site.folder, edited(plan, resolved={"run": run}), vector, True)
            after_run(site, run)

    receive.site = fed.out / "site-01"
    return receive


def test_a_ruined_first_model_waits_and_a_log_of_reports_spoils_no_later_one(receive):
    reports, model = rows(CRUEL[:60], []), receive.site / "model"
    assert in_place_of(model) == starters.folder_of(None)
    receive(A, reports, weights=100)
    assert "worse than the starter on bundled" in choice.choice(receive.site).notice
    assert (model.exists(), read_model(in_place_of(model)).labels) == (False, ("none", "bullying"))
    receive(B, reports)
    assert (model.exists(), in_place_of(model)) == (True, receive.site / "personal")
    assert Detector.load(in_place_of(model)).predict("Happy birthday!")[0].harm < 0.1


def test_a_new_run_leaves_no_gap_takes_no_step_back_and_keeps_the_error_rates(
    receive, cli, tmp_path, caplog
):
    site, data = receive.site, write_rows(tmp_path / "sample.csv", NOISY)
    receive(A, rows(CRUEL[:30] + NICKNAME, KIND[:40]))
    assert min(error_rates(site / "personal")) > 7
    assert cli("calibrate", "--model", site / "model", "--data", data, *RATES)[0] == 0
    assert max(error_rates(in_place_of(site / "model"))) <= 7

    with kills(site, tmp_path / "kills") as copies:
        receive(B, rows(CRUEL[30:45], KIND[40:55]), weights=1)
    runs = set()
    for copy in copies:
        assert in_place_of(copy / "model") == copy / "personal"
        stored = json.dumps([(copy / "model.calibration.toml").read_text()])
        assert all(read_model(copy / name).fingerprint in stored for name in ("model", "personal"))
        runs.add(read_model(copy / "model").id)
    assert runs == {A, B}
    assert max(error_rates(site / "personal") + error_rates(site / "model")) <= 7
    assert Personal.read(site / "personal").about.rows == 82 + 30
    assert Detector.load(site / "personal").predict("oh look, zorb")[0].harm > 0.5

    data.unlink()
    receive(C, rows(CRUEL[:45] + NICKNAME, KIND[:55]), weights=2)
    assert "can no longer be read" in caplog.text
    assert Detector.load(in_place_of(site / "model")).calibrated
    (site / "model.calibration.toml").unlink()
    assert not Detector.load(in_place_of(site / "model")).calibrated


def test_a_personal_model_from_before_rates_were_carried_does_not_answer_without_them(tmp_path):
    site = shutil.copytree(SECOND / "finished/site-01", tmp_path / "site")
    assert in_place_of(site / "model") == site / "personal"
    (site / "personal.calibration.toml").unlink()
    assert in_place_of(site / "model") == site / "model"


def test_thresholds_for_the_first_starter_hold_until_the_next_has_its_own(cli, tmp_path):
    shutil.copytree(SECOND / "config", tmp_path / "config")
    first, newest = (read_model(starters.folder_of(n)).fingerprint for n in ("starter-1", None))
    assert (Detector.load().calibration.model, Detector.load().calibrated) == (first, True)
    assert in_place_of(starters.folder_of(None)) == starters.folder_of("starter-1")
    assert cli("calibrate", "--data", write_rows(tmp_path / "a.csv", NOISY), *RATES)[0] == 0
    assert (Detector.load().calibration.model, Detector.load().calibrated) == (newest, True)


def test_personalise_shows_what_changed_and_a_kill_leaves_all_or_nothing(cli, tmp_path):
    data = write_rows(tmp_path / "own.csv", rows(CRUEL[:85] + KIND[5:15], KIND[:5]))
    (work := tmp_path / "work").mkdir()
    with kills(work, tmp_path / "kills") as copies:
        status, output, _ = cli("personalise", "--data", data, "--out", work / "own")
    assert status == 0
    assert all(word in output for word in ("Before", "After", "Threatening sentences allowed"))
    assert np.mean([v.flagged for v in Detector.load(work / "own").predict(KIND[100:200])]) < 0.1
    for copy in copies:
        finish(copy / "own")
    whole = [read_model(c / "own").fingerprint for c in copies if (c / "own").exists()]
    assert set(whole) == {read_model(work / "own").fingerprint}
    assert len(copies) - len(whole) > 3


def test_labels_whose_harmless_one_is_misread_are_refused(cli, tmp_path):
    numbered = rows(CRUEL[:20], KIND[:20], "02") + rows(CRUEL[20:40], [], "12")
    command = (
        "personalise",
        "--data",
        write_rows(tmp_path / "a.csv", numbered),
        "--out",
        tmp_path / "x",
    )
    assert "0 is as often a kind of abuse" in cli(*command)[2]
    assert "the starter finds them more harmful" in cli(*command, "--harmless", 0)[2]
    assert not (tmp_path / "x").exists()


def test_a_queues_decisions_give_no_error_rates(cli, tmp_path):
    verdicts = zip(CRUEL, Detector.load().predict(CRUEL[:130]), strict=False)
    shown = [text for text, verdict in verdicts if verdict.action != "allow"]
    queued = write_rows(tmp_path / "queued.csv", rows(shown[:35], shown[35:]))
    exported = [(*row, "2026-01-01", 1) for row in NOISY]
    exported = write_rows(tmp_path / "export.csv", exported, ("text", "label", "time", "id"))
    for data in (queued, exported):
        assert "a queue's decisions" in cli("calibrate", "--data", data, *RATES)[2]
    harm = json.loads(cli("evaluate", "--data", queued, "--json")[1])["harm"]
    assert harm["missed"] is harm["intervals"]["missed"] is None


def test_thresholds_from_only_the_plainest_messages_are_held_to_the_bundled_ones(cli, tmp_path):
    starter = Detector.load()
    cruel, kind = (
        [t for _, t in sorted(zip([v.harm for v in starter.predict(s)], s, strict=True))]
        for s in (CRUEL[:300], KIND[:300])
    )
    data = write_rows(tmp_path / "a.csv", rows(cruel[-30:], kind[:30]))
    assert json.loads(cli("calibrate", "--data", data, *RATES, "--json")[1])["tightened"]
    ordinary, threat = Detector.load().predict(
        ["are you coming on Friday?", "I'll smash your face"]
    )
    assert (ordinary.flagged, threat.action != "allow") == (False, True)
