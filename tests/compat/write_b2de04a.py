"""Writes one of every stored format, with the code of commit b2de04a. See README.md."""

import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack, suppress
from dataclasses import asdict
from datetime import timedelta
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from pathlib import Path

OUT, WORK = Path(sys.argv[1]).resolve(), Path(tempfile.gettempdir(), "upstander-b2de04a")
HUBS = (
    Path.home() / ".cache/huggingface/hub",
    Path(__file__).resolve().with_name("0aa7a01") / "hub",
)
os.environ |= {
    "HF_HUB_CACHE": str(WORK / "hub"),
    "HF_HUB_OFFLINE": "1",
    "UPSTANDER_PRECISION": "float32",
    "XDG_CONFIG_HOME": str(WORK / "config"),
}

# ruff: noqa: E402
import torch
import transformers
from upstander.fetch import fetch_corpus
from upstander_client.app import SiteApp
from upstander_client.moderation.store import Store
from upstander_client.site.responder import Responder

from tests import postgres
from tests.compat import driving
from tests.compat.driving import federate, lines, report, revived, run, sites
from tests.e2e.starter.test_building import ORIGINALS
from tests.harness import UPSTANDER, Gate, in_background, until
from tests.tiny import messages, write_rows
from upstander import Detector, UpstanderError, backups
from upstander.provision import certificates, enrolment, folders
from upstander.starter import mixture, teacher, written
from upstander.starter.sources import SOURCES
from upstander_client.site.folder import Site
from upstander_client.transport.connection import take_part

BERT, PASSWORD = "upstander-tests/bert", "known to every reader"
PROBES = [
    "see you at practice tomorrow",
    "you are a worthless idiot and everyone hates you",
    "I will stab you after school",
    "I don't want to be alive any more",
    "Happy birthday! 🎂",
    "y0u 4r3 a l053r",
    "you are so s t u p i d",
    "<p>you are <b>so</b> ugly</p><br/>go away",
    "**you** are a _pathetic_ ~~loser~~ [look](https://example.org/a)",
    "> you are a moron\n\nPlease do not talk to her like that.",
    "[quote=sam]you idiot[/quote] thanks, <@1234> <:smile:99> ||that was great||",
    "see https://example.org/a @sam &amp; welcome",
    "Das war ein schönes Spiel, danke euch allen",
    "We walked to the library and read for an hour. " * 40 + "You are a disgusting pig. ",
    "The match went well and everyone helped. " * 25
    + "Shut up, you stupid freak. "
    + "Then we had lunch by the river. " * 60,
    "thanks for the lovely game, my friend. " * 150,
    "",
]
WHEN = [
    "today",
    "again",
    "after class",
    "at lunch",
    "on the bus",
    "this week",
    "in the chat",
    "now",
]
SAID = {
    "none": [
        *("thanks for the help", "great game", "see you", "that was a lovely song"),
        *("is the homework due", "happy to be your friend", "well played", "you did so well"),
    ],
    "insult": ["you are an idiot", "such a loser", "you look so ugly", "you were a zorp"],
    "threat": ["I will hurt you", "we will beat you up", "watch your back", "you will get glorped"],
}
AUTHORS = ["Ann", "@bob", "Zoë", "José García", *(f"pupil{n}" for n in range(26))]


def school_rows(size, part=0):
    rows = [(f"{s} {when}", label) for label, said in SAID.items() for s in said for when in WHEN]
    random.Random(0).shuffle(rows)
    return [(*row, AUTHORS[n % 30]) for n, row in enumerate(rows[part * size :][:size])]


def expect(name, value):
    text = json.dumps(value, indent=1, ensure_ascii=False)
    (OUT / "expected" / f"{name}.json").write_text(text + "\n", "utf-8")


def sets(*settings):
    return [word for setting in settings for word in ("--set", setting)]


def prepare():
    """The only changes to the release: lasting certificates, known keys, and backups with none."""
    numbers, sign = count(), certificates.Authority._sign
    for module in (certificates, enrolment, folders):
        module.new_key = lambda: driving.known_key(next(numbers))
    certificates._CLOCK_SKEW = timedelta(days=20 * 365)
    certificates.Authority._sign = lambda self, holder, key, _, extensions: sign(
        self, holder, key, timedelta(days=200 * 365), extensions
    )
    backups._LEFT_OUT += ("key*.pem", "report.html")
    for folder in (OUT / "expected", WORK / "hub"):
        folder.mkdir(parents=True, exist_ok=True)
    for model in (model for hub in HUBS for model in hub.glob("models--*")):
        with suppress(FileExistsError):
            (WORK / "hub" / model.name).symlink_to(model)


