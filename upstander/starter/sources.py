"""The public corpora: whose they are, where each original is pinned, and how it is read."""

import csv
import gzip
import io
import json
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from xml.etree import ElementTree

Answers = dict[str, float]
Rows = Iterator[tuple[str, Answers]]

_ANGRY_EMOTIONS = {"2", "3", "11"}  # Anger, annoyance and disgust.
_JIGSAW = {"harmful": "toxic", "insult": "insult", "threat": "threat"}
_JIGSAW |= {"identity_attack": "identity_hate", "profanity": "obscene"}
_SPANS = {"insult": "Insult", "threat": "Threat", "profanity": "Profane/Obscene"}
_SPANS |= {"identity_attack": "Identity based Attack"}
_OPENAI = {"insult": "HR", "threat": "V", "identity_attack": "H", "sexual": "S", "self_harm": "SH"}


@dataclass(frozen=True)
class Source:
    """`read` takes the files in order. It gives a text once for each answer that it was given."""

    what: str
    credit: str
    licence: str
    urls: tuple[str, ...]
    read: Callable[[Sequence[bytes]], Rows]


def _github(repository: str, commit: str, *paths: str) -> tuple[str, ...]:
    return tuple(f"https://raw.githubusercontent.com/{repository}/{commit}/{p}" for p in paths)


def _records(files: Sequence[bytes], delimiter: str = ",") -> Iterator[dict[str, str]]:
    for file in files:
        yield from csv.DictReader(io.StringIO(file.decode(), newline=""), delimiter=delimiter)


def _lines(files: Sequence[bytes]) -> Iterator[list[str]]:
    return (line.split("\t") for file in files for line in file.decode().split("\n") if line)


def _hate(column: str) -> Callable[[Sequence[bytes]], Rows]:
    """A message that is not hate may still be abuse, so that question stays open."""

    def read(files: Sequence[bytes]) -> Rows:
        for record in _records(files):
            hate = float(record[column])
            yield record["text"], {"identity_attack": hate} | ({"harmful": 1} if hate else {})

    return read


def _cad(files: Sequence[bytes]) -> Rows:
    with zipfile.ZipFile(io.BytesIO(files[0])) as archive:
        parts = [archive.read(f"data/cad_v1_1_{part}.tsv") for part in ("train", "dev", "test")]
    kinds = {"harmful": "Abuse", "insult": "PersonDirected", "identity_attack": "IdentityDirected"}
    for record in _records(parts, "\t"):
        yield record["text"], {name: kind in record["labels"] for name, kind in kinds.items()}


def _civil(files: Sequence[bytes]) -> Rows:
    texts = {record["comment_id"]: record["comment_text"] for record in _records(files[:1])}
    marked = defaultdict(set)
    for span in _records(files[2:]):
        marked[span["annotation"]].add(span["type"])
    for record in _records(files[1:2]):
        kinds = {name: kind in marked[record["annotation"]] for name, kind in _SPANS.items()}
        yield texts[record["comment_id"]], {"harmful": 1, **kinds}


def _wikipedia(files: Sequence[bytes]) -> Rows:
    return ((record["text"], {"harmful": float(record["label"])}) for record in _records(files))


def _jigsaw(files: Sequence[bytes]) -> Rows:
    for record in _records(files):
        answers = {name: float(record[column]) for name, column in _JIGSAW.items()}
        if answers["harmful"] >= 0:  # Jigsaw marks with -1 what it did not score.
            yield record["comment_text"], answers


def _convabuse(files: Sequence[bytes]) -> Rows:
    for record in _records(files):
        abusive = any(record[f"is_abuse.-{degree}"] == "1" for degree in "123")
        yield record["user"], {"harmful": abusive, "sexual": record["type.sex_harassment"] == "1"}


def _edos(files: Sequence[bytes]) -> Rows:
    for record in _records(files):
        threat = record["label_category"].startswith("1.")
        answers: Answers = {"harmful": 1, "identity_attack": 1, "threat": threat}
        yield record["text"], answers if record["label_sexist"] == "sexist" else {}


def _paradetox(files: Sequence[bytes]) -> Rows:
    for record in _records(files, "\t"):
        yield record["toxic"], {"harmful": 1}
        yield record["neutral1"], {"harmful": 0}


def _goemotions(files: Sequence[bytes]) -> Rows:
    lines = _lines(files)
    return ((text, {}) for text, felt, _ in lines if _ANGRY_EMOTIONS.isdisjoint(felt.split(",")))


def _openai(files: Sequence[bytes]) -> Rows:
    for record in map(json.loads, gzip.decompress(files[0]).splitlines()):
        yield record["prompt"], {name: record[k] for name, k in _OPENAI.items() if k in record}


def _sms(files: Sequence[bytes]) -> Rows:
    with zipfile.ZipFile(io.BytesIO(files[0])) as archive:
        document = archive.read(min((n for n in archive.namelist() if n.endswith(".xml")), key=len))
    return ((text.text or "", {}) for text in ElementTree.fromstring(document).iter("text"))


def _tweets(files: Sequence[bytes]) -> Rows:
    return ((" ".join(fields), {}) for fields in _lines(files))


def _chat(files: Sequence[bytes]) -> Rows:
    talks = (talk for file in files for talk in json.loads(file).values())
    return ((turn["message"], {}) for talk in talks for turn in talk["content"])


def _suicidal(files: Sequence[bytes]) -> Rows:
    return ((r["tweet"], {"self_harm": float(r["intention"])}) for r in _records(files))


