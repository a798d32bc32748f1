"""Writes one of every stored format, with the code of commit 0aa7a01. See README.md."""

import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from dataclasses import asdict
from datetime import timedelta
from itertools import count
from pathlib import Path

OUT = Path(sys.argv[1]).resolve()
os.environ |= {
    "HF_HUB_CACHE": str(OUT / "hub"),
    "HF_HUB_OFFLINE": "1",
    "UPSTANDER_PRECISION": "float32",
}

# ruff: noqa: E402
from upstander_client.app import SiteApp
from upstander_client.connection import take_part
from upstander_client.data.normalise import identity, normalise
from upstander_client.responder import Responder
from upstander_common.messages import Ask
from upstander_server.retraining import begin_new_run

from tests.compat import surface
from tests.compat.driving import (
    answers,
    budget,
    doctor,
    edit_toml,
    federate,
    free_ports,
    known_key,
    lines,
    read_rounds,
    report,
    revived,
    run,
    serving,
    sites,
    status_page,
)
from tests.harness import UPSTANDER, Gate, in_background, until
from tests.tiny import FILLER, KIND, messages, save_encoder, write_rows
from upstander import Detector, UpstanderError
from upstander.provision import certificates, enrolment, folders
from upstander_client.privacy.policy import Policy
from upstander_client.site import Site
from upstander_common.plan import ResolvedPlan

BERT, DISTILBERT = "upstander-tests/bert", "upstander-tests/distilbert"
TELLING = {
    "age": ["loser"],
    "ethnicity": ["trash"],
    "gender": ["ugly"],
    "religion": ["moron"],
    "not_cyberbullying": KIND,
}
PROBES = [
    "you are a loser",
    "that was so ugly today",
    "thanks, my friend!",
    "Really GREAT game",
    "my class was trash and you are the moron",
    "I'm not an idiot, and you aren't stupid",
    "see https://example.org/a @sam &amp; welcome",
    "so lovely 😀",
    "the café was happy",
    "my game was today. " * 30 + "you are so stupid and ugly. " + "that was the class. " * 30,
    "",
]
# Each line is one message, and then other ways to type it that the release took for the same.
SPENT = [
    ["see you at practice", "SEE YOU AT PRACTICE", "  see you\n\tat  practice "],
    ["n0b0dy l1kes y0u", "nobody likes you"],
    ["y0u 4r3 a l053r", "you are a loser"],
    ["what an !diot, so $tupid", "what an idiot, so stupid"],
    ["go home d0rkf4ce", "go home dorkface"],
    ["1eave the 1unch tab1e", "leave the lunch table"],
    ["уоu аrе ѕо ѕlоw", "you are so slow"],
    ["we ΗΑΤΕ yοur hat", "we hate your hat"],
    ["ʏᴏᴜ ᴀʀᴇ ᴅᴜʟʟ", "you are dull"],
    ["𝐰𝐞𝐚𝐤 𝓹𝓵𝓪𝔂𝓮𝓻", "weak player", "ｗｅａｋ ｐｌａｙｅｒ"],
    ["ⓢⓘⓛⓛⓨ goose", "silly goose"],
    ["m\u200bo\u200cr\u200do\u2060n\u00ad in \ufeffclass \u202etoday", "moron in class today"],
    ["t\u0336r\u0336a\u0336s\u0336h\u0336 talk", "trash talk"],
    ["such a s t u p i d move", "such a stupid move", "such a s.t.u.p.i.d move"],
    ["g o   a w a y   now", "go away now", "g_o a*w*a*y now"],
    ["n o b o d y w a n t s y o u , l o s e r", "nobody wants you, loser"],
    ["that is ѕ\u200b t u р 1 d", "that is stupid"],
    ["sooooo uuuugly", "soooooooo ugly"],
    ["Henry VIII met WWIII at 0xFFFF, AAAAA", "henry viii met wwiii at 0xffff, aaa"],
    ["nice one 😂😂😂", "nice one 😂", "nice one &#128514;", "nice one face with tears of joy"],
    ["well played 👍🏽", "well played thumbs up medium skin tone"],
    ["our team 👨‍👩‍👧 ❤️ 🇫🇷 1️⃣"],
    ["you are a 🐷 and a 🤡"],
    ["the café is naïve", "the cafe\u0301 is nai\u0308ve", "THE CAFÉ IS NAÏVE"],
    ["große Straße", "GROSSE STRASSE"],
    ["İstanbul ışık ﬁne ½ x² ™"],
    ["you &amp; me &lt;3", "you & me <3", "you &amp;amp; me &#x3c;3"],
    ["AT&T &unreal; &copy caf&eacute;&nbsp;bar"],
    ["look https://example.org/a?b=1 now", "look www.example.com/other now", "look http now"],
    ["@Sam_99 you lost", "@someone you lost", "@user you lost"],
    ["write to sam@example.com, #pray4life"],
    ["3rd place at 4pm, 5k for $5, 1080p, mp3, b4 gr8 1337"],
    ["the U.S.A. e.g. options a b c d e, x + y = z"],
    ["Привет, как дела? Это сор и роса", "ПРИВЕТ, КАК ДЕЛА? ЭТО СОР И РОСА"],
    ["καλημέρα σας, 5μm"],
    ["می\u200cخواهم क्\u200dष"],
    ["你 好 吗 朋 友"],
    ['she said "no, never"\nand left', 'she said "no, never" and left'],
    ["“curly” ‘quotes’ — and… dashes"],
    ["=1+1 is a formula", " =1+1 is a formula"],
    ["blank\u2800gap\u3000here\x7fthen", "blank gap here then"],
    ["you were really slow today. " * 40],
]
CORRECTIONS = [
    ("See you at six 😀", "not_cyberbullying", "Ann"),
    ('Nobody likes you,\n"l0ser"', "age", "@BOB"),
    ("=thanks for the café", "not_cyberbullying", "Zoë"),
]


