"""`simulate`, from a corpus and a plan to a model, a summary and a report."""

import json
import shutil
import time
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rich.console import Console

from upstander.provision.folders import PUBLIC_SITE, provision
from upstander.provision.resolve import resolve
from upstander.reports import worth
from upstander.simulation import folder
from upstander.simulation.baselines import baselines, site_data
from upstander.simulation.containers import Containers
from upstander.simulation.corpus import Corpus, distinct_endings
from upstander.simulation.folder import Origin
from upstander.simulation.processes import Processes
from upstander.simulation.progress import watch
from upstander.simulation.worker import SHARD
from upstander.verdicts.scoring import evaluate
from upstander_client.privacy.statement import statement
from upstander_client.training.cache import FeatureCache
from upstander_common.disk import write_atomically
from upstander_common.errors import UpstanderError
from upstander_common.formats.folders import (
    FEATURES,
    MODEL,
    PLAN,
    REPORT,
    ROUNDS,
    SITE,
    SiteSettings,
    site_names,
)
from upstander_common.formats.model_folder import guarantee, load_model, save_model
from upstander_common.formats.stored import Format
from upstander_common.plan import Plan, ResolvedPlan
from upstander_detector.detector import Detector
from upstander_detector.files.clean import clean
from upstander_detector.files.header import Columns
from upstander_detector.files.split import write_csv
from upstander_detector.files.table import Row, Table
from upstander_server.monitoring.history import SUMMARY, History
from upstander_server.monitoring.page import write_report
from upstander_server.rounds.record import read_rounds


def simulate(
    corpus: Corpus,
    draft: Plan,
    out: Path,
    console: Console,
    cache: Path | None = None,
    seeded: bool = False,
    quiet: bool = False,
    docker: bool = False,
    compare: bool = False,
) -> dict[str, Any]:
    """A folder that holds this same run, unfinished, is taken up where it stopped."""
    started, compared = time.time(), None
    if draft.federation.split:
        corpus = corpus.split(draft.federation.split, out)
    origin = Origin.of(corpus, draft, seeded=seeded, runtime="docker" if docker else "processes")
    # The baselines read the same messages as the sites, so they share one cache.
    shared = cache or out / "cache"
    with folder.holding(out):
        if (earlier := folder.begun(out)) and (other := earlier.difference(origin)):
            raise UpstanderError(
                f"the run in {out} was begun with {other}. Give the same files and settings to "
                "resume it, or another --out."
            )
        if (out / SUMMARY).exists():
            console.print("This run has already finished.")
            write_report(History.read(out), out / REPORT)
            return Format.SUMMARY.read(out / SUMMARY)
        with Containers(out) if docker else Processes(out) as runtime:
            if earlier:
                done = read_rounds(out / "server" / ROUNDS)
                console.print(f"Resuming, with {len(done)} rounds done.")
                started -= sum(line["seconds"] for line in done)
                folder.change_port(out, runtime.address()[1])
            else:
                prepare(corpus, draft, out, runtime.address(), console, origin, seeded, quiet)
            served = folder.note_deliveries(out)
            rows = {name: len(_shard(out, name)) for name in folder.sites(out)}
            rows = {name: count for name, count in rows.items() if name not in served}
            runtime.start(rows, shared if compare and not docker else cache)
            watch(runtime, ResolvedPlan.read(out / "server" / PLAN), out, rows, console)
        if compare:
            held = corpus.examples(corpus.val), corpus.examples(corpus.test)
            with console.status("Training the baselines") as status:
                compared = baselines(out, *held, FeatureCache(shared / FEATURES), status.update)
            if not cache:
                shutil.rmtree(shared, ignore_errors=True)
        with console.status("Scoring the test file" if corpus.test else "Writing the report"):
            return conclude(out, corpus.test, corpus.columns, started, compared, corpus.files)


