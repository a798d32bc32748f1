"""Ratios with their spread, peak memory, and the machine's matrix-multiply peak."""

import multiprocessing
import re
import time
import timeit
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from upstander_detector.onnx.graph import MICROSOFT, Graph
from upstander_detector.onnx.session import open_session
from upstander_detector.torch.device import has_bfloat16


def spread(values: Iterable[float]) -> dict[str, float]:
    low, median, high = np.percentile(list(values), (0, 50, 100))
    return {
        "median": float(f"{median:.4g}"),
        "low": float(f"{low:.4g}"),
        "high": float(f"{high:.4g}"),
    }


def ratios(over: Sequence[float], under: Sequence[float]) -> dict[str, float]:
    """Of pairs that did the same work."""
    return spread(a / b for a, b in zip(over, under, strict=True))


def peak_megabytes(process: int | str = "self") -> int:
    found = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process}/status").read_text())
    return round(int(found[1]) * 1024 / 1e6) if found else 0


def apart(work: Callable[..., Iterable[Any]], *arguments: object) -> tuple[list[Any], int]:
    """What `work` yields in a fresh process, and that process's peak memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measured, work, *arguments).result()


def _measured(work: Callable[..., Iterable[Any]], *arguments: object) -> tuple[list[Any], int]:
    return list(work(*arguments)), peak_megabytes()


def matmul_peak() -> float:
    """The best GFLOP/s of a large product, in the precision that Upstander uses here."""
    kind = torch.bfloat16 if has_bfloat16(torch.device("cpu")) else torch.float32
    left, right = torch.randn(2048, 3072).to(kind), torch.randn(768, 3072).to(kind)
    products = [lambda: left @ right.T]
    if torch.backends.mkldnn.is_available():
        packed = torch.ops.mkldnn._reorder_linear_weight(right, len(left))
        products.append(
            lambda: torch.ops.mkldnn._linear_pointwise(left, packed, None, "none", [], "")
        )
    seconds = []
    for product in products * 20:
        started = time.perf_counter()
        product()
        seconds.append(time.perf_counter() - started)
    return 2 * left.numel() * len(right) / min(seconds) / 1e9


def int8_peak() -> float:
    """The best billions of operations a second of a large 8-bit product, on one core."""
    left, right = np.ones((2048, 1024), np.uint8), np.ones((1024, 1024), np.int8)
    graph = Graph()
    product = graph.input("x", np.uint8, *left.shape).then(
        f"{MICROSOFT}.MatMulIntegerToFloat", right, 1.0, 1.0
    )
    run = partial(open_session(graph.finished({"y": product})).run, None, {"x": left})
    seconds = min(timeit.repeat(run, timer=time.thread_time, repeat=20, number=1))
    return 2 * left.size * len(right) / seconds / 1e9
