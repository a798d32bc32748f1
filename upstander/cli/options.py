"""Options that several commands share."""

import os
import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from upstander_common.errors import UpstanderError
from upstander_detector.model import compute

if TYPE_CHECKING:
    from upstander.provision.draft import Draft
    from upstander_common.plan import Plan
    from upstander_detector.files.header import Columns


def _in_panel(panel: str, name: str, metavar: str, text: str) -> object:
    return typer.Option(name, metavar=metavar, help=text, rich_help_panel=panel, show_default=False)


def _column(role: str) -> object:
    text = f"The {role} column's name, as in data.{role}, or its number if there is no header."
    text += " Several 0/1 columns go with commas between." * (role == "label")
    return _in_panel("Reading files", f"--{role}-column", "NAME", text)


class DeviceName(StrEnum):
    AUTO = "auto"
    CPU = "cpu"
    CUDA = "cuda"
    MPS = "mps"


def _choose_device(name: str | None) -> None:
    if name:
        os.environ[compute.DEVICE] = str(name)


Device = Annotated[
    DeviceName | None,
    typer.Option(
        callback=_choose_device,
        show_default=False,
        help="By default training takes a GPU if there is one, and verdicts the CPU.",
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON and nothing else.")]
JsonLogs = Annotated[bool, typer.Option("--json-logs", help="Log one JSON object on each line.")]
Out = Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder to write to.")]
Model = Annotated[
    str | None,
    typer.Option(
        "--model",
        metavar="DIR|NAME",
        help="A model's folder, or starter (default), starter-ensemble or starter-multilingual.",
    ),
]
ModelFolder = Annotated[Path, typer.Option("--model", metavar="DIR", help="A trained model.")]

TextColumn = Annotated[str | None, _column("text")]
LabelColumn = Annotated[str | None, _column("label")]
AuthorColumn = Annotated[str | None, _column("author")]
LabelMap = Annotated[
    Path | None,
    _in_panel("Reading files", "--label-map", "FILE", "Renames labels. Columns: from, to, file."),
]
Encoding = Annotated[
    str | None,
    _in_panel("Reading files", "--encoding", "NAME", "Such as cp1252. Detected if unset."),
]

Preset = Annotated[
    str | None, _in_panel("Plan", "--preset", "NAME", "default, edge, classic, or a paper's.")
]
PlanFile = Annotated[Path | None, _in_panel("Plan", "--plan", "FILE", "A plan in TOML.")]
Overrides = Annotated[
    list[str] | None, _in_panel("Plan", "--set", "KEY=VALUE", "Change one setting. Repeatable.")
]


def columns(
    text: str | None,
    label: str | None,
    author: str | None,
    encoding: str | None,
    renames: Path | None,
) -> "Columns":
    from upstander_detector.files.header import Columns
    from upstander_detector.files.label_map import with_label_map

    return with_label_map(Columns(text, label, author, encoding), renames)


def plan_with_harmless_labels(draft: "Draft") -> "Plan":
    """If no label has a usual harmless name, ask at a terminal and refuse anywhere else."""
    plan = draft.plan()
    if plan.model.harmless is not None or plan.model.harmless_labels:
        return plan
    labels = ", ".join(plan.model.labels)
    if not (sys.stdin and sys.stdin.isatty()):
        raise UpstanderError(
            f"which of the labels {labels} are harmless? Say so with --set model.harmless=LABEL, "
            "with commas between several, or --set model.harmless=[] if none is."
        )
    answer = typer.prompt(f"Which of {labels!r} are harmless? Use commas between several", err=True)
    return draft.with_defaults({"model.harmless": answer}).plan()


def author_column_needs_author_unit(column: str | None, unit: str) -> None:
    if column and unit != "author":
        raise UpstanderError(
            "--author-column has no effect while the privacy unit is the message. "
            'Set privacy.unit = "author" in the plan.'
        )
