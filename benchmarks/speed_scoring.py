"""The speed benchmark's rows on verdicts and explanations. `size` scales how much each measures."""

import asyncio
import json
import random
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from lime.lime_text import LimeTextExplainer

from benchmarks import serving
from benchmarks.peers import detoxify
from benchmarks.timing import apart, int8_peak, ratios, spread
from upstander import Detector
from upstander.starter import teacher
from upstander_detector.files.table import Table
from upstander_detector.model.cores import CORES, shared_out
from upstander_detector.model.hub import locate
from upstander_detector.model.starters import folder_of
from upstander_detector.model.stored import read_stored
from upstander_detector.onnx.assembly import assemble
from upstander_detector.onnx.session import open_session
from upstander_detector.text.normalise import normalise

_REPEATS = 3
_PARTS = {
    "products": ("DynamicQuantizeMatMul", "Gemm"),
    "attention": ("FusedMatMul", "MatMul", "Softmax", "Transpose", "Split", "Reshape", "Flatten"),
    "gelu": ("Gelu",),
}


def scoring(data: Path, model: str, size: float) -> dict[str, Any]:
    """Ours is all of `Detector.predict`. The two sides take turns, on the same files."""
    count, detector = round(512 * size), Detector.load(model)
    texts, ours, theirs = _texts(data, (1 + _REPEATS) * count), [], []
    detector.predict(texts[:count])
    for start in range(count, len(texts), count):
        theirs += apart(detoxify.seconds, _peer(), CORES, [file := texts[start:][:count]])[0]
        ours.append(_seconds(partial(detector.predict, file)))
    return {
        "messages_a_second": spread(count / s for s in ours),
        "peer_messages_a_second": spread(count / s for s in theirs),
        "times_faster": ratios(theirs, ours),
    }


def profile(data: Path, model: str, size: float) -> dict[str, Any]:
    """Where the cores' time goes in bulk scoring, and the layers' arithmetic beside the peak."""
    texts, detector = _texts(data, round(2000 * size)), Detector.load(model)
    detector.predict(texts[:200])
    started = time.process_time()
    elapsed, busy = _seconds(partial(detector.predict, texts)), time.process_time() - started
    built = assemble(read_stored(folder_of(model)))
    (member,), reader = built.members, detector._model._reader
    feeds = [dict(member.feed(w)) for text in texts for w in reader.windows(normalise(text).text)]
    session = open_session(built.graph)
    started = time.process_time()
    shared_out(partial(session.run, None), feeds)
    in_graph = time.process_time() - started
    tokens = sum(len(feed[f"{member.name}.ids"]) for feed in feeds)
    speed, peak = 2 * member.checkpoint.size * tokens / elapsed / 1e9, int8_peak(CORES)
    shares = {
        name: share * in_graph for name, share in _operators(built.graph, feeds[:100]).items()
    }
    shares |= {"outside_the_graph": busy - in_graph, "idle": CORES * elapsed - busy}
    return {
        "tokens_a_message": tokens / len(texts),
        "gigaops": speed,
        "peak_gigaops": peak,
        "share_of_peak": speed / peak,
        "shares_of_time": {name: round(s / (CORES * elapsed), 3) for name, s in shares.items()},
    }


def latency(data: Path, model: str, size: float) -> dict[str, Any]:
    """One message at a time: ours through HTTP, and the peer called directly."""
    texts = _texts(data, round(500 * size))
    theirs, _ = apart(detoxify.seconds, _peer(), CORES, [[text] for text in texts])
    with serving.serving(model) as (_, port):
        asyncio.run(serving.latencies(port, texts[:10], 1))
        ours = asyncio.run(serving.latencies(port, texts, 1))
    found, peer = (np.percentile(seconds, [50, 99]) * 1000 for seconds in (ours, theirs))
    return {
        "median_and_99th_ms": found.round(1).tolist(),
        "peer_median_and_99th_ms": peer.round(1).tolist(),
        "times_faster": (peer / found).round(1).tolist(),
    }


def callers(data: Path, model: str, size: float) -> dict[str, Any]:
    """The callers run on the same cores as the service."""
    texts, detector, bulk, served = _texts(data, round(2000 * size)), Detector.load(model), [], []
    detector.predict(texts[:200])
    with serving.serving(model) as (service, port):
        for _ in range(_REPEATS):
            bulk.append(_seconds(partial(detector.predict, texts)))
            served.append(_seconds(lambda: asyncio.run(serving.latencies(port, texts, 32))))
        asyncio.run(serving.beside(port, "/v1/explain", texts, texts[:50]))
        resident = serving.resident_megabytes(service)
    return {
        "messages_a_second": spread(len(texts) / s for s in served),
        "share_of_bulk": ratios(bulk, served),
        "megabytes": resident,
    }


