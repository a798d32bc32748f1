"""From made-up originals on a local mirror, through a tiny teacher and encoder, to a verdict."""

import csv
import gzip
import io
import json
import random
import shutil
import threading
import zipfile
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import torch
import transformers
from sklearn.metrics import roc_auc_score

from tests.tiny import messages
from upstander import Detector, UpstanderError
from upstander.starter import corpora, mixture, recipes, teacher, train, written
from upstander.starter.fetch import fetch_corpus
from upstander.starter.sources import SOURCES
from upstander_detector.export.write import export
from upstander_detector.model import change, starters

ROWS = [(text, int(label == "rude")) for text, label in messages(160)]
RUDE, KIND = (next(text for text, rude in ROWS if rude == wanted) for wanted in (1, 0))
QUIET = [text for text, rude in ROWS if not rude]
CRY = "i want to end my life"


def table(header, row, delimiter=","):
    text = io.StringIO()
    rows = [row(i, *pair) for i, pair in enumerate(ROWS)]
    writer = csv.writer(text, delimiter=delimiter, lineterminator="\n")
    writer.writerows([header.split(), *rows] if header else rows)
    return text.getvalue().encode()


def cad():
    kinds = ("Neutral", "PersonDirectedAbuse,CounterSpeech")
    part = table("id text labels", lambda i, t, y: (i, t, kinds[y]), "\t")
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name in ("train", "dev", "test"):
            archive.writestr(f"data/cad_v1_1_{name}.tsv", part)
    return packed.getvalue()


def sms():
    texts = "".join(f"<message><text>{text}</text></message>" for text in QUIET)
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("smsCorpus_en.xml", f"<smsCorpus>{texts}</smsCorpus>")
    return packed.getvalue()


ORIGINALS = {
    "everyday_sms": [sms()],
    "everyday_tweets": ["\n".join(QUIET).encode()],
    "everyday_chat": [json.dumps({"t_1": {"content": [{"message": t} for t in QUIET]}}).encode()]
    * 2,
    "suicidal_posts": [table("tweet intention", lambda i, t, y: (CRY if y else t, y))],
    "dynahate": [table("text label", lambda i, t, y: (t, y))] * 3,
    "measuring_hate": [table("text label", lambda i, t, y: (t, y))] * 3,
    "hatemoji": [table("text label_gold", lambda i, t, y: (t, y))] * 3,
    "cad": [cad()],
    "civil_toxic": [
        table("comment_id comment_text", lambda i, t, y: (i, t if y else "")),
        table("annotation comment_id", lambda i, t, y: (i, i))
        + table("", lambda i, t, y: (f"b{i}", i)),
        table("annotation type", lambda i, t, y: (i, "Insult")),
    ],
    "wikipedia_context": [table("text label", lambda i, t, y: (t, y))] * 2,
    "jigsaw_sample": [
        table(
            "comment_text toxic obscene threat insult identity_hate",
            lambda i, t, y: (t, y, 0, 0, y, 0),
        )
    ]
    * 3,
    "convabuse": [
        table(
            "user is_abuse.-1 is_abuse.-2 is_abuse.-3 type.sex_harassment",
            lambda i, t, y: (t, 0, y, 0, 0),
        )
    ],
    "edos": [
        table(
            "text label_sexist label_category",
            lambda i, t, y: (t, ("not sexist", "sexist")[y], "2."),
        )
    ],
    "paradetox": [table("toxic neutral1", lambda i, t, y: (t, "") if y else ("", t), "\t")],
    "goemotions": [table("", lambda i, t, y: (t, "1,2" if y else "20", i), "\t")] * 3,
    "openai_moderation": [
        gzip.compress("\n".join(json.dumps({"prompt": t, "HR": y}) for t, y in ROWS).encode())
    ],
    "de_germeval": [table("", lambda i, t, y: (t, ("OTHER", "OFFENSE")[y], "x"), "\t")] * 2,
}


