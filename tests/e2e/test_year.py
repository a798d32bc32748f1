"""One school's year, through the command line: runs, a letter, a bad model, a fire and a move."""

import json
import re
import shutil
import zipfile
from functools import partial

import pytest

from tests.compat.conftest import promptly  # noqa: F401
from tests.compat.driving import lines, report, run
from tests.harness import free_port, in_background
from tests.in_process import clients_on_threads
from tests.moderating import Team
from tests.tiny import messages, write_rows
from upstander_client.privacy.ledger import Ledger
from upstander_common.plan import ResolvedPlan
from upstander_detector.model.personal_folder import Personal

PLAN = ("model.labels=none,rude", "model.tuning=none", "training.public_examples=false")
PLAN += ("federation.rounds=3", "federation.participation=1", "federation.rejoin_timeout=0")
PLAN += ("privacy.epsilon=8", "evaluation.holdout=0.2")
STREAM = messages(2400)
SECRET = "quokka"
PUPILS = [(f"{text} {SECRET}", label, "Zoë 7") for text, label in messages(5, seed=9)]


class District:
    """Each command is the real one, in this process, and each run goes over real sockets."""

    def __init__(self, root, starter):
        self.root, self.rows, self._stream = root, {"school": [], "other": []}, iter(STREAM)
        self._settings = [f"--set={s}" for s in (f"model.members=['{starter}']", *PLAN)]
        self.school = root / "school"

    def found(self, name, *flags):
        self.federation = self.root / name
        self.server = self.federation / "server"
        options = ("--sites", len(self.rows), "--port", free_port(), "--enrol")
        run("init", "--out", self.federation, *options, *self._settings)
        for site in (self.root / name for name in self.rows):
            kit = self.root / f"{name}-{site.name}.toml"
            run("enrol", "request", site, *flags)
            run("enrol", "sign", self.federation, site / "request.pem", "--out", kit)
            run("enrol", "accept", site, kit, *flags)
            policy = site / "policy.toml"
            policy.write_text(policy.read_text().replace("epsilon = 3.0", "epsilon = 60.0"))

    def write(self, count, *names):
        for name in names or self.rows:
            self.rows[name] += [(*next(self._stream), f"pupil {n % 40}") for n in range(count)]

    def train(self, *flags):
        """Returns the id of the run that the sites took part in."""
        for name, rows in self.rows.items():
            write_rows(self.root / f"{name}.csv", rows, ("text", "label", "author"))
        parties = [in_background(run, "server", self.server, *flags)]
        for name in self.rows:
            parties += [in_background(run, "client", self.root / name, "--data", self.file(name))]
        for party in parties:
            party.result(240)
        return report("privacy", self.school)["runs"][-1]["run"]

    def file(self, name="school"):
        return self.root / f"{name}.csv"

    def epsilon(self):
        return report("privacy", self.school)["epsilon"]

    def models(self, state, folder=None):
        return [model["id"] for model in report("models", folder or self.school) if model[state]]

    def last_cohort(self):
        """How many messages the latest run was booked against."""
        ledger = Ledger(self.school / "ledger.sqlite")
        latest = list(ledger.runs)[-1]
        histories = map(ledger.history, ledger.cohorts_by_unit().values())
        return sum(latest in history for history in histories)

    def holds(self, word):
        files = (path for path in self.school.rglob("*") if path.is_file())
        return [path.name for path in files if word.encode() in path.read_bytes().lower()]


