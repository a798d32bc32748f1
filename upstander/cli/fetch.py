"""`data fetch`."""

from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from upstander.cli.output import printable, stdout


class Dataset(StrEnum):
    SOSNET = "sosnet"
    STARTER = "starter"


def fetch(
    name: Annotated[Dataset, typer.Argument(help="SOSNet, or the corpora of the starters.")],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where to write. data/NAME if unset.")
    ] = None,
    url: Annotated[str | None, typer.Option(help="A mirror to download from.")] = None,
) -> None:
    """Download public data from pinned sources, and split it."""
    (_sosnet if name == Dataset.SOSNET else _starter)(out or Path("data", name), url)


def _sosnet(out: Path, url: str | None) -> None:
    from upstander.starter.fetch import SOSNET_CREDIT, SOSNET_SOURCE, fetch_sosnet

    counts = fetch_sosnet(replace(SOSNET_SOURCE, url=url or SOSNET_SOURCE.url), out)
    for file, rows in counts.items():
        stdout.print(f"{out / file}: {rows:,} rows")
    stdout.print(f"{SOSNET_CREDIT}\n\nNext:")
    stdout.print(
        f"  upstander simulate --data {out / 'train.csv'} --val {out / 'val.csv'} "
        f"--test {out / 'test.csv'} --out runs/sosnet"
    )


def _starter(out: Path, mirror: str | None) -> None:
    from upstander.starter.fetch import fetch_corpus
    from upstander.starter.sources import SOURCES

    for name, source in SOURCES.items():
        path = out / f"{name}.csv"
        result = (
            "already there" if path.exists() else f"{fetch_corpus(source, path, mirror):,} rows"
        )
        stdout.print(printable(f"{path}: {result}. {source.credit}. Licence: {source.licence}."))
    stdout.print("These hold real abuse.\n\nNext:")
    stdout.print(printable(f"  upstander build-starter --data {out} --out my-starter"))