def prepare(
    corpus: Corpus,
    draft: Plan,
    out: Path,
    address: tuple[str, int],
    console: Console,
    origin: Origin | None = None,
    seeded: bool = False,
    quiet: bool = False,
) -> tuple[ResolvedPlan, list[str]]:
    """Write every party's folder, each site's with its shard. Returns the sites' names too."""
    dealt = corpus.deal(draft, (lambda line: None) if quiet else console.print)
    shards = dict(zip(site_names(draft.federation.clients), dealt, strict=True))
    if corpus.val:
        shards[PUBLIC_SITE] = corpus.held[corpus.val].examples
    with console.status("Loading the members, which are downloaded the first time"):
        plan = resolve(draft, seeded)
    console.print(guarantee(plan))
    with folder.staging(out, origin or Origin.of(corpus, draft)) as new:
        provision(new, plan, *address, public_site=corpus.val is not None)
        for name, shard in shards.items():
            write_csv(new / name / SHARD, shard, authors=plan.privacy.unit == "author")
        for name, cleaned in zip(corpus.files, corpus.training, strict=False):
            # A site with a file of its own is taken to have looked for the labels in that file.
            own = {"labels": tuple(cleaned.labels) or plan.model.known_labels}
            SiteSettings.of(new / name).model_copy(update=own).write(new / name / SITE)
        for path in corpus.held_back:
            write_csv(new / path.name, corpus.examples(path))
    return plan, list(shards)


def _shard(out: Path, site: str) -> list[Row]:
    return list(Table(out / site / SHARD, Columns(encoding="utf-8"), announce=False))


def _worth(
    out: Path, plan: ResolvedPlan, test: Path | None, columns: Columns
) -> dict[str, Any] | None:
    if test:
        where, examples = "the test file", clean(Table(test, columns, announce=False)).examples
    elif PUBLIC_SITE in folder.sites(out):
        where, examples = "the validation file", clean(_shard(out, PUBLIC_SITE)).examples
    else:
        sites = [site_data(out / name, plan) for name in site_names(plan.federation.clients)]
        where = "the messages that the sites held out"
        examples = [example for site in sites for example in site.held_out]
    found = worth.measure(out / MODEL, examples)
    return found.model_dump() | {"where": where} if found else None


def conclude(
    out: Path,
    test: Path | None,
    columns: Columns,
    started: float,
    compared: dict[str, Any] | None = None,
    files: Mapping[str, Path] | None = None,
) -> dict[str, Any]:
    """The summary is written last but for the report, so it marks a run as finished."""
    folder.note_deliveries(out)
    save_model(out / MODEL, *load_model(folder.model_of(out)))
    shutil.copy(out / "server" / ROUNDS, out / ROUNDS)
    plan, rounds = ResolvedPlan.read(out / MODEL / PLAN), read_rounds(out / ROUNDS)
    scores = evaluate(Detector.load(out / MODEL), Table(test, columns)) if test else None
    sites, paths = {}, distinct_endings(files or {})
    for name in site_names(plan.federation.clients):
        rows = _shard(out, name)
        labels = Counter(label for row in rows for label in sorted(row.labels))
        sites[name] = statement(out / name) | {"rows": len(rows), "labels": {**labels}}
        sites[name]["file"] = files[name].name if files else None
        sites[name]["path"] = paths.get(name)
    summary = {
        "format_version": Format.SUMMARY.version,
        "run": plan.resolved.run,
        "rounds": len(rounds),
        "largest_update_bytes": max(line["largest_update_bytes"] for line in rounds),
        "seconds": round(time.time() - started, 1),
        "accuracy": rounds[-1]["accuracy"],
        "test": scores,
        "worth": _worth(out, plan, test, columns),
        "sites": sites,
        "baselines": compared,
    }
    for name in folder.sites(out):
        shutil.rmtree(out / name / "cache", ignore_errors=True)
    write_atomically(out / SUMMARY, json.dumps(summary, indent=1).encode())
    write_report(History.read(out), out / REPORT)
    return summary