def sosnet_rows(size, seed):
    dice, rows = random.Random(seed), {}
    while len(rows) < size:
        label = dice.choice([*TELLING, "not_cyberbullying"])
        words = [*dice.sample(FILLER, dice.randint(3, 6)), dice.choice(TELLING[label])]
        rows[" ".join(dice.sample(words, len(words)))] = label
    return list(rows.items())


def expect(name, value):
    text = json.dumps(value, indent=1, ensure_ascii=False, default=sorted)
    (OUT / "expected" / f"{name}.json").write_text(text + "\n", "utf-8")


def sets(*settings):
    return [word for setting in settings for word in ("--set", setting)]


def use_lasting_certificates_and_known_keys():
    """The only change to the release. Its certificates would otherwise last two years."""
    numbers, sign = count(), certificates.Authority._sign
    for module in (certificates, enrolment, folders):
        module.new_key = lambda: known_key(next(numbers))
    certificates._CLOCK_SKEW = timedelta(days=20 * 365)
    certificates.Authority._sign = lambda self, holder, key, _, extensions: sign(
        self, holder, key, timedelta(days=200 * 365), extensions
    )


def write_encoders():
    """As the hub's cache holds them, so that a plan names them the same way on any machine."""
    for member, revision in ((BERT, "1" * 40), (DISTILBERT, "2" * 40)):
        cached, kind = OUT / "hub" / f"models--{member.replace('/', '--')}", member.split("/")[1]
        sizes = {"hidden_size": 16, "num_hidden_layers": 2, "initializer_range": 0.2}
        save_encoder(cached / "snapshots" / revision, kind, **sizes)
        (cached / "refs").mkdir()
        (cached / "refs" / "main").write_text(revision)


def init(out, shards, *settings, options=(), header=("text", "label")):
    base = (f"model.members={BERT}", "model.labels=none,rude", "model.adapted_layers=1")
    base += ("federation.participation=1", "federation.start_timeout=3600")
    port, status_port = free_ports(2)
    options = ["--sites", len(shards) - ("--public-site" in options), "--port", port, *options]
    run("init", "--out", out, *options, *sets(*base, *settings))
    edit_toml(out / "server" / "server.toml", status_port=status_port)
    for site, rows in zip(sites(out), shards, strict=True):
        write_rows(site.with_suffix(".csv"), rows, header)
    return out


