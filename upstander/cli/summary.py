"""A simulation's results in the terminal."""

from pathlib import Path
from typing import Any

from upstander.cli.output import print_table, printable, stdout


def show_summary(summary: dict[str, Any], out: Path) -> None:
    from upstander_common.formats.model_folder import round_up
    from upstander_server.monitoring.baselines import comparisons
    from upstander_server.monitoring.history import History
    from upstander_server.monitoring.state import state_of

    sites = summary["sites"].values()
    stdout.print(
        f"Trained for {summary['rounds']} rounds on {len(sites)} sites in "
        f"{summary['seconds']:.0f} s. "
        f"The largest update was {summary['largest_update_bytes']:,} bytes."
    )
    if not (state := state_of(History.read(out))).well:
        stdout.print(printable(state.text))
    spent = [site["epsilon"] for site in sites]
    if None not in spent:
        delta = next(iter(sites))["delta"]
        stdout.print(
            f"The most that any site spent: ε = {round_up(max(spent)):g} at δ = {delta:g}."
        )
    if own := summary["accuracy"]:
        stdout.print(
            f"{own['source'].capitalize()} accuracy: {own['value']:.1%} ± {own['margin']:.1%}."
        )
    if test := summary["test"]:
        stdout.print(
            f"Test accuracy: {test['accuracy']:.1%} on {test['rows']:,} rows, "
            f"macro F1 {test['macro_f1']:.3f}."
        )
    for title, models, rows in comparisons(summary):
        stdout.print(f"\n{title}:")
        print_table(("Site", "Rows", *models), [[*map(printable, row)] for row in rows])
