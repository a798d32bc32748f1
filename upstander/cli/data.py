"""`data check`, `data settle`, `data split` and `data fetch`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from upstander.cli import options
from upstander.cli.fetch import fetch
from upstander.cli.output import print_json, print_table, printable, stderr, stdout
from upstander_common.errors import UpstanderError

if TYPE_CHECKING:
    from upstander_common.plan.learning import Model
    from upstander_detector.files.clean import Cleaned

app = typer.Typer(help="Check, split or download labelled messages.", no_args_is_help=True)

File = Annotated[
    Path, typer.Argument(help="CSV, TSV, JSON, Parquet or xlsx; or a zip or a folder of them.")
]

_SHOWN = 100
_FEW_HARMLESS = 0.1


@app.command()
def check(
    file: File,
    site: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Read it as this site's client would.")
    ] = None,
    as_json: options.Json = False,
    preset: options.Preset = None,
    plan: options.PlanFile = None,
    overrides: options.Overrides = None,
    text_column: options.TextColumn = None,
    label_column: options.LabelColumn = None,
    label_map: options.LabelMap = None,
    author_column: options.AuthorColumn = None,
    encoding: options.Encoding = None,
) -> None:
    """Show how a file is understood: its format, columns and labels, and what is dropped."""
    from upstander.provision.draft import Draft
    from upstander_client.site.file_format import site_table
    from upstander_common.formats.folders import PLAN, SiteSettings
    from upstander_detector.files.clean import clean
    from upstander_detector.files.table import Table

    columns = options.columns(text_column, label_column, author_column, encoding, label_map)
    pseudonym = str if author_column else None
    if site:
        SiteSettings.of(site)
    held = site_table(site, file, columns, pseudonym, store=False) if site else None
    table = held or Table(file, columns, pseudonym=pseudonym)
    cleaned, model = clean(table, by_author=bool(author_column)), None
    if held and held.skipped:
        cleaned.dropped_rows["malformed"] = [number for number, _ in held.skipped]
    issued = site / PLAN if site and (site / PLAN).exists() else None
    if preset or plan or overrides or issued:
        own = issued if not (preset or plan) else plan
        model = Draft.load(preset, own, overrides or ()).plan().model
    meanings = _meanings(list(cleaned.labels), model)
    warnings = [f"Skipped: {cause}" for _, cause in (held.skipped if held else [])[:5]]
    warnings += _lopsided(cleaned, meanings)
    rows, authors = len(cleaned.examples), len({e.row.author for e in cleaned.examples})
    several = sum(len(example.labels) > 1 for example in cleaned.examples)
    if as_json:
        report = {"rows": rows, "labels": cleaned.labels, "dropped": cleaned.dropped}
        report |= {"several_labels": several, "reading": table.reading.model_dump(mode="json")}
        report |= {"meanings": meanings, "warnings": [*table.notes, *warnings]}
        print_json(report | ({"authors": authors} if author_column else {}))
        _check_usable(table.name, cleaned)
        return
    if not (stdout.is_terminal and stderr.is_terminal):  # There, the reader has just said so.
        stdout.print(printable(f"{table.name}: {table.reading}."))
    stdout.print(
        f"{rows:,} usable rows"
        + f" by {authors:,} authors" * bool(author_column)
        + f", of which {several:,} have several labels" * bool(several)
        + ".\n"
    )
    _show_labels(cleaned, meanings)
    if model and (unused := sorted(set(model.labels) - model.looked_for(list(cleaned.labels)))):
        stdout.print(
            printable(f"No row stands for {', '.join(unused)}. ")
            + "If nobody looked for those, list only this file's labels in site.toml."
        )
    _show_renames(columns.new_labels(file))
    dropped = [
        (reason.replace("_", " "), ", ".join(map(str, found[:5])), f"{len(found):,}")
        for reason, found in cleaned.dropped_rows.items()
    ]
    stdout.print()
    print_table(("Dropped", "First at rows", "Rows"), dropped, left=2)
    for warning in warnings:
        stdout.print(printable(f"\n{warning}"))
    _check_usable(table.name, cleaned)


def _check_usable(name: str, cleaned: "Cleaned") -> None:
    from upstander_common.plan.learning import MAX_LABELS

    if not cleaned.examples:
        raise UpstanderError(f"{name}: {cleaned.summary}. Are these the right columns?")
    if len(cleaned.labels) > MAX_LABELS:
        raise UpstanderError(
            f"{name}: {len(cleaned.labels):,} labels, and a model may have {MAX_LABELS}. "
            "Name another --label-column, or merge them with --label-map."
        )


def _lopsided(cleaned: "Cleaned", meanings: dict[str, str]) -> list[str]:
    from upstander_common.task import usually_harmless

    harmless = {label for label, meaning in meanings.items() if meaning == "harmless"}
    harmless |= set(usually_harmless(list(cleaned.labels))) - set(meanings)
    rows, fine = len(cleaned.examples), sum(e.labels <= harmless for e in cleaned.examples)
    if len(cleaned.labels) == 1:
        found = f"Every row has the label {next(iter(cleaned.labels))!r:.40}"
    elif harmless and fine < _FEW_HARMLESS * rows:
        found = f"Only {fine:,} of {rows:,} rows are harmless"
    else:
        return []
    return [
        f"{found}. A model learns where abuse starts from both kinds of message, so a log of "
        "reports is not enough. Add " + ("abusive" if fine == rows else "harmless") + " ones too."
    ]


def _meanings(labels: list[str], model: "Model | None") -> dict[str, str]:
    from upstander_common.task import usually_harmless

    harmless = model.harmless_labels if model else usually_harmless(labels)
    known = [label for label in labels if (label in model.known_labels if model else harmless)]
    meanings = {label: "harmless" if label in harmless else "harmful" for label in known}
    for label in set(known) & set(model.meanings if model else ()):
        assert model is not None
        meaning = model.meaning([label])
        named = [" or ".join(sorted(meaning.labels))] * (len(meaning.labels) < len(model.labels))
        answers = (f"{name}: {'yes' if yes else 'no'}" for name, yes in meaning.answers.items())
        meanings[label] = "; ".join([*named, *answers])
    return meanings


def _show_labels(cleaned: "Cleaned", meanings: dict[str, str]) -> None:
    shares = [
        (
            label,
            meanings.get(label, "the plan must say"),
            f"{n:,}",
            f"{n / len(cleaned.examples):.1%}",
        )
        for label, n in cleaned.labels.items()
    ]
    print_table(("Label", "Means", "Rows", "Share"), shares[:_SHOWN], left=2)


def _show_renames(renames: dict[str, str]) -> None:
    from upstander_detector.files.labels import ANY_OF

    if renames:
        stdout.print()
        rows = [(old, new.replace(ANY_OF, " or ") or "(no label)") for old, new in renames.items()]
        print_table(("In the file", "Read as"), rows[:_SHOWN], left=2)


@app.command()
def settle(
    site: Annotated[Path, typer.Argument(help="This site's folder.")],
    file: File,
    text_column: options.TextColumn = None,
    label_column: options.LabelColumn = None,
    author_column: options.AuthorColumn = None,
    encoding: options.Encoding = None,
) -> None:
    """Tell a site that its export's format has changed, and that this file shows the new one."""
    from upstander_client.site.file_format import settle_again
    from upstander_common.formats.folders import SiteSettings

    SiteSettings.of(site)
    columns = options.columns(text_column, label_column, author_column, encoding, None)
    stdout.print(printable(f"{site} now reads its file as: {settle_again(site, file, columns)}."))
    stdout.print(
        "A message is known by its text. If the new export spells old messages differently, "
        "they count as new ones, and the ε printed does not cover both spellings together."
    )


