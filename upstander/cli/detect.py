"""`predict` and `explain`, and the registration of every command that uses a model."""

import random
import threading
from collections.abc import Sequence
from dataclasses import asdict
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.progress import track
from rich.text import Text

from upstander.cli import options
from upstander.cli.explanations import show_drivers, show_finding
from upstander.cli.export import export
from upstander.cli.measure import calibrate, evaluate
from upstander.cli.output import print_json, printable, stderr, stdout
from upstander_common.errors import UpstanderError
from upstander_common.formats.files import EXPLANATION

if TYPE_CHECKING:
    from upstander.reports.explanation import Finding
    from upstander_detector.detector import Verdict
    from upstander_detector.files.table import Table
    from upstander_detector.text.readings import Reading

_ENGLISH = ("en",)
_ACTIONS = {
    "allow": ("ok     ", "green"),
    "review": ("review ", "yellow"),
    "flag": ("FLAGGED", "bold red"),
}


class Method(StrEnum):
    LIME = "lime"
    IG = "ig"


def register(app: typer.Typer) -> None:
    for command in (predict, evaluate, explain, calibrate, export):
        app.command(rich_help_panel="Use a model")(command)


def predict(
    texts: Annotated[list[str] | None, typer.Argument(metavar="[TEXT]...")] = None,
    model: options.Model = None,
    data: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Messages to score, or - for a pipe.")
    ] = None,
    device: options.Device = None,
    as_json: options.Json = False,
    text_column: options.TextColumn = None,
    encoding: options.Encoding = None,
) -> None:
    """Give a verdict on each message, one line each, in order."""
    from upstander_detector.files.header import Columns
    from upstander_detector.files.table import Row, Table

    if bool(texts) == bool(data):
        raise UpstanderError("give either messages or --data FILE.")
    given = [Row(number, text) for number, text in enumerate(texts or [], 1)]
    rows = Table(data, Columns(text_column, encoding=encoding), labelled=False) if data else given

    from upstander_detector.text.language import in_language

    # If the message needs the language identifier, that loads beside the model and not after it.
    if given:
        threading.Thread(target=in_language, args=(given[0].text,)).start()

    from upstander import Detector
    from upstander.verdicts.scoring import verdicts

    detector, foreign = Detector.load(model), False
    for row, verdict in verdicts(detector, rows):
        foreign |= not verdict.in_language
        if as_json:
            print_json(vars(verdict))
        else:
            show_verdict(row.message if data else row.text, verdict, detector.languages)
    if foreign:
        _warn_of_language(detector.languages)


def explain(
    text: Annotated[str | None, typer.Argument(help="One message.")] = None,
    model: options.Model = None,
    data: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Find the words that drive each label here.")
    ] = None,
    sample: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Explain only N rows of --data.")
    ] = None,
    method: Annotated[Method, typer.Option(help="LIME, or Integrated Gradients.")] = Method.LIME,
    attribute: Annotated[
        str | None, typer.Option(metavar="NAME", help="Explain an attribute, such as threat.")
    ] = None,
    perturbations: Annotated[
        int | None,
        typer.Option(metavar="N", help="Run the lime package on N copies. It is slower."),
    ] = None,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a page too.")] = None,
    device: options.Device = None,
    as_json: options.Json = False,
    text_column: options.TextColumn = None,
    encoding: options.Encoding = None,
) -> None:
    """Show which words drove a verdict, or drive each label over a file."""
    from upstander_detector.files.header import Columns
    from upstander_detector.files.table import Table

    if (text is None) == (data is None):
        raise UpstanderError("give either a message or --data FILE.")
    if sample and not data:
        raise UpstanderError("--sample needs --data FILE.")
    EXPLANATION.check(html)
    columns = Columns(text_column, encoding=encoding)
    texts = _messages(Table(data, columns, labelled=False)) if data else []

    from upstander import Detector
    from upstander.reports.explanation import Finding, drivers_page, verdict_page
    from upstander_detector.explain.drivers import drivers

    detector = Detector.load(model)
    explained = partial(
        detector.explain, method=method, attribute=attribute, perturbations=perturbations
    )
    if text is None:
        texts = _sample(texts, sample, detector.model.rules.reading)
        shown = track(texts, "Explaining", console=stderr, disable=not stderr.is_terminal)
        table = drivers(map(explained, shown), [attribute] if attribute else detector.labels)
        result = {"rows": len(texts), "labels": {k: asdict(row) for k, row in table.items()}}
        page, show = partial(drivers_page, table, detector.harmless), partial(show_drivers, table)
    else:
        found = explained(text)
        result = asdict(found)
        finding = Finding.of(detector, text, found, bool(attribute))
        page = partial(verdict_page, text, finding)
        show = partial(_show_both, text, finding, detector.languages)
    if html:
        EXPLANATION.write(html, page())
    if as_json:
        print_json(result)
    else:
        show()


def _messages(table: "Table") -> list[str]:
    """The distinct messages, as they were written."""
    from upstander_detector.files.clean import clean

    texts = [e.row.text for e in clean(row.relabelled("any") for row in table).examples]
    if not texts:
        raise UpstanderError(f"{table.name}: no row has a message to explain.")
    return texts


def _sample(texts: list[str], size: int | None, reading: "Reading") -> list[str]:
    """It is the same each time, and has none in which this model finds nothing to read."""
    from upstander_detector.text.readings import read

    chosen = random.Random(0).sample(texts, size) if size and size < len(texts) else texts
    return [text for text in chosen if read(text, reading).own.text]


def show_verdict(text: str, verdict: "Verdict", languages: Sequence[str] = _ENGLISH) -> None:
    width = max(map(len, verdict.scores))
    shown = text if len(text) <= 100 else text[:99] + "…"
    if not verdict.in_language:
        shown = f"({'not English' if languages == _ENGLISH else 'another language'}) {shown}"
    line = f"  harm {verdict.harm:.2f}  {verdict.label:{width}}  {shown}"
    found, action = f"  {_likely_attributes(verdict)}".rstrip(), _ACTIONS[verdict.action]
    if stdout.is_terminal:
        stdout.print(Text.assemble(action, printable(line), (found, "cyan")))
    else:  # Rich would take a tenth as long as the verdict did.
        print(action[0], printable(line), found, sep="")


def _likely_attributes(verdict: "Verdict") -> str:
    shown = [f"{name} {score:.2f}" for name, score in verdict.likely.items()]
    shown += ["by what it quotes"] * verdict.by_quotation
    return f"[{', '.join(shown)}]" if shown else ""


def _warn_of_language(languages: Sequence[str]) -> None:
    if languages == _ENGLISH:
        stderr.print(
            "This model reads only English, so its scores for other languages mean little. "
            "Try --model starter-multilingual."
        )
    else:
        stderr.print("Scores mean little in a language that this model does not read.")


def _show_both(text: str, finding: "Finding", languages: Sequence[str]) -> None:
    show_verdict(text, finding.verdict, languages)
    stdout.print()
    show_finding(text, finding)
    if not finding.verdict.in_language:
        _warn_of_language(languages)