def keep(folder, name):
    unwanted = ("key*.pem", "*.lock", "*.log", "report.html", "cache")
    shutil.copytree(folder, OUT / name, ignore=shutil.ignore_patterns(*unwanted))
    return OUT / name


def verdicts(model):
    return list(map(asdict, Detector.load(model).predict(PROBES)))


def write_simulation(work):
    rows = sosnet_rows(1500, 0)
    grouped = [(*row, "ab"[n % 2]) for n, row in enumerate(rows[:300])]
    write_rows(OUT / "test.csv", grouped, ("text", "label", "group"))
    write_rows(work / "val.csv", rows[300:500])
    write_rows(work / "train.csv", rows[500:])
    run(
        *("simulate", "--data", work / "train.csv", "--out", work / "run", "--baselines"),
        *("--val", work / "val.csv", "--test", OUT / "test.csv"),
        *sets(f"model.members={BERT},{DISTILBERT}", "model.adapted_layers=1"),
        *sets("federation.clients=2", "federation.participation=1", "federation.rounds=20"),
        *sets("federation.dropout=0", "privacy.epsilon=8", "evaluation.holdout=0.1"),
        *sets("training.adapters.sample_rate=0.5", "training.adapters.max_drift=10"),
    )
    keep(work / "run" / "model", "models/judge")
    (OUT / "simulation" / "server").mkdir(parents=True)
    for name in ("summary.json", "server/rounds.jsonl", "server/plan.toml", "server/server.toml"):
        shutil.copy(work / "run" / name, OUT / "simulation" / name)
    shutil.copy(work / "run/server/checkpoint.safetensors", OUT / "simulation" / "server")
    calibrated = keep(work / "run" / "model", "models/calibrated")
    run("calibrate", "--model", calibrated, "--data", OUT / "test.csv", "--false-alarms", 0.1)


def write_recipes(work):
    both, quick = f"model.members={BERT},{DISTILBERT}", "training.adapters.learning_rate=0.01"
    members = Path(tempfile.gettempdir()) / "upstander-members"
    for snapshot in (OUT / "hub").glob("*/snapshots/*"):
        kind = snapshot.parents[1].name.rpartition("--")[2]
        shutil.copytree(snapshot, members / kind, dirs_exist_ok=True)
    recipes = {
        "gbls": ("tinybert-gbls", quick),
        "gbls-private": ("tinybert-gbls", "privacy.epsilon=50", "model.tuning=adapters", quick),
        "cls-full": ("sentiment-bert", "privacy.unit=message", "training.adapters.epochs=1", quick),
        "cls-stacking": (
            *("edge", both, "model.head=cls", "model.fusion=stacking", "privacy.mode=off", quick),
            "model.preprocess=language,abbreviations,letters,stop_words,lemmas",
        ),
        "weighted": ("edge", both, "model.fusion=weighted", "privacy.mode=off"),
        "vote": ("edge", both, "model.fusion=vote", "privacy.mode=off", "model.tuning=none"),
        "folders": ("edge", f"model.members={members}/bert,{members}/distilbert"),
    }
    for name, (preset, *settings) in recipes.items():
        options, rows = ("--preset", preset, "--public-site"), messages(400)
        shards, settings = (rows[:150], rows[150:]), (*settings, "federation.rounds=6")
        federate(init(work / name, shards, *settings, options=options))
        keep(work / name / "server" / "model", f"models/{name}")


def write_exports():
    (OUT / "exports").mkdir()
    for name, model, *options in (
        ("judge", "calibrated", "--with-calibration"),
        ("int8", "cls-stacking", "--int8"),
        ("gbls", "gbls"),
    ):
        run("export", "--model", OUT / "models" / model, "--out", OUT / "exports" / name, *options)


