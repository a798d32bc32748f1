"""Callers for `upstander serve`, and whether its memory stays flat over many messages."""

import argparse
import asyncio
import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from itertools import cycle, islice, takewhile
from pathlib import Path

import numpy as np
import psutil

from upstander_detector.files.table import Table

CALLERS = 32
CHECKS = 10

Post = Callable[[str, object], Awaitable[None]]

_LISTS = ("/v1/predict/batch", "/v1/moderations")
_LISTED = 100
BODIES: dict[str, Callable[[list[str]], object]] = {
    "/v1/predict": lambda texts: {"text": texts[0]},
    "/v1/predict/batch": lambda texts: {"texts": texts},
    "/v1/messages": lambda texts: {"text": texts[0]},
    "/v1/moderations": lambda texts: {"input": texts},
    "/v1alpha1/comments:analyze": lambda texts: {
        "comment": {"text": texts[0]},
        "languages": ["en"],
        "requestedAttributes": {"TOXICITY": {}},
    },
    "/v1/explain": lambda texts: {"text": texts[0]},
}
"""What each route that scores is sent. Only those in `_LISTS` take several texts."""


@contextmanager
def serving(model: Path | str, kept: Path | None = None) -> Iterator[tuple[psutil.Process, int]]:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "upstander", "serve", "--model", str(model), "--port", "0"]
        command += ["--feedback", str(kept or folder), "--rate", "100000"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            try:
                for line in process.stderr or ():
                    if port := re.search(r"127\.0\.0\.1:(\d+)", line):
                        yield psutil.Process(process.pid), int(port[1])
                        return
                    print(line, end="", file=sys.stderr)
                raise SystemExit("serve did not start.")
            finally:
                process.terminate()


@asynccontextmanager
async def connection(port: int) -> AsyncIterator[Post]:
    """A bare client, since an HTTP library's own work would come out of the service's cores."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)

    async def post(path: str, value: object) -> None:
        body = json.dumps(value)
        head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
        writer.write((head + body).encode())
        answer = (await reader.readuntil(b"\r\n\r\n")).decode()
        if not answer.startswith("HTTP/1.1 200"):
            raise SystemExit(answer)
        await reader.readexactly(int(answer.partition("content-length: ")[2].split()[0]))

    try:
        yield post
    finally:
        writer.close()


async def latencies(port: int, texts: Iterable[str], callers: int) -> list[float]:
    """Each caller sends one message, waits for its verdict, and sends the next."""
    remaining, seconds = iter(texts), []

    async def caller() -> None:
        async with connection(port) as post:
            for text in remaining:
                started = time.perf_counter()
                await post("/v1/predict", {"text": text})
                seconds.append(time.perf_counter() - started)

    await asyncio.gather(*(caller() for _ in range(callers)))
    return seconds


def core_seconds(
    service: psutil.Process, port: int, path: str, texts: list[str], alone: bool
) -> float:
    """What the service spends on `texts`: one by one, or as many at once as the route allows."""
    size = _LISTED if path in _LISTS and not alone else 1
    bodies = (BODIES[path](texts[start : start + size]) for start in range(0, len(texts), size))

    async def caller() -> None:
        async with connection(port) as post:
            for body in bodies:
                await post(path, body)

    async def callers() -> None:
        await asyncio.gather(*(caller() for _ in range(1 if alone or size > 1 else CALLERS)))

    def spent() -> float:
        return sum(sum(p.cpu_times()[:2]) for p in [service, *service.children()])

    before = spent()
    asyncio.run(callers())
    return spent() - before


async def beside(
    port: int, path: str, slow: Sequence[str], texts: Sequence[str]
) -> tuple[float, list[float]]:
    """How long up to 20 `slow` texts take at `path`, and each verdict that is asked meanwhile."""

    async def send() -> float:
        started = time.perf_counter()
        async with connection(port) as post:
            for text in slow[:20]:
                await post(path, {"text": text})
        return time.perf_counter() - started

    sending = asyncio.create_task(send())
    waits = await latencies(port, takewhile(lambda _: not sending.done(), cycle(texts)), 1)
    return sending.result(), waits


def resident_megabytes(service: psutil.Process) -> int:
    """Of all its processes. Pages that they share are counted in each."""
    return round(sum(p.memory_info().rss for p in [service, *service.children()]) / 1e6)


def memory(model: str, texts: Sequence[str], count: int, words: int | None) -> None:
    # Numbered, so that no cache can make the work smaller or hide its growth.
    stream = (" ".join([*text.split()[:words], str(n)]) for n, text in enumerate(cycle(texts)))
    print("| Messages | Resident memory of all its processes, MB |\n|---|---|")
    with serving(model) as (service, port):
        for check in range(1, CHECKS + 1):
            asyncio.run(latencies(port, islice(stream, count // CHECKS), CALLERS))
            print(f"| {check * (count // CHECKS):,} | {resident_megabytes(service)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a starter, a model or an export")
    parser.add_argument("data", type=Path, help="a file of messages")
    parser.add_argument("--messages", type=int, default=100_000)
    parser.add_argument("--words", type=int, help="cut messages to this many words")
    arguments = parser.parse_args()
    texts = [row.text for row in Table(arguments.data, labelled=False) if row.text.strip()]
    texts = [texts[i] for i in np.random.default_rng(0).permutation(len(texts))]
    memory(arguments.model, texts, arguments.messages, arguments.words)


if __name__ == "__main__":
    main()
