"""`personalise`."""

from pathlib import Path
from typing import Annotated

import typer

from upstander.cli import options
from upstander.cli.output import print_json, print_table, printable, stderr, stdout


def personalise(
    data: Annotated[Path, typer.Option(metavar="FILE", help="This site's labelled messages.")],
    out: options.Out,
    model: options.Model = None,
    harmless: Annotated[
        list[str] | None,
        typer.Option(metavar="LABEL", help="A label that means no harm, if its name is unusual."),
    ] = None,
    feedback: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Where corrections are. By default, beside the model."),
    ] = None,
    as_json: options.Json = False,
    device: options.Device = None,
    text_column: options.TextColumn = None,
    label_column: options.LabelColumn = None,
    label_map: options.LabelMap = None,
    encoding: options.Encoding = None,
) -> None:
    """Fit a model to this site's own messages, without noise. The result is private."""
    from upstander.verdicts.personalise import personalised
    from upstander_common.formats.files import check_unused
    from upstander_detector.local.check import NAMES
    from upstander_detector.model.personal_folder import PRIVATE

    check_unused(out)
    columns = options.columns(text_column, label_column, None, encoding, label_map)
    with stderr.status("Fitting"):
        personal = personalised(model, data, columns, harmless or [], feedback, out)
    about, found = personal.about, personal.comparison
    if as_json:
        shown = about.model_dump(exclude={"sha256", "format", "built_on"})
        print_json({"path": str(out), **shown, "before": found.before, "after": found.after})
        return
    stdout.print(about.summary)
    if found.after:
        rows = (
            (NAMES[k][0].upper() + NAMES[k][1:], f"{found.before[k]:.1%}", f"{now:.1%}")
            for k, now in found.after.items()
        )
        stdout.print()
        print_table(("", "Before", "After"), rows)
        stdout.print(
            "\nYour messages were scored by cross-validation. The sentences are bundled ones, "
            "and are model-written."
        )
    stdout.print(printable(f"Wrote {out}: use it as any --model."))
    stdout.print(PRIVATE)
