"""A simulation's results in the terminal."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from upstander.cli.output import print_table, printable, stdout

if TYPE_CHECKING:
    from upstander_server.monitoring.baselines import Comparison


def show_summary(summary: dict[str, Any], out: Path) -> None:
    from upstander_common.formats.model_folder import round_up
    from upstander_server.monitoring.baselines import compared
    from upstander_server.monitoring.history import History
    from upstander_server.monitoring.state import state_of
    from upstander_server.monitoring.worth import answer
    from upstander_server.rounds.record import with_interval

    sites, history = summary["sites"].values(), History.read(out)
    if found := answer(history):
        stdout.print(printable(" ".join((found.sentence, *found.notes))))
    stdout.print(
        f"Trained for {summary['rounds']} rounds on {len(sites)} sites in "
        f"{summary['seconds']:.0f} s. "
        f"The largest update was {summary['largest_update_bytes']:,} bytes."
    )
    if not (state := state_of(history)).well:
        stdout.print(printable(state.text))
    spent = [site["epsilon"] for site in sites]
    if None not in spent:
        delta = next(iter(sites))["delta"]
        stdout.print(
            f"The most that any site spent: ε = {round_up(max(spent)):g} at δ = {delta:g}."
        )
    if own := summary["accuracy"]:
        stdout.print(f"{own['source'].capitalize()} accuracy: {with_interval(own)}.")
    if test := summary["test"]:
        stdout.print(
            f"Test accuracy: {test['accuracy']:.1%} on {test['rows']:,} rows, "
            f"macro F1 {test['macro_f1']:.3f}."
        )
    for comparison in compared(summary):
        show_comparison(comparison)


def show_comparison(found: "Comparison") -> None:
    """A site's intervals are on a line of their own, so that the table fits 80 columns."""
    rows = []
    for site in found.sites:
        cells = [score.written(0) if score else ("-", "") for score in site.scores]
        rows.append([site.name, f"{site.rows:,}", *(value for value, _ in cells)])
        rows.append([site.file or "", "", *(ends.replace(" to ", "-") for _, ends in cells)])
    stdout.print(f"\n{found.title}, with 95% intervals:")
    print_table(("Site", "Rows", *found.models), rows)
    for place, pair in enumerate(found.pairs):
        gains = ((site.name, site.gains[place]) for site in found.sites)
        listed = ", ".join(f"{name} {' '.join(x.written(1, '+'))}" for name, x in gains if x)
        stdout.print(f"{pair}, paired: {listed}.")
