"""The speed benchmark's rows on verdicts and explanations. `size` scales how much each measures."""

import asyncio
import json
import random
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import onnxruntime
import torch

from benchmarks import serving
from benchmarks.peers import detoxify
from benchmarks.quality import corpora
from benchmarks.timing import int8_peak, ratios, spread
from upstander import Detector
from upstander.starter import teacher
from upstander_detector.files.table import Table
from upstander_detector.model.cores import CORES
from upstander_detector.model.hub import locate
from upstander_detector.onnx import running
from upstander_detector.onnx.session import open_session

ENSEMBLE = "starter-ensemble"
HEADLINE = ("scoring", "stream", "latency", "start-up", "memory")

_REPEATS = 3
_SLANG = "bruh ur mid fr, nobody rly wants u here lmao"
_PARTS = {
    "products": ("DynamicQuantizeMatMul", "Gemm"),
    "attention": ("FusedMatMul", "MatMul", "Softmax", "Transpose", "Split", "Reshape", "Flatten"),
    "gelu": ("Gelu",),
}
_CONTAINERS = ("Scan", "If")


def scoring(data: Path, model: str, size: float) -> dict[str, Any]:
    """Ours is all of `Detector.predict`. The two sides take turns, on the same files."""
    return _beside_the_peer([model], _texts(data, (1 + _REPEATS) * round(512 * size)))[model]


def stream(data: Path, model: str, size: float) -> dict[str, Any]:
    """The same on everyday tweets with 5% abuse, where the ensemble's larger member mostly rests.

    The other corpora lie beside `data`.
    """
    day = [text for text, _ in corpora.days(data.parent, "test")["tweets"]]
    texts = random.Random(0).sample(day, (1 + _REPEATS) * round(512 * size))
    return _beside_the_peer([model, ENSEMBLE], texts)


def _beside_the_peer(models: list[str], texts: list[str]) -> dict[str, Any]:
    """The first file warms up. On a busy machine, only the ratio of the cores' time holds."""
    count, peer = len(texts) // (1 + _REPEATS), _loaded_peer()
    sides = {model: Detector.load(model) for model in models}
    for detector in sides.values():
        detector.predict(texts[:count])
    spent: dict[str, list[tuple[float, float]]] = {name: [] for name in (*sides, "peer")}
    for start in range(count, len(texts), count):
        for name, side in (*sides.items(), ("peer", peer)):
            spent[name].append(_spent(partial(side.predict, texts[start:][:count])))
    (theirs, their_cores), found = zip(*spent.pop("peer"), strict=True), {}
    for name, both in spent.items():
        ours, cores = zip(*both, strict=True)
        found[name] = {
            "messages_a_second": spread(count / s for s in ours),
            "peer_messages_a_second": spread(count / s for s in theirs),
            "times_faster": ratios(theirs, ours),
            "core_ms_a_message": spread(1000 * s / count for s in cores),
            "peer_core_ms_a_message": spread(1000 * s / count for s in their_cores),
            "times_less_core_time": ratios(their_cores, cores),
        }
    return found


def profile(data: Path, model: str, size: float) -> dict[str, Any]:
    """Where a core's time goes in bulk scoring, and the layers' arithmetic beside the peak."""
    texts, detector = _texts(data, round(2000 * size)), Detector.load(model)
    runtime, runs = detector.model.runtime, []
    detector.predict(texts[:200])
    run = runtime._session.run

    def timed(outputs: list[str], feed: dict[str, Any]) -> Any:
        started, found = time.thread_time(), run(outputs, feed)
        mask = next(value for name, value in feed.items() if name.endswith("attention_mask"))
        runs.append((time.thread_time() - started, mask.sum()))
        return found

    with patch.object(runtime._session, "run", timed):
        _, busy = _spent(partial(detector.predict, texts))
    in_graph, tokens = np.sum(runs, 0)
    speed = 2 * runtime._members[0].checkpoint.size * tokens / busy / 1e9
    shares = {name: share * in_graph for name, share in _operators(model, texts[:64]).items()}
    shares["outside_the_graph"] = busy - in_graph
    return {
        "tokens_a_message": tokens / len(texts),
        "gigaops_a_core": speed,
        "peak_gigaops_a_core": int8_peak(),
        "shares_of_time": {name: round(s / busy, 3) for name, s in shares.items()},
    }