@app.command()
def split(
    file: File,
    out: options.Out,
    sites: Annotated[int, typer.Option(min=1, max=10_000, help="How many shards.")] = 20,
    alpha: Annotated[
        float | None, typer.Option(help="Dirichlet label skew; lower is more uneven. 0.5 if unset.")
    ] = None,
    iid: Annotated[bool, typer.Option("--iid", help="Give every shard the same mix.")] = False,
    seed: Annotated[int, typer.Option(min=0)] = 42,
    text_column: options.TextColumn = None,
    label_column: options.LabelColumn = None,
    label_map: options.LabelMap = None,
    author_column: options.AuthorColumn = None,
    encoding: options.Encoding = None,
) -> None:
    """Deal a file's usable rows into one CSV file for each site."""
    from upstander.simulation.corpus import read_training_files
    from upstander_common.formats.files import check_unused
    from upstander_common.formats.folders import site_names
    from upstander_detector.files.split import shards, write_csv

    if iid and alpha is not None:
        raise UpstanderError("give --iid or --alpha, not both.")
    if alpha is not None and not 0 < alpha < 1e9:
        raise UpstanderError("--alpha must be a number above 0.")
    check_unused(out)
    columns = options.columns(text_column, label_column, author_column, encoding, label_map)
    (cleaned,) = read_training_files([file], columns, bool(author_column))
    stdout.print(f"{file}: {cleaned.summary}.")
    out.mkdir(parents=True, exist_ok=True)
    dealt = shards(cleaned.examples, sites, None if iid else alpha or 0.5, seed)
    for name, shard in zip(site_names(sites), dealt, strict=True):
        write_csv(out / f"{name}.csv", shard, bool(author_column))
        stdout.print(f"{out / name}.csv: {len(shard):,} rows")


app.command()(fetch)