def test_a_school_lives_through_a_year(tmp_path, tiny_starter, capsys, monkeypatch):
    clients_on_threads(monkeypatch)
    district = District(tmp_path, tiny_starter)
    school, in_use = district.school, partial(district.models, "in_use")

    def said():
        return " ".join(" ".join(capsys.readouterr()).split())

    # September: it enrols, asks what a run will cost, and pays that.
    district.found("district")
    copy = tmp_path / "other disk" / "witness.json"
    copy.parent.mkdir()
    with (school / "site.toml").open("a") as file:
        file.write(f"witness_copy = '{copy}'\n")
    district.write(300)
    district.rows["school"] += PUPILS
    forecast = report("privacy", school, "--set", "privacy.epsilon=8")["forecast"]
    first = district.train()
    assert district.epsilon() == pytest.approx(forecast["epsilon"])
    assert in_use() == in_use(district.server) == in_use(tmp_path / "other") == [first]

    # October: nothing is new, so the timer's run is postponed. In November enough is.
    timer = ("--new-run", "--only-new", "--min-new", 200)
    district.train(*timer)
    assert (district.last_cohort(), len(report("models", school))) == (0, 1)
    district.write(200)
    second = district.train(*timer)
    assert district.last_cohort() == 200
    assert district.epsilon() == pytest.approx(forecast["epsilon"])
    assert [model["id"] for model in report("models", school)] == [first, second]

    # December: a parent's letter.
    team = Team(school)
    team.ann.decide(team.send(f"{SECRET} in the queue", author="zoë 7"), "rude")
    team.feedback.add(PUPILS[0][0], ["rude"])
    team.feedback.add("someone else wrote this", ["none"], "pupil 1")
    run("backup", school, "--out", december := tmp_path / "december.zip")
    before = (school / "ledger.sqlite").read_bytes(), district.file().read_bytes()
    dry = report("erase", school, "--author", "Zoë 7", "--dry-run")
    assert district.holds(SECRET) == ["feedback.sqlite"]
    receipt = report("erase", school, "--author", "Zoë 7")
    for found in (dry, receipt):
        assert (found["rows"], found["queued"], found["corrections"]) == (5, 1, 2)
    assert district.holds(SECRET) == district.holds("zoë") == []
    assert not re.search(f"{SECRET}|zo", json.dumps(receipt, ensure_ascii=False), re.IGNORECASE)
    assert receipt["epsilon"] > receipt["epsilon_each"] == district.epsilon()
    assert before == ((school / "ledger.sqlite").read_bytes(), district.file().read_bytes())
    assert Personal.read(school / "personal").about.rows == 501

    # January: the model is trained again without them, and the school keeps what it has for now.
    run("models", school, "--use", first)
    forecast = report("privacy", school, "--set", "privacy.epsilon=8")["forecast"]
    third = district.train("--new-run", "--from-scratch")
    assert district.last_cohort() == 501
    assert district.epsilon() == pytest.approx(forecast["epsilon"])
    resolved = ResolvedPlan.read(district.server / "model" / "plan.toml").resolved
    assert (resolved.run, resolved.parent, resolved.earlier) == (third, None, ())
    assert (in_use(), district.models("waiting")) == ([first], [third])
    run("models", school, "--approve")
    assert Personal.read(school / "personal").about.shared_run == third
    for folder in (school, district.server):
        run("models", folder, "--delete-old")
        assert district.models("deleted", folder) == [first, second]
        assert len(list(folder.glob("models/*/weights.safetensors"))) == 1

    # March: the machine is lost, but for its list of erasures and the copy of its witness.
    truth = district.epsilon()
    for path in set(school.iterdir()) - {school / "erasures.json"}:
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    assert SECRET.encode() in zipfile.ZipFile(december).read("folder/feedback.sqlite")
    run("restore", december, school)
    assert district.holds(SECRET) == []
    assert truth <= district.epsilon() < 60
    assert [line["text"] for line in lines("feedback", "export", school)] == [
        "someone else wrote this"
    ]

    # April: the server moves to a new machine, under a renewed authority, and all goes on.
    run("enrol", "renew-authority", district.federation)
    run("enrol", "trust", school, district.server / "ca.pem")
    run("backup", district.federation, "--out", april := tmp_path / "april.zip")
    shutil.rmtree(district.federation)
    run("restore", april, district.federation)
    district.train("--new-run")
    assert district.last_cohort() == 501
    assert district.epsilon() > truth

    # June: the school leaves for another federation, and what it has spent goes with it.
    run("enrol", "revoke", district.federation, "school")
    listed = report("enrol", "list", district.federation)["sites"]
    assert [(s["name"], s["status"]) for s in listed] == [
        ("other", "enrolled"),
        ("school", "revoked"),
    ]
    spent = district.epsilon()
    del district.rows["other"]
    district.found("county", "--move")
    district.train()
    assert spent < district.epsilon() <= 60

    # July: the privacy officer files the year.
    said()
    run("privacy", school)
    total = re.search(r"has spent (ε = [\d.]+)", said())[1]
    run("report", school, "--out", page := tmp_path / "year.html")
    for words in (total, first, second, third, receipt["reference"], "Earlier recipient"):
        assert words in page.read_text("utf-8")
    assert "lost releases were booked again" in page.read_text("utf-8")
    assert SECRET not in page.read_text("utf-8")