def latency(data: Path, model: str, size: float) -> dict[str, Any]:
    """One message at a time: ours through HTTP, and the peer called directly."""
    texts = _texts(data, round(200 * size))
    theirs = [_seconds(partial(_loaded_peer().predict, [text])) for text in texts]
    with serving.serving(model) as (_, port):
        asyncio.run(serving.latencies(port, _texts(data, 200, "val"), 1))
        ours = asyncio.run(serving.latencies(port, texts, 1))
    found, peer = (np.percentile(seconds, [50, 99]) * 1000 for seconds in (ours, theirs))
    return {
        "median_and_99th_ms": found.round(1).tolist(),
        "peer_median_and_99th_ms": peer.round(1).tolist(),
        "times_faster": (peer / found).round(1).tolist(),
    }


def memory(data: Path, model: str, size: float) -> dict[str, Any]:
    """Megabytes in all of the service's processes, after verdicts and a few explanations."""
    texts, found = _texts(data, round(500 * size)), {}
    for name in (model, ENSEMBLE):
        with serving.serving(name) as (service, port):
            asyncio.run(serving.latencies(port, texts, serving.CALLERS))
            asyncio.run(serving.beside(port, "/v1/explain", texts[:3], texts[:50]))
            found[name] = serving.resident_megabytes(service)
    return found