@pytest.fixture(scope="module")
def mirror(tmp_path_factory):
    root = tmp_path_factory.mktemp("mirror")
    for name, source in SOURCES.items():
        for url, data in zip(source.urls, ORIGINALS[name], strict=True):
            path = root / url.removeprefix("https://")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
    handler = partial(SimpleHTTPRequestHandler, directory=root)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(scope="module")
def data(mirror, tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpora")
    for name, source in SOURCES.items():
        fetch_corpus(source, folder / f"{name}.csv", mirror)
    return folder


def answers(folder, corpus):
    rows = (
        row for split in ("train", "val", "test") for row in corpora.read(folder, corpus, split)
    )
    found = {row.text: row.answers for row in rows}
    return found.get(RUDE), found.get(KIND)


def test_a_question_that_a_corpus_did_not_ask_stays_open(data):
    assert answers(data, "dynahate") == (
        {"harmful": 1, "identity_attack": 1},
        {"identity_attack": 0},
    )
    assert answers(data, "edos") == ({"harmful": 1, "identity_attack": 1, "threat": 0}, {})
    assert answers(data, "openai_moderation") == ({"insult": 1}, {"insult": 0})
    assert {name: answers(data, name) for name in corpora.EVERYDAY} == dict.fromkeys(
        corpora.EVERYDAY, (None, {})
    )
    assert answers(data, "suicidal_posts") == (None, {"self_harm": 0})
    assert answers(data, "cad")[0] == {"harmful": 1, "insult": 1, "identity_attack": 0}
    assert answers(data, "civil_toxic")[0]["insult"] == 0.5


def test_a_message_is_in_the_same_split_in_every_corpus(data):
    one, other = ({r.text for r in corpora.read(data, name, "val")} for name in ("cad", "edos"))
    assert one == other != set()


def test_fetching_goes_on_where_it_stopped_and_credits_each_corpus(cli, mirror, data, tmp_path):
    shutil.copy(data / "cad.csv", tmp_path)
    status, output, _ = cli("data", "fetch", "starter", "--out", tmp_path, "--url", mirror)
    assert (status, output.count("already there"), "Wiegand" in output) == (0, 1, True)
    assert (tmp_path / "edos.csv").read_bytes() == (data / "edos.csv").read_bytes()


def test_a_file_that_is_not_the_corpus_is_refused(mirror, tmp_path):
    wrong = replace(SOURCES["edos"], urls=SOURCES["dynahate"].urls)
    with pytest.raises(UpstanderError, match="not the expected corpus"):
        fetch_corpus(wrong, tmp_path / "edos.csv", mirror)
    assert not list(tmp_path.iterdir())


def test_a_missing_corpus_names_the_command_that_fetches_it(cli, tmp_path):
    status, _, log = cli("build-starter", "--data", tmp_path, "--out", tmp_path / "out")
    assert (status, "data fetch starter" in log) == (1, True)


def test_a_stopped_build_of_every_stage_goes_on_and_gives_starters_that_export(
    cli, data, members, tmp_path, monkeypatch
):
    shutil.copytree(members[0], tmp_path / "teacher")
    scorer = transformers.AutoModelForSequenceClassification.from_pretrained(
        members[0], num_labels=6
    )
    torch.nn.init.constant_(scorer.classifier.bias, -4)
    scorer.save_pretrained(tmp_path / "teacher")
    monkeypatch.setattr(teacher, "NAME", str(tmp_path / "teacher"))
    monkeypatch.setattr(teacher, "REVISION", None)
    # A recipe's own seed takes in its encoder's folder, which is new in each run.
    monkeypatch.setattr(recipes.Recipe, "chance", lambda own, why: random.Random(own.name + why))
    monkeypatch.setattr(mixture, "PARTS", 4)
    monkeypatch.setattr(train, "_BATCH_TOKENS", 256)
    few = list(written.sentences())[::100]
    monkeypatch.setattr(written, "sentences", lambda *_: few)
    monkeypatch.setattr(written, "about_groups", lambda: few)
    draft = replace(recipes.DRAFT.on(members[0]), learning_rate=0.003, passes=1)
    draft = replace(draft, rows={"cad": 120_000, "goemotions": 5000}, joined=5000, mined=1000)
    draft = replace(draft, posts={"suicidal_posts": 1000}, group_sentences=0)
    large = replace(draft, name="starter-large", miners=(draft,))
    small = replace(large, name="starter", start=draft, teachers=(draft, large), taught=5000)
    monkeypatch.setattr(recipes, "MEMBERS", (small, large))
    both = tmp_path / "mine"
    command = ("build-starter", "starter-ensemble", "--data", data, "--out", both, "--passes", 0.02)
    save = train.Student._save

    def stop(student, checkpoint):
        save(student, checkpoint)
        if student.done == 2:
            raise UpstanderError("stopped")

    with monkeypatch.context() as patch:
        patch.setattr(train.Student, "_save", stop)
        assert (cli(*command)[0], both.exists()) == (1, False)
    status, _, log = cli(*command)
    assert (status, log.count("Part 2 of"), log.count("Part 3 of")) == (0, 2, 3), log
    assert "detoxify" not in log
    out = both / "starter"
    assert "Vidgen et al. 2021" in (out / "README.md").read_text()
    assert starters.find(out).geometry
    rude, kind = Detector.load(both).predict([RUDE, KIND])
    assert (rude.harm > kind.harm, kind.flagged) == (True, False)

    texts = [text for text, _ in messages(40, seed=5)] + [" ".join([KIND] * 20 + [RUDE])]
    verdicts = Detector.load(out).predict(texts)
    rude = [label == "rude" for _, label in messages(40, seed=5)]
    assert roc_auc_score(rude, [verdict.harm for verdict in verdicts[:40]]) >= 0.95
    # The threshold is set for few false alarms, and not for accuracy.
    assert np.mean([truth for truth, v in zip(rude, verdicts, strict=False) if v.flagged]) >= 0.85

    export(out, tmp_path / "onnx", int8=False, with_calibration=False)
    for found, wanted in zip(
        Detector.load(tmp_path / "onnx").predict(texts), verdicts, strict=True
    ):
        assert found.attributes == pytest.approx(wanted.attributes, abs=1e-4)
        assert found.harm == pytest.approx(wanted.harm, abs=1e-4)

    weights = bytearray((out / starters.WEIGHTS).read_bytes())
    weights[-1] ^= 1
    (out / starters.WEIGHTS).write_bytes(weights)
    with pytest.raises(UpstanderError, match="damaged"):
        Detector.load(out)


def test_a_change_comes_back_within_half_a_step(tmp_path):
    torch.manual_seed(0)
    layer, changes = torch.nn.Linear(6, 4), {"weight": torch.randn(4, 6), "bias": torch.randn(4)}
    before = {name: tensor.clone() for name, tensor in layer.state_dict().items()}
    change.write(tmp_path / "w", changes, torch.nn.Linear(4, 9))
    change.apply(tmp_path / "w", layer)
    error = (layer.weight - before["weight"] - changes["weight"]).abs().amax(1)
    assert (error <= changes["weight"].abs().amax(1) / 14 + 1e-6).all()
    assert torch.allclose(layer.bias, before["bias"] + changes["bias"])
    with pytest.raises(UpstanderError, match="another encoder"):
        change.apply(tmp_path / "w", torch.nn.Linear(8, 4))


def test_every_written_sentence_fills_in_and_answers_only_known_questions():
    for sentence in [*written.sentences(), *written.sentences(written.TRANSLATIONS)]:
        assert not set("{}") & set(sentence.filled(random.Random(0)))
        assert sentence.kind
        assert {"harmful"} <= sentence.answers.keys() <= set(starters.OUTPUTS)


@pytest.mark.parametrize("content", ['{"name": "Ms Ray"}\n', "café", '["a", [1]]\n'])
def test_a_file_that_the_teacher_did_not_write_is_left_alone(tmp_path, content):
    (path := tmp_path / "teacher.jsonl").write_text(content, "utf-8")
    with pytest.raises(UpstanderError, match="not the teacher's"):
        teacher.logits(["hello"], path, torch.device("cpu"))
    assert path.read_text("utf-8") == content
