"""`evaluate` and `calibrate`."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from upstander.cli import options
from upstander.cli.output import print_json, print_table, printable, scoring_a_file, stdout
from upstander_common.errors import UpstanderError
from upstander_common.formats.files import PLOT

Labelled = Annotated[Path, typer.Option(metavar="FILE", help="Labelled messages, or - for a pipe.")]

_SMALLEST_RATE = 1e-6


def evaluate(
    data: Labelled,
    model: options.Model = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw the reliability plot: PNG or SVG.")
    ] = None,
    as_json: options.Json = False,
    text_column: options.TextColumn = None,
    label_column: options.LabelColumn = None,
    label_map: options.LabelMap = None,
    group_column: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="The groups that each message is about. Found from identity terms if unset.",
            rich_help_panel="Reading files",
        ),
    ] = None,
    encoding: options.Encoding = None,
    device: options.Device = None,
) -> None:
    """Measure a model's accuracy, calibration and bias on labelled messages."""
    from upstander import Detector
    from upstander.verdicts import scoring
    from upstander_detector.evaluation.reliability import plot_reliability
    from upstander_detector.files.table import Table

    PLOT.check(plot)
    columns = options.columns(text_column, label_column, None, encoding, label_map)
    table = Table(data, replace(columns, group=group_column))
    with scoring_a_file():
        result = scoring.evaluate(Detector.load(model), table)
    if plot:
        plot_reliability(result, plot)
    (print_json if as_json else _show_evaluation)(result)


def calibrate(
    data: Labelled,
    model: options.Model = None,
    false_alarms: Annotated[
        str, typer.Option(metavar="SHARE", help="Flag at most this share of harmless messages.")
    ] = "2%",
    missed: Annotated[
        str, typer.Option(metavar="SHARE", help="Allow at most this share of harmful messages.")
    ] = "5%",
    as_json: options.Json = False,
    text_column: options.TextColumn = None,
    label_column: options.LabelColumn = None,
    label_map: options.LabelMap = None,
    encoding: options.Encoding = None,
    device: options.Device = None,
) -> None:
    """Fit this site's own confidence and thresholds, on messages that were not trained on."""
    from upstander.verdicts.calibrate import calibrate_site
    from upstander_detector.evaluation.fit import Targets
    from upstander_detector.model.starters import folder_of

    targets = Targets(_share("--false-alarms", false_alarms), _share("--missed", missed))
    columns = options.columns(text_column, label_column, None, encoding, label_map)
    with scoring_a_file():
        result = calibrate_site(folder_of(model), data, columns, targets)
    (print_json if as_json else _show_calibration)(result)


def _share(option: str, given: str) -> float:
    with suppress(ValueError):
        share = float(given.removesuffix("%")) / (100 if given.endswith("%") else 1)
        if _SMALLEST_RATE <= share < 1:
            return share
    raise UpstanderError(f"{option} must be a share between 0 and 1, such as 2% or 0.02.")


def _show_calibration(result: dict[str, Any]) -> None:
    stdout.print(
        f"Temperature {result['temperature']:.3g}, from {result['rows']:,} messages. "
        f"Calibration error went from {result['calibration_error_before']:.3f} "
        f"to {result['calibration_error']:.3f}."
    )
    _show_skipped(result["dropped"])
    review, flag = result["review"], result["flag"]
    if review < flag:
        stdout.print(f"Allow under a harm of {review:.4g}, review up to {flag:.4g}, flag the rest.")
    else:
        stdout.print(f"Flag from a harm of {flag:.4g}. That meets both targets with no review.")
    if result["tightened"]:
        stdout.print(
            "That is stricter than these messages need. Otherwise the model would allow plain "
            "abuse, or flag ordinary talk."
        )
    if result["personal"]:
        stdout.print("The site's personal model has been given the same error rates.")
    stdout.print("\nOn these messages:")
    _show_harm(result["harm"])
    stdout.print(printable(f"Saved in {result['path']}. Delete it to go back."))


def _show_evaluation(result: dict[str, Any]) -> None:
    stdout.print(f"Accuracy {result['accuracy']:.1%} on {result['rows']:,} rows.")
    _show_skipped(result["skipped"])
    keys = ("precision", "recall", "f1", "roc_auc", "pr_auc")
    rows = [
        [label, *(_figure(row[key]) for key in keys), f"{row['support']:,}"]
        for label, row in result["per_class"].items()
    ]
    means = [result.get(f"macro_{key}", result.get(key)) for key in keys]
    rows.append(["macro average", *map(_figure, means), f"{result['rows']:,}"])
    stdout.print()
    print_table(("Label", "Precision", "Recall", "F1", "ROC-AUC", "PR-AUC", "Rows"), rows)
    stdout.print()
    counts = zip(result["labels"], result["confusion"], strict=True)
    print_table(
        ("Truth \\ verdict", *map(str, range(1, len(result["labels"]) + 1))),
        ([f"{i} {label}", *map(str, row)] for i, (label, row) in enumerate(counts, 1)),
    )
    stdout.print()
    names = {
        "accuracy": "Accuracy",
        "macro_f1": "Macro F1",
        "calibration_error": "Calibration error",
    }
    _show_figures("Labels", names, result)
    _show_harm(result["harm"])
    _show_bias(result["bias"])


def _show_skipped(counts: dict[str, int]) -> None:
    for reason, count in counts.items():
        if count:
            stdout.print(f"Skipped {count:,} rows: {reason.replace('_', ' ')}.")


def _show_harm(figures: dict[str, Any]) -> None:
    names = {
        "auc": "ROC-AUC",
        "false_alarms": "Harmless messages flagged",
        "caught": "Harmful messages flagged",
        "missed": "Harmful messages allowed",
        "reviewed": "All messages sent to review",
    }
    _show_figures("Harm", names, figures)


def _show_bias(bias: dict[str, Any]) -> None:
    names = {"subgroup_auc": "Subgroup AUC", "bpsn_auc": "BPSN AUC", "bnsp_auc": "BNSP AUC"}
    rows = [
        [group, *(_figure(row[key]) for key in names), f"{row['rows']:,}", f"{row['harmful']:,}"]
        for group, row in bias["groups"].items()
        if any(row[key] is not None for key in names)
    ]
    if not rows:
        stdout.print("No group has enough messages to measure bias.")
        return
    _show_figures("Bias, mean over groups", names, bias)
    print_table(("Group", *names.values(), "Rows", "Harmful"), rows)


def _show_figures(title: str, names: dict[str, str], figures: dict[str, Any]) -> None:
    spans = {key: " to ".join(map(_figure, figures["intervals"][key] or [None])) for key in names}
    rows = ((name, _figure(figures[key]), spans[key]) for key, name in names.items())
    print_table((title, "Value", "95% interval"), rows)
    stdout.print()


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"