def routes(data: Path, model: str, size: float) -> dict[str, Any]:
    """Milliseconds of a core for each message, by each way in: alone, and among many.

    A command's figure alone includes its start. Among many, that is taken off.
    """
    texts, detector = _texts(data, round(2000 * size)), Detector.load(model)
    few, explained = texts[: len(texts) // 10], texts[: len(texts) // 50]
    detector.predict(texts[:200])
    each = [_spent(partial(detector.predict, text))[1] for text in few]
    found = {
        "Detector.predict": [
            np.mean(each),
            _spent(partial(detector.predict, texts))[1] / len(texts),
        ],
        "Detector.explain": [np.mean([_spent(partial(detector.explain, t))[1] for t in explained])],
    }
    with tempfile.TemporaryDirectory() as folder:
        for name, some in (("predict", texts), ("predict --json", texts), ("explain", explained)):
            rows = Path(folder, "rows.jsonl")
            rows.write_text("".join(json.dumps({"text": text}) + "\n" for text in some))
            command = [*name.split(), "--model", model]
            # This one needs the language identifier, as some row of any file does.
            one, many = (_command(*command, *given) for given in ([_SLANG], ["--data", rows]))
            found[name] = [one, (many - one) / len(some)]
    with serving.serving(model) as (service, port):
        asyncio.run(serving.latencies(port, texts[:200], serving.CALLERS))
        for path in serving.BODIES:
            samples = [explained] if path == "/v1/explain" else [few, texts[len(few) :]]
            found[path] = [
                serving.core_seconds(service, port, path, some, alone) / len(some)
                for some, alone in zip(samples, (True, False), strict=False)
            ]
    return {name: [round(1000 * seconds, 2) for seconds in both] for name, both in found.items()}


def callers(data: Path, model: str, size: float) -> dict[str, Any]:
    """The callers run on the same cores as the service."""
    texts, detector, bulk, served = _texts(data, round(2000 * size)), Detector.load(model), [], []
    detector.predict(texts[:200])
    with serving.serving(model) as (_, port):
        for _ in range(_REPEATS):
            bulk.append(_seconds(partial(detector.predict, texts)))
            served.append(_seconds(lambda: asyncio.run(serving.latencies(port, texts, 32))))
    return {
        "messages_a_second": spread(len(texts) / s for s in served),
        "share_of_bulk": ratios(bulk, served),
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
    for text in _texts(data, 1 + max(1, round(3 * size))):
        for command, seconds in zip(commands, (ours, theirs), strict=True):
            seconds.append(_seconds(partial(run, [sys.executable, "-m", *command, text])))
    return {
        "seconds": spread(ours[1:]),
        "peer_seconds": spread(theirs[1:]),
        "times_faster": ratios(theirs[1:], ours[1:]),
    }


def explaining(data: Path, model: str, size: float) -> dict[str, Any]:
    """The quick explanation, beside the lime package at its usual 5,000 perturbations."""
    detector, ours, theirs, agreed = Detector.load(model), [], [], []
    detector.explain(_SLANG, perturbations=10)
    for text in _texts(data, round(10 * size)):
        ranked = []
        for seconds, perturbations in ((ours, None), (theirs, 5000)):
            started = time.process_time()
            words = detector.explain(text, perturbations=perturbations).words
            seconds.append(time.process_time() - started)
            ranked.append(list(dict.fromkeys(word.word.casefold() for word in words)))
        agreed.append(ranked[1][0] in ranked[0][:3])
    return {
        "core_seconds": spread(ours),
        "peer_core_seconds": spread(theirs),
        "times_faster": ratios(theirs, ours),
        "top_word_in_our_top_three": f"{sum(agreed)} of {len(agreed)}",
    }


ROWS = {
    "scoring": scoring,
    "stream": stream,
    "latency": latency,
    "start-up": start_up,
    "memory": memory,
    "profile": profile,
    "routes": routes,
    "callers": callers,
    "odd-text": odd_text,
    "lime": explaining,
}


def _texts(data: Path, count: int, part: str = "test") -> list[str]:
    return random.Random(0).sample([row.text for row in Table(data / f"{part}.csv")], count)


def _peer() -> Path:
    return locate(teacher.NAME, teacher.REVISION)[0]


@cache
def _loaded_peer() -> detoxify.Detoxify:
    torch.set_num_threads(CORES)
    (peer := detoxify.Detoxify(_peer())).predict([_SLANG] * detoxify.BATCH)
    return peer


def _seconds(work: Callable[[], object]) -> float:
    return _spent(work)[0]


def _spent(work: Callable[[], object]) -> tuple[float, float]:
    """Seconds by the clock, and of all cores together."""
    clock, cores = time.perf_counter(), time.process_time()
    work()
    return time.perf_counter() - clock, time.process_time() - cores


def _command(*arguments: object) -> float:
    """Seconds of a core."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    command = [sys.executable, "-m", "upstander", *map(str, arguments)]
    subprocess.run(command, check=True, capture_output=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def _operators(model: str, texts: list[str]) -> dict[str, float]:
    """Each part's share of the graph's time, by ONNX Runtime's profiler. Each operator counts at
    the best of three passes, which leaves out the time in which another process had the core.
    """
    options, times = onnxruntime.SessionOptions(), Counter[str]()
    with tempfile.TemporaryDirectory() as folder:
        options.enable_profiling, options.profile_file_prefix = True, f"{folder}/profile"
        with patch.object(running, "open_session", partial(open_session, options=options)):
            detector = Detector.load(model)
        for text in texts * _REPEATS:
            detector.predict(text)
        events = json.loads(Path(detector.model.runtime._session.end_profiling()).read_text())
    events = [e for e in events if e["args"].get("op_name", "Scan") not in _CONTAINERS]
    best = np.reshape([event["dur"] for event in events], (_REPEATS, -1)).min(0)
    for event, spent in zip(events, best.tolist(), strict=False):
        kind = event["args"]["op_name"]
        times[next((name for name in _PARTS if kind in _PARTS[name]), "norms_and_scales")] += spent
    return {part: spent / times.total() for part, spent in times.items()}
