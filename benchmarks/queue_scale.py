"""How long the review page's requests take with a million items, beside the same with a thousand.

The texts are real. Verdicts, people and times are drawn at random, with a few authors, targets and
threads far busier than the rest, since scoring a million messages would add hours and no insight.
"""

import argparse
import os
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import psutil
from playwright.sync_api import sync_playwright
from sqlalchemy import func, insert, select

from benchmarks.serving import serving
from upstander_detector.detector import Verdict
from upstander_detector.evaluation.calibration import Action
from upstander_detector.files.table import Table
from upstander_moderation.queue import intake, sums, urgency
from upstander_moderation.queue.selection import select as selected
from upstander_moderation.queue.sent import Sent
from upstander_moderation.scoring.scored import Scored
from upstander_moderation.store import Database, tables
from upstander_moderation.store.moving import relocate

PEER_ITEMS = 1_000
AT_ONCE = 20_000
REPEATS = 7
DAYS = 25
STATUSES = {"open": 0.8, "decided": 0.19, "dismissed": 0.01}
LABELS = {"harmful": 0.999, "rare": 0.001}

Request = Callable[[httpx.Client], object]
Service = tuple[psutil.Process, httpx.Client]


def verdict(harm: float, danger: float, label: str) -> Verdict:
    scores = {"none": 1 - harm, label: harm}
    action: Action = "flag" if harm >= 0.5 else "review"
    attributes = {"threat": danger}
    dangers = attributes if danger >= 0.9 else {}
    return Verdict(label, scores, harm, harm >= 0.5, harm, action, True, attributes, dangers, True)


def drawn(texts: Sequence[str], count: int) -> Iterator[tuple[str, dict[str, object]]]:
    """Each table's rows, as the service would have written them."""
    random, now = np.random.default_rng(0), time.time()
    # By Zipf's law, so that the busiest of each has about one item in fifteen.
    people = [(kinds ** random.random(count)).astype(int) for kinds in (50_000, 20_000, 10_000)]
    labels, statuses = (
        random.choice(list(s), count, p=list(s.values())) for s in (LABELS, STATUSES)
    )
    abuse = np.bincount(people[1], statuses != "dismissed")
    for n, (author, target, thread) in enumerate(zip(*people, strict=True)):
        text, at = texts[n % len(texts)], now - DAYS * 86_400 * (1 - n / count)
        label, status, names = (
            str(labels[n]),
            str(statuses[n]),
            (f"author{author}", f"target{target}"),
        )
        sent = Sent(text, str(n), *names, f"thread{thread}", identity=n.to_bytes(16))
        scored = verdict(random.uniform(0.25, 1), random.random() ** 20, label)
        message = intake.message_row(sent, scored, at) | {"kept": True}
        yield "messages", message
        chosen = selected(sent, Scored(scored), ["none"], share=0)
        item = intake.item_row(message | {"id": n + 1}, chosen, at)
        harmful = status != "dismissed"
        boost = urgency.ALONE if scored.dangers else harmful * urgency.boost(abuse[target])
        priority = item["base"] + boost
        yield "items", item | {"status": status, "harmful": harmful, "priority": priority}
        if status != "open":
            done = {"item": n + 1, "kind": status, "moderator": "ann", "time": at}
            yield "actions", done | {"label": label if harmful else None}
        if status == "decided":
            row = {"time": "", "text": text, "labels": f'["{label}"]', "message": sent.identity}
            yield "corrections", row | {"author": "", "writer": "", "space": "", "current": True}


def fill(database: Database, texts: Sequence[str], count: int) -> None:
    rows, item = drawn(texts, count), tables.items.c
    with database.write() as connection:
        if database.path:
            connection.exec_driver_sql("PRAGMA cache_size = -1000000")
        while some := list(islice(rows, AT_ONCE)):
            for table in tables.metadata.sorted_tables:
                if its := [row for name, row in some if name == table.name]:
                    connection.execute(insert(table), its)
        sizes = select(item.status, func.count()).group_by(item.status)
        people = func.count(), func.count(item.author.distinct())
        times = func.min(item.written), func.max(item.written)
        aimed = select(item.target, item.space, *people, *times).where(sums.HARMFUL)
        aimed = aimed.group_by(item.target, item.space)
        for table, summed in ((tables.counts, sizes), (tables.targets, aimed)):
            connection.execute(insert(table).from_select(list(table.c), summed))
    if not database.path:
        database.scrub()  # What PostgreSQL would soon do unasked.


