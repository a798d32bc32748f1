"""`build-starter`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from upstander.cli import options
from upstander.cli.output import printable, stderr, stdout
from upstander_common.errors import UpstanderError


def build_starter(
    out: options.Out,
    name: Annotated[
        str,
        typer.Argument(help="starter, starter-ensemble, starter-large or starter-multilingual."),
    ] = "starter",
    data: Annotated[
        Path, typer.Option(metavar="DIR", help="The folder that `data fetch starter` wrote.")
    ] = Path("data/starter"),
    encoder: Annotated[
        str | None, typer.Option(metavar="NAME|DIR", help="Another encoder, such as a larger one.")
    ] = None,
    passes: Annotated[
        float, typer.Option(min=0.001, max=100, help="Train on this many times the rows.")
    ] = 1.0,
    learning_rate: Annotated[
        float | None, typer.Option(min=1e-7, max=0.01, help="The recipe's, or 5e-5 with --encoder.")
    ] = None,
    work: Annotated[
        Path | None, typer.Option(metavar="DIR", help="For checkpoints. OUT.work if unset.")
    ] = None,
    device: options.Device = None,
) -> None:
    """Rebuild a starter from the public corpora. Run it again to go on after a stop."""
    from upstander.starter.recipes import ENSEMBLE, MEMBERS, RECIPES

    if name not in (*RECIPES, ENSEMBLE):
        raise UpstanderError(
            f"the starter must be {', '.join(RECIPES)} or {ENSEMBLE}, not {name!r:.40}."
        )
    if name == ENSEMBLE and (encoder or learning_rate):
        raise UpstanderError("--encoder and --learning-rate are for one starter, not an ensemble.")
    work = work or Path(f"{out.resolve()}.work")
    if work.resolve().is_relative_to(out.resolve()):
        raise UpstanderError("--work must be outside --out.")

    from upstander.starter.build import Builder
    from upstander_detector.torch.device import best_device

    builder = Builder(data, work, best_device(), stderr.print)
    if name == ENSEMBLE:
        builder.write_ensemble([member.times(passes) for member in MEMBERS], out)
    else:
        recipe = (RECIPES[name].on(encoder) if encoder else RECIPES[name]).times(passes)
        builder.write(replace(recipe, learning_rate=learning_rate or recipe.learning_rate), out)
    stdout.print(printable(f"Wrote {out}. Use it as any --model. You may delete {work}."))
