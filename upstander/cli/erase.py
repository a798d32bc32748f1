"""`erase`: remove one person from a site, and print the receipt."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from upstander.cli import options
from upstander.cli.output import print_json, printable, stdout
from upstander_common.errors import UpstanderError

if TYPE_CHECKING:
    from upstander_detector.files.header import Columns


def erase(
    folder: Annotated[Path, typer.Argument(metavar="SITE", help="The site's folder.")],
    author: Annotated[
        str | None, typer.Option(metavar="NAME", help="Erase this person, by their id or any name.")
    ] = None,
    messages: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Erase every copy of these messages.")
    ] = None,
    data: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The site's messages. By default, the file last read."),
    ] = None,
    feedback: Annotated[
        list[Path] | None,
        typer.Option(metavar="DIR", help="Another folder that serve has stored in. Repeatable."),
    ] = None,
    source: Annotated[
        str | None,
        typer.Option(metavar="KEY", help="The platform's key, if several have such an author."),
    ] = None,
    cases: Annotated[
        bool, typer.Option("--cases", help="Erase from safeguarding cases too.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would go.")] = False,
    as_json: options.Json = False,
    text_column: options.TextColumn = None,
    label_column: options.LabelColumn = None,
    label_map: options.LabelMap = None,
    author_column: options.AuthorColumn = None,
    encoding: options.Encoding = None,
) -> None:
    """Erase a person from the queue, the corrections, the cache and the personal model."""
    from upstander_common.formats.folders import SiteSettings

    SiteSettings.of(folder)
    if (author is None) == (messages is None):
        raise UpstanderError("give --author NAME or --messages FILE, and not both.")
    for place in feedback or ():
        if not place.is_dir():
            raise UpstanderError(f"{place}: no such folder.")

    from upstander.upkeep import erasing
    from upstander.upkeep.search import Request
    from upstander_client.site.rows import source_of

    columns = options.columns(text_column, label_column, author_column, encoding, label_map)
    texts = _texts(messages, columns) if messages else set()
    # How the site's own file is read is fixed, so with two files these describe the other.
    columns = replace(columns, text=None, encoding=None) if messages else columns
    request = Request(author or "", texts, feedback or (), source, cases)

    def show(receipt: dict[str, Any]) -> None:
        (print_json if as_json else _show)(receipt)
        sys.stdout.flush()  # The stored receipt is deleted next.

    erasing.erase(folder, request, source_of(folder, data, columns), dry_run, show)


def _texts(path: Path, columns: "Columns") -> set[str]:
    from upstander_detector.files.clean import MAX_CHARACTERS
    from upstander_detector.files.table import Table

    rows = Table(path, columns, labelled=False)
    return {row.text[:MAX_CHARACTERS] for row in rows if row.text.strip()}


def _show(receipt: dict[str, Any]) -> None:
    site, dry_run = printable(receipt["site"]), receipt["dry_run"]
    title = "A dry run: nothing was changed" if dry_run else f"Erasure {receipt['reference']}"
    stdout.print(f"{title}. Site {site}, {receipt['time']}.")
    sections = {
        "What would go" if dry_run else "What went": receipt["erased"],
        "What remains, and why": [f"{r['what']} {r['why']}" for r in receipt["remains"]],
        "Still to do": receipt["to_do"],
    }
    for heading, lines in sections.items():
        if lines:
            stdout.print(f"\n{heading}:")
        for line in lines:
            stdout.print(printable(f"- {line}"))