def _germeval(files: Sequence[bytes]) -> Rows:
    for text, label, _ in _lines(files):
        yield text.replace("|LBR|", "\n"), {"harmful": label == "OFFENSE"}


def _rottger(corpus: str, rows: int) -> tuple[str, ...]:
    names = (f"train_{rows}", "dev_500", "test_2000")
    paths = (f"0_data/main/1_clean/{corpus}/{name}.csv" for name in names)
    return _github("paul-rottger/efficient-low-resource-hate-detection", "3228efa0ab", *paths)


SOURCES = {
    "dynahate": Source(
        "Hate written to fool models, with harmless twins",
        "Vidgen et al. 2021",
        "None stated in this copy",
        _rottger("dyn21_en", 38644),
        _hate("label"),
    ),
    "measuring_hate": Source(
        "Social media comments",
        "Kennedy et al. 2020",
        "CC BY 4.0",
        _rottger("ken20_en", 20692),
        _hate("label"),
    ),
    "cad": Source(
        "Reddit, with abuse of persons and of groups",
        "Vidgen et al. 2021",
        "None stated in our copy",
        ("https://zenodo.org/records/4881008/files/data.zip",),
        _cad,
    ),
    "civil_toxic": Source(
        "Toxic news comments",
        "Pavlopoulos et al. 2021",
        "CC0",
        _github(
            "ipavlopoulos/toxic_spans",
            "beaf170538",
            *(f"data/{name}.csv" for name in ("comments", "annotations", "spans")),
        ),
        _civil,
    ),
    "wikipedia_context": Source(
        "Talk pages",
        "Pavlopoulos et al. 2020",
        "Apache-2.0",
        _github(
            "ipavlopoulos/context_toxicity",
            "5df49c294e",
            "data/CAT_LARGE/gn.csv",
            "data/CAT_LARGE/gc.csv",
        ),
        _wikipedia,
    ),
    "jigsaw_sample": Source(
        "Talk pages, in third parties' samples",
        "Jigsaw 2018",
        "CC0",
        _github("freesoft/detox_bot2", "330e4e56a3", "data/train_sample.csv")
        + _github("amodh-saxena/toxic_message_analyzer", "9700ac242f", "toxic_comments.csv")
        + _github("HieuNT91/file_storage", "54fa062ad7", "toxic_comments.csv"),
        _jigsaw,
    ),
    "convabuse": Source(
        "Abuse of chatbots",
        "Cercas Curry et al. 2021",
        "CC BY 4.0",
        _github("amandacurry/convabuse", "c0a9469f48", "1_full/ConvAbuseEMNLPfull.csv"),
        _convabuse,
    ),
    "hatemoji": Source(
        "Hate written with emoji",
        "Kirk et al. 2022",
        "CC BY 4.0",
        _github(
            "HannahKirk/Hatemoji",
            "a626f63216",
            *(f"HatemojiBuild/{name}.csv" for name in ("train", "validation", "test")),
        ),
        _hate("label_gold"),
    ),
    "edos": Source(
        "Sexism",
        "Kirk et al. 2023",
        "CC0",
        _github("rewire-online/edos", "b1f1fbcca9", "data/edos_labelled_aggregated.csv"),
        _edos,
    ),
    "paradetox": Source(
        "Rude sentences, and polite rewrites",
        "Logacheva et al. 2022",
        "CC0",
        _github("s-nlp/paradetox", "d97b17d081", "paradetox/paradetox.tsv"),
        _paradetox,
    ),
    "goemotions": Source(
        "Everyday Reddit comments, less the angry ones",
        "Demszky et al. 2020",
        "CC BY 4.0",
        _github(
            "google-research/google-research",
            "2adf640a14",
            *(f"goemotions/data/{name}.tsv" for name in ("train", "dev", "test")),
        ),
        _goemotions,
    ),
    "openai_moderation": Source(
        "An evaluation set, with sexual content and self-harm",
        "Markov et al. 2023",
        "MIT",
        _github("openai/moderation-api-release", "d3938df6ce", "data/samples-1680.jsonl.gz"),
        _openai,
    ),
    "everyday_sms": Source(
        "Text messages between students",
        "Chen and Kan 2013",
        "None stated; it asks for a citation",
        _github("kite1988/nus-sms-corpus", "bf0a365170", "smsCorpus_en_xml_2015.03.09_all.zip"),
        _sms,
    ),
    "everyday_tweets": Source(
        "Everyday tweets",
        "Barbieri et al. 2018 and 2020",
        "TweetEval adds no restriction",
        _github("cardiffnlp/tweeteval", "4fbd22cd78", "datasets/emoji/train_text.txt"),
        _tweets,
    ),
    "everyday_chat": Source(
        "Small talk",
        "Gopalakrishnan et al. 2019",
        "CDLA-Sharing-1.0",
        _github(
            "alexa/Topical-Chat",
            "7c939229cb",
            *(f"conversations/valid_{part}.json" for part in ("freq", "rare")),
        ),
        _chat,
    ),
    "suicidal_posts": Source(
        "Posts with and without suicidal intent",
        "laxmimerit on GitHub, who names no labellers",
        "None stated",
        _github(
            "laxmimerit/twitter-suicidal-intention-dataset",
            "d800024117",
            "twitter-suicidal_data.csv",
        ),
        _suicidal,
    ),
    "de_germeval": Source(
        "German tweets",
        "Wiegand et al. 2018",
        "CC BY 4.0",
        _github(
            "uds-lsv/GermEval-2018-Data",
            "9877472d39",
            "germeval2018.training.txt",
            "germeval2018.test.txt",
        ),
        _germeval,
    ),
}