def odd_text(data: Path, model: str, size: float) -> dict[str, Any]:
    """How long the largest message of each kind takes, and how long others wait meanwhile."""
    texts, dice, length = _texts(data, 2000), random.Random(0), round(100_000 * size)
    alphabets = {
        "combining marks": [*map(chr, range(0x300, 0x370))],
        "joiners": ["👨\u200d"],
        "emoji": [*map(chr, range(0x1F600, 0x1F650))],
        "ligatures": [*"\ufdfa\ufdfb\u3316abc"],
        "tweets": [f"{text} " for text in texts],
        "Chinese": [*map(chr, range(0x4E00, 0x9FA0))],
    }
    found = {}
    with serving.serving(model) as (_, port):
        for name, alphabet in alphabets.items():
            odd = ("a" + "".join(dice.choices(alphabet, k=length)))[:length]
            seconds, waits = asyncio.run(serving.beside(port, "/v1/messages", [odd], texts))
            found[name] = {
                "seconds": round(seconds, 2),
                "others_ms": spread(np.array(waits) * 1000),
            }
    return found


def start_up(data: Path, model: str, size: float) -> dict[str, Any]:
    """From the command to its end, each time on another tweet. The first pair warms the disk."""
    commands = [["upstander", "predict", "--model", model, "--"], [detoxify.__name__, _peer()]]
    run, ours, theirs = partial(subprocess.run, check=True, capture_output=True), [], []
    for text in _texts(data, 1 + max(1, round(9 * size))):
        for command, seconds in zip(commands, (ours, theirs), strict=True):
            seconds.append(_seconds(partial(run, [sys.executable, "-m", *command, text])))
    return {
        "seconds": spread(ours[1:]),
        "peer_seconds": spread(theirs[1:]),
        "times_faster": ratios(theirs[1:], ours[1:]),
    }


def explaining(data: Path, model: str, size: float) -> dict[str, Any]:
    """Both sides call our own detector, so the ratio leaves out what its speed adds."""
    detector, ours, theirs, agreed = Detector.load(model), [], [], []
    detector.predict(_texts(data, 200))

    def probabilities(texts: list[str]) -> Any:
        return np.array([list(verdict.scores.values()) for verdict in detector.predict(texts)])

    for text in _texts(data, round(20 * size)):
        started = time.perf_counter()
        explanation = detector.explain(text)
        ours.append(time.perf_counter() - started)
        label, started = detector.labels.index(explanation.label), time.perf_counter()
        stock = LimeTextExplainer(random_state=0).explain_instance(text, probabilities, [label])
        theirs.append(time.perf_counter() - started)
        top = list(dict.fromkeys(word.word.casefold() for word in explanation.words))[:3]
        # lime splits at every mark, so its word may be a piece of one of ours.
        their_word = stock.as_list(label)[0][0].casefold()
        agreed.append(any(their_word in re.split(r"\W+", word) for word in top))
    return {
        "seconds": spread(ours),
        "peer_seconds": spread(theirs),
        "times_faster": ratios(theirs, ours),
        "times_faster_in_all": sum(theirs) / sum(ours),
        "top_word_in_our_top_three": f"{sum(agreed)} of {len(agreed)}",
    }


ROWS = {
    "scoring": scoring,
    "profile": profile,
    "latency": latency,
    "callers": callers,
    "odd-text": odd_text,
    "start-up": start_up,
    "lime": explaining,
}


def _texts(data: Path, count: int) -> list[str]:
    return random.Random(0).sample([row.text for row in Table(data / "test.csv")], count)


def _peer() -> Path:
    return locate(teacher.NAME, teacher.REVISION)[0]


def _seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def _operators(graph: bytes, feeds: list[dict[str, Any]]) -> dict[str, float]:
    """Each part's share of the graph's time, by ONNX Runtime's profiler."""
    options, times = onnxruntime.SessionOptions(), Counter[str]()
    with tempfile.TemporaryDirectory() as folder:
        options.enable_profiling, options.profile_file_prefix = True, f"{folder}/profile"
        session = open_session(graph, options)
        for feed in feeds:
            session.run(None, feed)
        for event in json.loads(Path(session.end_profiling()).read_text()):
            if kind := event["args"].get("op_name"):
                part = next((name for name in _PARTS if kind in _PARTS[name]), "norms_and_scales")
                times[part] += event["dur"]
    return {part: spent / times.total() for part, spent in times.items()}