def stop_in_round(federation, number, ask):
    """Every site has booked its update for the round, and the server is killed before it hears."""

    def client(site, gate):
        with Site(site, site.with_suffix(".csv")) as opened, suppress(UpstanderError):
            take_part(SiteApp(Responder(opened), [gate]), 1)

    gates = {site: Gate(number, ask=ask) for site in sites(federation)}
    with subprocess.Popen([*UPSTANDER, "server", federation / "server"]) as server:
        until(lambda: answers(status_page(federation), "/healthz"))
        clients = [in_background(client, *pair) for pair in gates.items()]
        with ExitStack() as held:
            for gate in gates.values():
                held.enter_context(gate)
            server.kill()
            server.wait()
    for finished in clients:
        finished.result(120)


def statements(federation):
    return {site.name: report("privacy", site) for site in sites(federation)}


def write_stopped(work):
    judged, plain = sosnet_rows(400, 1), messages(450)
    runs = {
        "local": (
            *([judged[:200], judged[200:]], 4, Ask.TRAIN, f"model.labels={','.join(TELLING)}"),
            *("federation.rounds=8", "evaluation.holdout=0.3", "evaluation.releases=4"),
            "privacy.epsilon=2",
        ),
        "distributed": (
            *([plain[n::3] for n in range(3)], 9, Ask.MASK, "privacy.mode=distributed"),
            *("federation.rounds=12", "evaluation.holdout=0.2", "training.adapters.sample_rate=1"),
        ),
        "adam": (
            *([plain[:100], plain[100:200]], 3, Ask.TRAIN, "model.head=cls", "federation.bits=8"),
            *("federation.strategy=fedsgd", "federation.top_k=0.5", "federation.rounds=5"),
            *("evaluation.holdout=0", "training.adapters.share_of_rounds=1"),
            "training.adapters.sample_rate=1",
        ),
    }
    found = {}
    for name, (shards, number, ask, *settings) in runs.items():
        stop_in_round(init(work / name, shards, *settings), number, ask)
        stored = keep(work / name, f"stopped/{name}")
        copy = revived(stored, work / f"{name}-resumed")
        found[name] = {"stopped": statements(copy)}
        metrics = federate(copy)
        found[name]["finished"] = {s: x | {"sent": []} for s, x in statements(copy).items()}
        assert all(line["applied"] for line in read_rounds(copy / "server"))
    expect("stopped", found)
    return {"the server's metrics": surface.metric_names(metrics)}


def write_spent(work):
    for first, *others in SPENT:
        same = {identity(normalise(text).text) for text in (first, *others)}
        assert len(same) == 1, same
    harmless, labels = "not_cyberbullying", "model.labels=age,not_cyberbullying"
    authors = ["Ann", "@bob", "Zoë", "Große", "user 17", "Даша", *(f"pupil{n}" for n in range(20))]
    plain = [(text, "age" if label == "rude" else harmless) for text, label in messages(200)]
    by_unit = {
        "message": (
            [(texts[0], harmless) for texts in SPENT] + plain[:60],
            [(text, "age") for texts in SPENT for text in texts[1:]]
            + [(text, "age") for text, _, _ in CORRECTIONS],
            plain[100:],
        ),
        "author": (
            [(*row, authors[n % len(authors)]) for n, row in enumerate(plain[:60])],
            [(*row, f" @{a.removeprefix('@').upper()}") for row, a in zip(plain[60:], authors)],  # noqa: B905
            [(*row, f"newcomer{n}") for n, row in enumerate(plain[100:])],
        ),
    }
    found = {}
    for unit, (rows, retyped, fresh) in by_unit.items():
        header = ("text", "label", "author")[: len(rows[0])]
        settings = (labels, f"privacy.unit={unit}", "federation.rounds=3", "model.tuning=none")
        settings += ("privacy.epsilon=8", "evaluation.holdout=0")
        federation = init(work / unit, [rows], *settings, header=header)
        site, server = federation / "site-01", federation / "server"
        edit_toml(site / "policy.toml", epsilon=14.5)  # Room for two runs, and not for three.
        with serving(OUT / "exports/judge", site) as http:
            for text, label, author in CORRECTIONS:
                named = {"author": author} if unit == "author" else {}
                body = {"text": text, "label": label} | named
                http.post("/v1/feedback", json=body).raise_for_status()
        federate(federation)
        federate(federation, "--new-run")
        write_rows(federation / "retyped.csv", retyped, header)
        write_rows(federation / "fresh.csv", fresh, header)
        stored = keep(federation, f"spent/{unit}")
        begin_new_run(server, ResolvedPlan.read(server / "plan.toml"), None)
        for copy in (stored / "next-plan.toml", site / "plan.toml"):
            shutil.copy(server / "plan.toml", copy)
        files = ("site-01.csv", "retyped.csv", "fresh.csv")
        assert [budget(site, federation / name) for name in files] == ["failed", "failed", "ok"]
        found[unit] = {
            "privacy": report("privacy", site),
            "corrections": lines("feedback", "export", site),
            "models": report("models", site),
            "verdicts": [verdicts(folder)[0] for folder in sorted(site.glob("models/0*"))],
        }
    expect("spent", found)
    return {"doctor": surface.keys(doctor(site, federation / "fresh.csv"))}