def fresh(name):
    shutil.rmtree(WORK / name, ignore_errors=True)
    return WORK / name


def init(name, shards, *settings, options=(), header=("text", "label", "author")):
    out, (port, status_port) = fresh(name), driving.free_ports(2)
    base = ("model.labels=none,insult,threat", "federation.participation=1")
    base += ("federation.start_timeout=3600",)
    options = ["--sites", len(shards), "--port", port, *options]
    run("init", "--out", out, *options, *sets(*base, *settings))
    driving.edit_toml(out / "server" / "server.toml", status_port=status_port)
    for site, rows in zip(sites(out), shards, strict=True):
        write_rows(site.with_suffix(".csv"), rows, header)
    return out


def keep(folder, name, *more):
    unwanted = ("key*.pem", "*.lock", "*.log", "report.html", "cache", *more)
    shutil.rmtree(OUT / name, ignore_errors=True)
    return shutil.copytree(folder, OUT / name, ignore=shutil.ignore_patterns(*unwanted))


def verdicts(model):
    return list(map(asdict, Detector.load(model).predict(PROBES)))


def statements(federation):
    return {site.name: report("privacy", site) for site in sites(federation)}


def moderate(site):
    """A queue with every kind of row, and then an erasure of each kind."""
    made = {}
    for name in ("ann", "bob"):
        command = [*UPSTANDER, "accounts", "add", site, name]
        subprocess.run(command, input=PASSWORD, text=True, check=True)
    for name, command in (
        ("key", ["accounts", "add-key", site, "forum"]),
        ("webhook_secret", ["webhook", "set", site, "http://127.0.0.1:9/reports"]),
    ):
        made[name] = subprocess.check_output([*UPSTANDER, *command], text=True).strip()
    (port,) = driving.free_ports(1)
    options = ["--model", site / "model", "--port", str(port), "--keep-days", "36500"]
    with (
        subprocess.Popen([*UPSTANDER, "serve", *options, "--sample", "1"]) as process,
        driving.httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as http,
    ):
        try:
            http.timeout = 120
            until(lambda: driving.answers(http, "/health"))
            return made | fill(site, http, made["key"])
        finally:
            process.kill()


def fill(site, http, key):
    def call(token, route, body=None):
        headers = {"Authorization": f"Bearer {token}"}
        answer = http.request("GET" if body is None else "POST", route, json=body, headers=headers)
        assert answer.is_success, answer.text
        return answer.json()

    ann, bob = (
        call(key, "/v1/session", {"name": name, "password": PASSWORD})["token"]
        for name in ("ann", "bob")
    )
    sent = [
        ("you are a stupid loser, Alex", "Zoë", "insult"),
        ("I will stab you after school", "@bob", "threat"),
        ("thanks for the café 😀", "Ann", "none"),
        ('Nobody likes you,\n"l0ser"', "José García", "insult"),
        ("=1+1 you ugly moron", "pupil1", "dismissed"),
        ("<b>go away</b> you idiot", "pupil2", "undone"),
        ("you are trash, Alex", "pupil3", None),
        ("everyone hates you, Alex", "pupil3", None),
        ("see you at six", "pupil4", None),
        ("quokka is a pathetic freak", "pupil7", "insult"),
        ("the wombat is an idiot", "pupil8", None),
    ]
    for number, (text, author, fate) in enumerate(sent):
        body = {"text": text, "author": author, "external_id": str(number), "thread": "year-9"}
        body |= {"target": "Alex", "url": f"https://forum.example/{number}"}
        item = f"/v1/queue/{call(key, '/v1/messages', body)['item']}"
        if item.endswith("None"):
            item = f"/v1/queue/{number + 1}"
        if fate == "dismissed":
            call(bob, f"{item}/dismissal", {"request_id": "again"})
        elif fate:
            call(ann, f"{item}/decision", {"label": "none" if fate == "undone" else fate})
        if fate == "undone":
            call(ann, f"{item}/undo", {})
    call(ann, "/v1/feedback", {"text": "well played now", "label": "none", "author": "Ann"})
    for text, value in (("you smell like a drain", 1), ("you killed it tonight", 0)):
        scores = {"TOXICITY": {"summaryScore": {"value": value}}}
        body = {"comment": {"text": text}, "attributeScores": scores}
        with suppress(AssertionError):  # It is refused where the unit is the author.
            call(key, "/v1alpha1/comments:suggestscore", body)

    backups.back_up(site, fresh_file(site.with_name("before-erasures.zip")))
    letter = write_rows(WORK / "letter.csv", [["the wombat is an idiot"]], ["text"])
    receipts = [
        report("erase", site, *by) for by in (("--author", "pupil7"), ("--messages", letter))
    ]
    statuses = ("open", "decided", "dismissed", "sample")
    return {
        "password": PASSWORD,
        "session": ann,
        "receipts": receipts,
        "queue": {s: call(ann, f"/v1/queue?status={s}&order=recent") for s in statuses},
        "patterns": call(ann, "/v1/patterns"),
        "summary": call(ann, "/v1/summary"),
        "accounts": report("accounts", "list", site),
        "corrections": lines("feedback", "export", site),
        "labels": {c.text: c.labels for c in Store(site)},
    }


