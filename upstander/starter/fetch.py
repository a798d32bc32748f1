"""Download public data and split it: SOSNet, and the corpora of the starters."""

import csv
import hashlib
import http.client
import io
import re
import tempfile
import urllib.request
import zipfile
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from xml.etree.ElementTree import ParseError

from upstander.starter import sources
from upstander.starter.corpora import QUESTIONS
from upstander_common.disk import write_atomically
from upstander_common.errors import UpstanderError
from upstander_common.formats.files import check_unused
from upstander_common.task import SOSNET
from upstander_common.unit import open_position
from upstander_detector.files.clean import Example, clean
from upstander_detector.files.header import Columns
from upstander_detector.files.split import write_csv
from upstander_detector.files.table import Table

MAX_BYTES = 100_000_000

_NOT_COMPARED = re.compile(r"https?://\S+|@\w+|[\W_]")
_MALFORMED = (
    *(LookupError, ValueError, TypeError, AttributeError, OSError),
    *(csv.Error, zipfile.BadZipFile, ParseError),
)
_PARTS = {"test": (0.0, 0.10), "val": (0.10, 0.15), "train": (0.15, 1.0)}


@dataclass(frozen=True)
class Source:
    url: str
    sha256: str
    """Of the CSV inside the archive."""


SOSNET_SOURCE = Source(
    "https://raw.githubusercontent.com/polaternez/SampleDatasets/"
    "aee84b140eee3be3bb247c2774a4374367b28081/cyberbullying_tweets.zip",
    "2e88deb41537cab09e9490f659c6c5d9e0ce9ebe9396f1329b7c5685cb3796b3",
)
SOSNET_CREDIT = (
    'SOSNet was collected and labelled by Wang, Fu and Lu (2020), "SOSNet". It holds real abuse, '
    "and no licence for it is known."
)


def fetch_sosnet(source: Source, out: Path) -> dict[str, int]:
    """Rows by file. Tweets are compared by their letters and digits, without URLs and mentions,
    so that near copies cannot land on both sides of the split.
    """
    check_unused(out)
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "sosnet.csv")
        path.write_bytes(_download(source))
        rows = {row.number: row for row in Table(path, Columns(encoding="utf-8"))}
    forms = (replace(row, text=_NOT_COMPARED.sub("", row.text.lower())) for row in rows.values())
    agreed = (e for e in clean(forms).examples if e.labels == {e.label} and e.label in SOSNET)
    kept = [Example(rows[e.row.number], e.text) for e in agreed]
    out.mkdir(parents=True, exist_ok=True)
    counts = {}
    for name, (low, high) in _PARTS.items():
        part = [example for example in kept if low <= open_position(f"split {example.text}") < high]
        write_csv(out / f"{name}.csv", part)
        counts[f"{name}.csv"] = len(part)
    return counts


def fetch_corpus(source: sources.Source, path: Path, mirror: str | None) -> int:
    """One row for each distinct text, with the share of yes. A mirror has each file under its
    original's host and path. Near copies share a split, in every corpus.
    """
    urls = [url.replace("https:/", mirror.rstrip("/"), 1) if mirror else url for url in source.urls]
    files = [_get(url) for url in urls]
    given: dict[str, list[sources.Answers]] = defaultdict(list)
    try:
        for text, answers in source.read(files):
            if text and text.strip():
                given[text.strip()].append(answers)
    except _MALFORMED as error:
        raise UpstanderError(f"{urls[0]} is not the expected corpus ({error!r:.100}).") from None
    if not given:
        raise UpstanderError(f"{urls[0]} has no rows.")
    table = io.StringIO()
    writer = csv.DictWriter(table, ("text", *QUESTIONS, "split"))
    writer.writeheader()
    for text, every in given.items():
        asked = {name for answers in every for name in answers}
        shares = {q: round(fmean(a[q] for a in every if q in a), 2) for q in asked}
        place = open_position(f"split {_NOT_COMPARED.sub('', text.lower())}")
        split = "test" if place < 0.05 else "val" if place < 0.1 else "train"
        writer.writerow({"text": text, **shares, "split": split})
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, table.getvalue().encode(errors="replace"))
    return len(given)


def _get(url: str) -> bytes:
    try:
        with urllib.request.urlopen(url, timeout=60) as response:
            data: bytes = response.read(MAX_BYTES + 1)
            if len(data) > MAX_BYTES:
                raise ValueError(f"it is larger than {MAX_BYTES:,} bytes")
            if getattr(response, "length", None):
                raise ValueError("it broke off")
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise UpstanderError(
            f"could not download {url} ({error}). Check the network, or give --url."
        ) from None
    return data


def _download(source: Source) -> bytes:
    archive = _get(source.url)
    try:
        with zipfile.ZipFile(io.BytesIO(archive)) as files:
            name = min((name for name in files.namelist() if name.endswith(".csv")), key=len)
            data = files.open(name).read(MAX_BYTES)
    except (zipfile.BadZipFile, ValueError):
        raise UpstanderError(f"{source.url} is not a zip archive that holds a CSV file.") from None
    if (found := hashlib.sha256(data).hexdigest()) != source.sha256:
        raise UpstanderError(
            f"{source.url} has changed: its SHA-256 is {found}, not {source.sha256}. "
            "Nothing was written."
        )
    return data
