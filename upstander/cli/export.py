"""`export`."""

from typing import Annotated

import typer

from upstander.cli import options
from upstander.cli.output import printable, stderr, stdout


def export(
    out: options.Out,
    model: options.Model = None,
    int8: Annotated[
        bool, typer.Option("--int8", help="About a quarter of the size, with scores close by.")
    ] = False,
    with_calibration: Annotated[
        bool,
        typer.Option(
            "--with-calibration", help="Include this site's calibration, which no ε covers."
        ),
    ] = False,
    private: Annotated[
        bool, typer.Option("--private", help="Allow a personal model, which no ε covers.")
    ] = False,
) -> None:
    """Write the model as one ONNX file, which runs without torch or the network."""
    from upstander_detector.export import write
    from upstander_detector.model.starters import folder_of

    with stderr.status("Exporting"):
        check = write.export(folder_of(model), out, int8, with_calibration, private)
    size = sum(file.stat().st_size for file in out.iterdir())
    stdout.print(printable(f"Wrote {out} ({size / 1e6:,.0f} MB). Use it as any --model."))
    stdout.print(
        f"It gave the original's label to {check.same_label} of {check.messages} test sentences, "
        f"and the largest gap in a score was {check.largest_gap:.2g}."
    )
