"""`predict`, `evaluate` and `explain`."""

from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.text import Text

from upstander.cli import options
from upstander.cli.output import print_json, print_table, printable, stdout
from upstander_common.errors import UpstanderError

if TYPE_CHECKING:
    from upstander_client.detector import Explanation, Verdict

_WORDS_SHOWN = 8


class Method(StrEnum):
    LIME = "lime"


def register(app: typer.Typer) -> None:
    for command in (predict, evaluate, explain):
        app.command(rich_help_panel="Use a model")(command)


def predict(
    model: options.ModelFolder,
    texts: Annotated[list[str] | None, typer.Argument(metavar="[TEXT]...")] = None,
    data: Annotated[Path | None, typer.Option(metavar="FILE", help="Messages to score.")] = None,
    as_json: options.Json = False,
    text_column: options.TextColumn = None,
    encoding: options.Encoding = None,
) -> None:
    """Give a verdict on each message, one line each, in order."""
    from upstander_client.data.header import Columns
    from upstander_client.data.table import Row, Table

    if bool(texts) == bool(data):
        raise UpstanderError("give either messages or --data FILE.")
    given = [Row(number, text) for number, text in enumerate(texts or [], 1)]
    rows = Table(data, Columns(text_column, encoding=encoding), labelled=False) if data else given

    from upstander import Detector
    from upstander.scoring import verdicts

    for row, verdict in verdicts(Detector.load(model), rows):
        if as_json:
            print_json(asdict(verdict))
        else:
            show_verdict(row.text, verdict)


def evaluate(
    model: options.ModelFolder,
    data: Annotated[Path, typer.Option(metavar="FILE", help="Labelled messages.")],
    as_json: options.Json = False,
    text_column: options.TextColumn = None,
    label_column: options.LabelColumn = None,
    encoding: options.Encoding = None,
) -> None:
    """Measure a model on labelled messages."""
    from upstander_client.data.header import Columns
    from upstander_client.data.table import Table

    table = Table(data, Columns(text_column, label_column, encoding=encoding))

    from upstander import Detector, scoring

    result = scoring.evaluate(Detector.load(model), table)
    (print_json if as_json else _show_evaluation)(result)


def explain(
    model: options.ModelFolder,
    text: Annotated[str, typer.Argument(help="One message.")],
    method: Annotated[Method, typer.Option(help="How to explain.")] = Method.LIME,
    as_json: options.Json = False,
) -> None:
    """Show which words drove a verdict."""
    from upstander import Detector

    explanation = Detector.load(model).explain(text)
    if as_json:
        print_json(asdict(explanation))
    else:
        show_explanation(text, explanation)


def show_verdict(text: str, verdict: "Verdict") -> None:
    width = max(map(len, verdict.scores))
    shown = text if len(text) <= 100 else text[:99] + "…"
    flag = Text("FLAGGED", "bold red") if verdict.flagged else Text("ok     ", "green")
    line = f"  harm {verdict.harm:.2f}  {verdict.label:{width}}  {shown}"
    stdout.print(flag + Text(printable(line)))


def show_explanation(text: str, explanation: "Explanation") -> None:
    words = explanation.words[:_WORDS_SHOWN]
    largest = max((abs(word.weight) for word in words), default=0) or 1
    marked = Text(printable(text))
    for word in words:
        if abs(word.weight) >= largest / 5:
            colour = "red" if word.weight > 0 else "blue"
            marked.stylize(f"bold underline {colour}", word.start, word.end)
    stdout.print(marked)
    stdout.print(printable(f"Verdict: {explanation.label}. LIME's fit: R² = {explanation.r2:.2f}."))
    rows = [
        (
            w.word,
            ("+" if w.weight > 0 else "-") * round(20 * abs(w.weight) / largest),
            f"{w.weight:+.3f}",
        )
        for w in words
    ]
    print_table(("Word", "For (+) or against (-)", "Weight"), rows, left=2)


def _show_evaluation(result: dict[str, Any]) -> None:
    def figures(*values: float | None) -> list[str]:
        return ["-" if value is None else f"{value:.3f}" for value in values]

    stdout.print(f"Accuracy {result['accuracy']:.1%} on {result['rows']:,} rows.")
    for reason, count in result["skipped"].items():
        stdout.print(f"Skipped {count:,} rows: {reason.replace('_', ' ')}.")
    keys = ("precision", "recall", "f1", "roc_auc", "pr_auc")
    rows = [
        [label, *figures(*(row[key] for key in keys)), f"{row['support']:,}"]
        for label, row in result["per_class"].items()
    ]
    means = [result.get(f"macro_{key}", result.get(key)) for key in keys]
    rows.append(["macro average", *figures(*means), f"{result['rows']:,}"])
    stdout.print()
    print_table(("Label", "Precision", "Recall", "F1", "ROC-AUC", "PR-AUC", "Rows"), rows)
    stdout.print()
    counts = zip(result["labels"], result["confusion"], strict=True)
    print_table(
        ("Truth \\ verdict", *map(str, range(1, len(result["labels"]) + 1))),
        ([f"{i} {label}", *map(str, row)] for i, (label, row) in enumerate(counts, 1)),
    )
