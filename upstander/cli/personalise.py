"""`personalise`."""

from pathlib import Path
from typing import Annotated

import typer

from upstander.cli import options
from upstander.cli.output import print_json, printable, stderr, stdout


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
    from upstander_detector.model.personal_folder import PRIVATE

    check_unused(out)
    columns = options.columns(text_column, label_column, None, encoding, label_map)
    with stderr.status("Fitting"):
        personal = personalised(model, data, columns, harmless or [], feedback)
    personal.save(out)
    if as_json:
        print_json({"path": str(out)} | personal.about.model_dump(exclude={"sha256", "format"}))
        return
    stdout.print(printable(f"{personal.about.summary} Wrote {out}: use it as any --model."))
    stdout.print(PRIVATE)