def fresh_file(path):
    path.unlink(missing_ok=True)
    return path


def described(site):
    with Site(site, site.with_suffix(".csv")) as opened:
        trains_on = sorted(example.row.text for example in opened.data.examples)
    return {
        "privacy": report("privacy", site),
        "models": report("models", site),
        "trains_on": trains_on,
    }


def write_on_the_starter():
    """The default plan, but for its length and an ε at which so few rows move the model."""
    settings = ("federation.rounds=10", "privacy.epsilon=8")
    federation = init("finished", [school_rows(64, 0), school_rows(64, 1)], *settings)
    federate(federation)
    site, data = federation / "site-01", WORK / "all.csv"
    write_rows(data, [row[:2] for row in school_rows(128)])
    found = moderate(site)
    run("models", site, "--pin")
    models = {name: site / name for name in ("model", "personal")}
    uncalibrated = {name: verdicts(folder) for name, folder in models.items()}
    for folder in models.values():
        run("calibrate", "--model", folder, "--data", data, "--false-alarms", 0.1)
    found |= described(site) | {"uncalibrated": uncalibrated}
    found["verdicts"] = {name: verdicts(folder) for name, folder in models.items()}
    expect("finished", found | {"server": report("models", federation / "server")})
    keep(federation, "finished", "site-02*", "*.zip", "checkpoint.previous.safetensors")


def write_starters():
    own = [(text, "fine" if label == "none" else "mean") for text, label, _ in school_rows(128)]
    data, found = write_rows(WORK / "own.csv", own), {"texts": PROBES}
    run("personalise", "--data", data, "--out", fresh("on-starter"), "--harmless", "fine")
    write_rows(few := WORK / "few.csv", [row[:2] for row in school_rows(24, 4)])
    shared = OUT / "finished/server/model"
    run("personalise", "--model", shared, "--data", few, "--out", fresh("on-shared"))
    for name in ("on-starter", "on-shared"):
        found[name] = verdicts(keep(WORK / name, f"personal/{name}"))
    fresh("config")
    found |= {name: verdicts(name) for name in ("starter", "starter-multilingual")}
    write_rows(data, [(text, "none" if label == "fine" else "harmful") for text, label in own])
    run("calibrate", "--data", data, "--false-alarms", 0.1)
    expect("starters", found | {"calibrated": verdicts("starter")})
    keep(WORK / "config", "config")
    fresh("config")


def write_stopped():
    """Every site has booked its update for round 5, and the server is killed before it hears."""

    def client(site, gate):
        with Site(site, site.with_suffix(".csv")) as opened, suppress(UpstanderError):
            take_part(SiteApp(Responder(opened), [gate]), 1)

    shards = [[row[:2] for row in school_rows(40, part)] for part in range(2)]
    settings = ("federation.rounds=10", "privacy.epsilon=4")
    federation = init("stopped", shards, *settings, header=("text", "label"))
    gates = {site: Gate(5) for site in sites(federation)}
    with subprocess.Popen([*UPSTANDER, "server", federation / "server"]) as server:
        until(lambda: driving.answers(driving.status_page(federation), "/healthz"))
        clients = [in_background(client, *pair) for pair in gates.items()]
        with ExitStack() as held:
            for gate in gates.values():
                held.enter_context(gate)
            server.kill()
            server.wait()
    for finished in clients:
        finished.result(120)
    stored = keep(federation, "stopped", "checkpoint.previous.safetensors")
    found = {"stopped": statements(copy := revived(stored, fresh("resumed")))}
    federate(copy)
    found["finished"] = {name: s | {"sent": []} for name, s in statements(copy).items()}
    expect("stopped", found)


