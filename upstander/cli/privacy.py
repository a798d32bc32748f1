"""`privacy`: what a site has spent, or what a plan would cost."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from upstander.cli import options
from upstander.cli.output import print_json, print_table, printable, stdout
from upstander_common.errors import UpstanderError

_RECENT = 10
_VERDICTS = {
    "signal": "the signal outweighs the noise",
    "weak": "the shared model gains a little on the starter",
    "noise": "noise drowns the signal, and the shared model stays close to the starter",
}


def privacy(
    folder: Annotated[
        Path | None, typer.Argument(help="A site's folder. Leave it out to cost a plan.")
    ] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="List all that left the site, not only the latest.")
    ] = False,
    rows: Annotated[
        str | None,
        typer.Option(
            metavar="N[,N...]", help="For a plan: each site's messages, or a typical one's."
        ),
    ] = None,
    as_json: options.Json = False,
    preset: options.Preset = None,
    plan: options.PlanFile = None,
    overrides: options.Overrides = None,
) -> None:
    """Show what a site has spent and sent, what a plan would cost, or the two together."""
    from upstander.provision.draft import Draft
    from upstander_common.formats.folders import SiteSettings

    if folder:
        SiteSettings.of(folder)
        if rows:
            raise UpstanderError("--rows is for a plan by itself. Leave the site's folder out.")

        from upstander_client.privacy.statement import statement

        result = statement(folder)
        if preset or plan or overrides:
            from upstander.reports.forecast import site_forecast

            result["forecast"] = site_forecast(folder, preset, plan, overrides or ())
        if as_json:
            print_json(result)
        else:
            _show_statement(result, everything)
        return
    sizes, draft = _sizes(rows), Draft.load(preset, plan, overrides or ())
    sized = draft.with_sites(len(sizes), "--rows") if sizes[1:] else draft
    drafted = sized.plan()

    from upstander.reports.signal import outlook
    from upstander_client.privacy.statement import forecast

    result = forecast(drafted) | {"outlook": outlook(sized, sizes)}
    (print_json if as_json else _show_forecast)(result)


def _sizes(rows: str | None) -> list[int]:
    parts = [part.strip() for part in rows.split(",")] if rows else []
    # 1,000 is one number to most people, and a site of 000 messages is none.
    if not all(re.fullmatch(r"[1-9]\d{0,8}", part) for part in parts):
        raise UpstanderError("--rows takes whole numbers with no separator, as in 300,1200,800.")
    return [*map(int, parts)]


def _epsilon(value: float | None) -> str:
    from upstander_common.formats.model_folder import round_up

    return "unbounded" if value is None else f"{round_up(value):g}"


def _show_cost(result: dict[str, Any], verb: str) -> None:
    if result["epsilon"] is None:
        stdout.print("No privacy guarantee: data is released without secret noise.")
        return
    stdout.print(
        f"The most exposed {result['unit']} {verb} ε = {_epsilon(result['epsilon'])} "
        f"at δ = {result['delta']:g}."
    )
    if result["epsilon_if_sum_broken"] != result["epsilon"]:
        server, peer, broken = (
            _epsilon(result[f"epsilon_{key}"])
            for key in ("against_server", "against_peer", "if_sum_broken")
        )
        stdout.print(
            f"Against the server by itself ε = {server}. Against another site, which knows its own "
            f"share of the noise, ε = {peer}."
        )
        stdout.print(f"That relies on the secure sum. If it were broken, ε = {broken}.")


def _show_events(events: Sequence[dict[str, Any]]) -> None:
    rows = [
        (f"{e['noise_multiplier']:.4g}", f"{e['sample_rate']:.4g}", f"{e['steps']:,}")
        for e in events
    ]
    stdout.print()
    print_table(("Noise multiplier", "Sample rate", "Steps"), rows, left=0)


def _show_forecast(result: dict[str, Any]) -> None:
    _show_cost(result, "would spend at most")
    stdout.print(f"A site joins at most {result['rounds_per_site']} rounds.")
    stdout.print("The rows are the label count, then the steps of each phase.")
    _show_events(result["events"])
    if result["epsilon"] is not None:
        _show_outlook(result["outlook"])


def _show_outlook(outlook: dict[str, Any]) -> None:
    stdout.print(
        f"\nThe signal outweighs the noise from about {outlook['rows_needed']:,} messages a site."
    )
    if "verdict" not in outlook:
        stdout.print("Give --rows to see what your own sites can expect.")
        return
    stdout.print(f"At these sizes {_VERDICTS[outlook['verdict']]}.")
    for remedy in outlook["would_help"]:
        even = "Even with" if remedy["verdict"] == outlook["verdict"] else "With"
        stdout.print(f"{even} --set {remedy['set']}, {_VERDICTS[remedy['verdict']]}.")


def _show_next_run(forecast: dict[str, Any], unit: str) -> None:
    stdout.print(f"\nThis plan costs ε = {_epsilon(forecast['run_epsilon'])} by itself.")
    stdout.print(forecast["words"])
    if forecast["sitting_out"]:
        stdout.print(f"{forecast['sitting_out']:,} {unit}s cannot afford it, and would sit it out.")
    if forecast["refusal"]:
        stdout.print(printable(f"The policy would refuse it: {forecast['refusal']}."))


def _show_statement(result: dict[str, Any], everything: bool) -> None:
    _show_cost(result, "has spent")
    if result["assumes_honest_server"]:
        stdout.print("That assumes an honest server: on Flower's runtime it sent this site's code.")
    if result["epsilon"] is not None:
        left = int(result["epsilon_left"] * 1000) / 1000
        stdout.print(f"That leaves {left:g} of its lifetime ε of {result['lifetime_epsilon']:g}.")
    if result["servers_bound"] and result["runs"][1:]:
        stdout.print(
            "The site's figure is the one that counts. The server's, "
            f"ε ≤ {_epsilon(result['servers_bound'])}, is only a bound: it has no ledger, and so "
            "adds up the runs behind its latest model as if every message were in all of them."
        )
    if "forecast" in result:
        _show_next_run(result["forecast"], result["unit"])
        return
    sent = result["sent"]
    if not sent:
        stdout.print("Nothing has left this site.")
        return
    _show_events(result["events"])
    stdout.print()
    runs = [(r["run"], r["started"], r["mode"], _epsilon(r["epsilon"])) for r in result["runs"]]
    print_table(("Run", "Started", "Mode", "ε alone"), runs, left=3)
    by_kind: dict[str, list[int]] = {}
    for item in sent:
        by_kind.setdefault(item["kind"], []).append(item["bytes"])
    stdout.print()
    totals = [(kind, f"{len(sizes):,}", f"{sum(sizes):,}") for kind, sizes in by_kind.items()]
    print_table(("All that left this site", "Times", "Bytes"), totals)
    shown = sent if everything else sent[-_RECENT:]
    stdout.print()
    rows = [(s["time"], s["kind"], str(s["round"] or ""), f"{s['bytes']:,}") for s in shown]
    print_table(("When", "What", "Round", "Bytes"), rows, left=2)
    if len(shown) < len(sent):
        stdout.print(f"The latest {len(shown)} of {len(sent):,}. --all lists every one.")
