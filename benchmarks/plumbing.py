"""Whether a user would notice libraries in place of our protobuf encoder and safetensors parser.

Each way runs in a fresh process. The table gives the best of a few runs, in time of a core.
"""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import psutil
from safetensors import safe_open

from upstander_detector.load import read_model
from upstander_detector.model.starters import folder_of
from upstander_detector.onnx.assembly import Assembly
from upstander_detector.onnx.running import graph_of
from upstander_detector.onnx.tensor_file import TensorFile

RUNS, WORDS = 3, 3000
# Without a map, the library reads the whole vocabulary for each row, so a few must do.
FEW_WORDS = 5

Figures = dict[str, float]


def graph(model: str, library: bool) -> Figures:
    """The library's side is a lower bound: its import, and one copy into and out of its objects."""
    assembly = Assembly(read_model(folder_of(model)).weights)
    if not library:
        return measured(lambda: graph_of(assembly, 127))
    written = graph_of(assembly, 127)

    def again() -> bytes:
        import onnx

        return onnx.load_from_string(written).SerializeToString()

    return measured(again)


def vocabulary(model: str, backend: str | None) -> Figures:
    """Rows of the last member's embeddings, as the rarer words of a day's messages need them."""
    folder, _ = read_model(folder_of(model)).weights.architecture.members[-1].files()
    ours = TensorFile(path := Path(folder, "model.safetensors"))
    name = next(name for name in ours.shapes if "word_embeddings" in name)
    theirs = safe_open(path, "np", backend=backend).get_slice(name) if backend else None
    count = FEW_WORDS if backend == "pread" else WORDS
    words = np.random.default_rng(0).integers(ours.shapes[name][0], size=count).tolist()

    def read() -> None:
        for word in words:
            theirs[word : word + 1] if theirs else ours.rows(name, slice(word, word + 1))

    found = measured(read)
    return found | {"ms": found["ms"] / count}


def measured(work: Callable[[], object]) -> Figures:
    process = psutil.Process()
    resident, started = process.memory_info().rss, time.process_time()
    work()
    spent = time.process_time() - started
    return {"ms": 1000 * spent, "MB": (process.memory_info().rss - resident) / 1e6}


WAYS: dict[str, Callable[[str], Figures]] = {
    "Building the graph, with rounding its weights": lambda model: graph(model, False),
    "What the onnx package would add": lambda model: graph(model, True),
    "A word's embedding, by our parser": lambda model: vocabulary(model, None),
    "The same by safetensors, with mmap": lambda model: vocabulary(model, "mmap"),
    "The same by safetensors, with pread": lambda model: vocabulary(model, "pread"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="starter")
    parser.add_argument("--way", choices=WAYS, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.way:
        print(json.dumps(WAYS[given.way](given.model)))
        return
    print("| | Milliseconds | More resident memory, MB |\n|---|---|---|")
    for way in WAYS:
        command = [sys.executable, "-m", __spec__.name, "--model", given.model, "--way", way]
        runs = [json.loads(subprocess.check_output(command)) for _ in range(RUNS)]
        best = {key: min(run[key] for run in runs) for key in runs[0]}
        print(f"| {way} | {best['ms']:.3g} | {best['MB']:.0f} |", flush=True)


if __name__ == "__main__":
    main()