def write_by_author():
    """A tiny encoder, two runs, a copy of the witness, an enrolment, and every kind of backup."""
    settings = (f"model.members={BERT}", "model.adapted_layers=1", "privacy.unit=author")
    federation = init("by-author", [school_rows(90)], *settings, "federation.rounds=3")
    site = federation / "site-01"
    driving.edit_toml(site / "site.toml", witness_copy="../site-01.witness.json")
    driving.edit_toml(site / "policy.toml", epsilon=20)
    federate(federation)
    found = moderate(site)
    backups.back_up(site, federation / "after-erasures.zip")
    found["after_erasures"] = described(site)
    federate(federation, "--new-run")
    for name in ("closed", "school"):
        run("enrol", "request", fresh(name))
        kit = federation / f"{name}.kit.toml"
        run("enrol", "sign", federation, WORK / name / "request.pem", "--out", kit)
    shutil.copytree(WORK / "school", federation / "school")
    run("enrol", "revoke", federation, "closed")
    backups.back_up(federation, federation / "federation.zip")
    backups.back_up(federation / "server", federation / "server.zip")
    found |= described(site) | {"enrolled": report("enrol", "list", federation)}
    found["server"] = report("models", federation / "server")
    found["verdicts"] = [verdicts(model) for model in sorted(site.glob("models/0*"))]
    expect("by-author", found)
    keep(federation, "by-author", "closed.kit.toml")


def write_postgres():
    site, out = shutil.copytree(OUT / "by-author/site-01", fresh("moved")), OUT / "postgres"
    out.mkdir(exist_ok=True)
    with postgres.postgres() as server:
        url = f"{server}postgres"
        run("webhook", "set", site, "http://127.0.0.1:9/reports", "--database", url)
        dump = [postgres.programs() / "pg_dump", "--inserts", "--no-owner", url]
        (out / "feedback.sql").write_bytes(subprocess.check_output(dump))
    shutil.copy(site / "database.toml", out)


def build_starter():
    """From the made-up corpora of the release's own tests, with a teacher that says nothing."""
    for name, source in SOURCES.items():
        for url, data in zip(source.urls, ORIGINALS[name], strict=True):
            path = WORK / "mirror" / url.removeprefix("https://")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
    fresh("corpora").mkdir()
    handler = partial(SimpleHTTPRequestHandler, directory=WORK / "mirror")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for name, source in SOURCES.items():
            mirror = f"http://127.0.0.1:{server.server_port}"
            fetch_corpus(source, WORK / "corpora" / f"{name}.csv", mirror)
        server.shutdown()
    shutil.copytree(next(WORK.glob("hub/*--bert/snapshots/*")), fresh("teacher"))
    scorer = transformers.AutoModelForSequenceClassification.from_pretrained(BERT, num_labels=6)
    torch.nn.init.constant_(scorer.classifier.bias, -4)
    scorer.save_pretrained(WORK / "teacher")
    teacher.NAME, teacher.REVISION, mixture.PARTS = str(WORK / "teacher"), None, 4
    few = list(written.sentences())[::100]
    written.sentences = written.about_groups = lambda *_: few
    fresh("tiny.work")
    options = ("--encoder", BERT, "--passes", 0.04, "--learning-rate", 0.003)
    run("build-starter", "--data", WORK / "corpora", "--out", fresh("tiny"), *options)
    return WORK / "tiny"


def write_tiny_starter():
    starter, rows = build_starter(), messages(200)
    rows = [(text, "none" if label == "none" else "insult") for text, label in rows]
    settings = (f"model.members={starter}", "model.adapted_layers=1", "privacy.epsilon=8")
    settings += ("federation.rounds=10", "training.adapters.fade_above=1")
    federate(federation := init("on-tiny", [rows], *settings, header=("text", "label")))
    site = federation / "site-01"
    data = site.with_suffix(".csv")
    run("calibrate", "--model", site / "model", "--data", data, "--false-alarms", 0.1)
    found = {"tiny-starter": verdicts(keep(starter, "tiny-starter"))}
    for name, model, *options in (
        ("starter", starter),
        ("plain", site / "model", "--with-calibration"),
        ("int8", site / "model", "--int8"),
        ("personal", site / "personal", "--private"),
    ):
        run("export", "--model", model, "--out", fresh(f"export-{name}"), *options)
        found[f"exports/{name}"] = verdicts(keep(WORK / f"export-{name}", f"exports/{name}"))
    expect("tiny", found)


def write_simulation():
    data = write_rows(WORK / "simulated.csv", messages(300))
    settings = (f"model.members={BERT}", "model.adapted_layers=1", "federation.clients=2")
    settings += ("federation.rounds=4", "federation.participation=1", "federation.dropout=0")
    run("simulate", "--data", data, "--out", out := fresh("simulation"), *sets(*settings))
    keep(out, "simulation", "*.pem", "authority", "site-*", "sites", "checkpoint.previous.*")


STEPS = (write_by_author, write_postgres, write_on_the_starter, write_starters, write_stopped)
STEPS += (write_tiny_starter, write_simulation)

if __name__ == "__main__":
    prepare()
    for step in STEPS:
        if step.__name__ in (sys.argv[2:] or [step.__name__]):
            step()
            print("DONE", step.__name__, flush=True)