def requests(harmless: Sequence[str]) -> dict[str, Request]:
    def get(path: str, **query: Any) -> Request:
        return lambda http: http.get(f"/v1/{path}", params=query).raise_for_status()

    def page(**wanted: object) -> Request:
        return get("queue", limit=11, grouped=not wanted, **wanted)

    def decide(http: httpx.Client) -> None:
        first = http.get("/v1/queue", params={"target": "target1", "limit": 1}).json()["items"][0]
        for step, body in (("decision", {"label": harmless[0]}), ("undo", {})):
            http.post(f"/v1/queue/{first['id']}/{step}", json=body).raise_for_status()

    return {
        "The queue": page(),
        "A hundred items, by the API": get("queue"),
        "Danger": page(reason="danger"),
        "A rare label": page(label="rare"),
        "The busiest author": page(author="author1"),
        "The busiest target": page(target="target1"),
        "The busiest thread": page(thread="thread1"),
        "The busiest target and a rare author": page(target="target1", author="author40000"),
        "A common word": page(q="you"),
        "Two rarer words": page(q="ugly school"),
        "A word that is nowhere": page(q="quokka"),
        "A common word, among the dismissed": get("queue", q="you", status="dismissed", limit=10),
        "A common word, by a rare author": page(q="you", author="author40000"),
        "A common word, with a rare label": page(q="you", label="rare"),
        "The latest decisions": get("queue", status="decided", order="recent", limit=10),
        "The thread around an item": get("queue/500/thread"),
        "Patterns": get("patterns", limit=11),
        "Is it working?": get("summary"),
        "Corrections": get("feedback", limit=51),
        "Three requests: find, clear and undo, at the busiest target": decide,
    }


@contextmanager
def service(
    model: Path, folder: Path, url: str | None, texts: Sequence[str], count: int
) -> Iterator[Service]:
    if url:
        relocate(folder, url)
    database = Database.of(folder)
    with database.read() as connection:
        stored = connection.scalar(select(func.count()).select_from(tables.items))
    if not stored:
        fill(database, texts, count)
    elif stored != count:
        raise SystemExit(f"{database} holds {stored:,} items. Give an empty one.")
    with (
        serving(model, folder) as (process, port),
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=120) as http,
    ):
        yield process, http


@contextmanager
def page_load() -> Iterator[Request]:
    """From asking Chromium for the page until its first card shows."""
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        # An explanation would go on taking the processor during the next load.
        page.route("**/v1/explain", lambda route: route.abort())

        def load(http: httpx.Client) -> None:
            page.goto(str(http.base_url), wait_until="commit")
            page.wait_for_function("() => document.querySelector('#items > li')")

        yield load
        page.unroute_all(behavior="ignoreErrors")


def milliseconds(request: Request, service: Service) -> tuple[float, float]:
    """On the clock, and of the service's processor time, which other work cannot inflate."""
    process, http = service
    started, used = time.perf_counter(), sum(process.cpu_times()[:2])
    request(http)
    return 1000 * (time.perf_counter() - started), 1000 * (sum(process.cpu_times()[:2]) - used)


def compare(name: str, request: Request, large: Service, small: Service) -> None:
    """The first run warms the caches, and is not counted."""
    runs = [
        (*milliseconds(request, large), milliseconds(request, small)[0]) for _ in range(REPEATS + 1)
    ]
    clock, used, peer = np.transpose(runs[1:])
    cells = [f"{figure:.0f}" for figure in (np.median(clock), clock.max(), used.mean())]
    print(f"| {name} | {' | '.join(cells)} | {np.median(clock) / np.median(peer):.1f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a file of messages")
    parser.add_argument("folder", type=Path, help="for the queues, which a second run uses again")
    parser.add_argument("--model", default="starter")
    parser.add_argument("--items", type=int, default=1_000_000)
    parser.add_argument(
        "--databases", nargs=2, default=(None, None), metavar="URL", help="two, in PostgreSQL"
    )
    arguments = parser.parse_args()
    texts = [row.text for row in Table(arguments.data, labelled=False) if row.text.strip()]
    texts = [texts[i] for i in np.random.default_rng(0).permutation(len(texts))]
    model, folder, urls = arguments.model, arguments.folder, arguments.databases
    with (
        service(model, folder / "small", urls[0], texts, PEER_ITEMS) as small,
        service(model, folder / "large", urls[1], texts, arguments.items) as large,
    ):
        print(f"| Request | Median, ms | Slowest | Processor | Against {PEER_ITEMS:,} items |")
        print("|---|---|---|---|---|")
        for name, request in requests(small[1].get("/review/setup").json()["harmless"]).items():
            compare(name, request, large, small)
        with page_load() as load:
            compare("The whole page, in Chromium", load, large, small)
    print(f"\n{os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}.")


if __name__ == "__main__":
    main()