def write_kit(work):
    federation = work / "enrolling"
    settings = sets(f"model.members={BERT}", "model.labels=none,rude", "model.adapted_layers=1")
    settings += sets("federation.rounds=2", "model.tuning=none", "federation.participation=1")
    run("init", "--out", federation, "--sites", 1, "--enrol", *settings)
    for name, kit in (("closed", work / "closed.toml"), ("school", federation / "kit.toml")):
        run("enrol", "request", work / name)
        run("enrol", "sign", federation, work / name / "request.pem", "--out", kit)
    run("enrol", "revoke", federation, "closed")
    shutil.copytree(work / "school", federation / "school")
    write_rows(federation / "school.csv", messages(50))
    keep(federation, "enrolling")
    rules = {"epsilon": 2.5, "delta": 1e-6, "run_epsilon": 0.5, "modes": ("distributed", "off")}
    rules |= {"unit": "author", "min_sites": 4, "colluders": 1, "peers": ("ab" * 32,)}
    Policy(encoders=(BERT,), public=True, **rules).write(OUT / "every-key-policy.toml")


def every_setting(settings):
    """With those that a stored plan leaves out."""
    if not hasattr(settings, "model_dump"):
        return settings
    return {key: every_setting(value) for key, value in settings}


def describe_plans():
    found = {}
    for path in sorted([*OUT.glob("models/*/plan.toml"), *OUT.glob("stopped/*/server/plan.toml")]):
        plan = ResolvedPlan.read(path)
        meaning = {key: every_setting(value) for key, value in plan if key != "resolved"}
        found[path.relative_to(OUT).as_posix()] = {
            "digest": plan.digest,
            "settings": json.loads(json.dumps(meaning)),
        }
        if path.parent.name == "server" or plan.privacy.mode == "off":
            found[path.relative_to(OUT).as_posix()]["privacy"] = report("privacy", "--plan", path)
    expect("plans", found)


def main(work):
    (OUT / "expected").mkdir(parents=True)
    use_lasting_certificates_and_known_keys()
    write_encoders()
    write_kit(work)
    write_simulation(work)
    write_recipes(work)
    write_exports()
    words = write_stopped(work) | write_spent(work) | surface.simulated(OUT / "simulation")
    models = sorted([*OUT.glob("models/*/"), *OUT.glob("exports/*/")])
    by_model = {model.relative_to(OUT).as_posix(): verdicts(model) for model in models}
    expect("verdicts", {"texts": PROBES, "models": by_model})
    describe_plans()
    words |= {"commands": surface.commands(), "variables": surface.variables()}
    words["presets"] = {path.stem for path in surface.ROOT.glob("upstander/presets/*.toml")}
    words["outputs"] = surface.outputs(OUT, work / "outputs")
    expect("surface", words | {"routes": surface.routes(OUT, work / "feedback")})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
