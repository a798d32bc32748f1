"""`simulate` and `init`."""

import shlex
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from upstander.cli import compose, enrol, invite, operate, options, parties
from upstander.cli.output import print_json, printable, stderr, stdout
from upstander.cli.summary import show_summary
from upstander_common.errors import UpstanderError
from upstander_common.task import canonical

# A simulation notices a dead process at once, and its clients queue for the same cores.
_NO_HURRY = {
    f"federation.{wait}": 86_400
    for wait in ("deadline", "start_timeout", "prepare_timeout", "rejoin_timeout")
}


class RuntimeName(StrEnum):
    PROCESSES = "processes"
    DOCKER = "docker"


def register(app: typer.Typer) -> None:
    app.command(rich_help_panel="Try it")(simulate)
    for command in (init, invite.invite, invite.admit, invite.join, parties.server, parties.client):
        app.command(rich_help_panel="Run a federation")(command)
    app.add_typer(enrol.app, name="enrol", rich_help_panel="Run a federation")
    app.add_typer(compose.app, name="compose", hidden=True)
    for tool in (operate.doctor, operate.health, operate.report, operate.download):
        app.command(rich_help_panel="Look after a federation")(tool)


def simulation_defaults(labels: list[str], validated: bool) -> dict[str, Any]:
    return _NO_HURRY | {"model.labels": labels} | ({"evaluation.holdout": 0} if validated else {})


def simulate(
    data: Annotated[
        list[Path],
        typer.Option(metavar="FILE", help="One file to split among the sites, or one for each."),
    ],
    out: options.Out,
    more: Annotated[list[Path] | None, typer.Argument(hidden=True, metavar="")] = None,
    val: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Public data for the validation curve.")
    ] = None,
    test: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Data to score the final model on.")
    ] = None,
    cache: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep encoded messages here, for later runs.")
    ] = None,
    seeded: Annotated[
        bool, typer.Option("--seeded", help="Repeatable noise. The model then has no guarantee.")
    ] = False,
    baselines: Annotated[
        bool,
        typer.Option("--baselines", help="Compare each site's choices, from alone to pooled."),
    ] = False,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on with the run in --out, if it holds one.")
    ] = False,
    runtime: Annotated[
        RuntimeName, typer.Option(help="Local processes, or a container for each party.")
    ] = RuntimeName.PROCESSES,
    device: options.Device = None,
    as_json: options.Json = False,
    preset: options.Preset = None,
    plan: options.PlanFile = None,
    overrides: options.Overrides = None,
    text_column: options.TextColumn = None,
    label_column: options.LabelColumn = None,
    label_map: options.LabelMap = None,
    author_column: options.AuthorColumn = None,
    encoding: options.Encoding = None,
) -> None:
    """Run a whole federation on this machine, with real processes and connections."""
    from upstander.provision.draft import Draft
    from upstander.simulation.corpus import Corpus
    from upstander.simulation.folder import is_ours
    from upstander_common.formats.files import check_unused

    if runtime == "docker" and device in ("cuda", "mps"):
        raise UpstanderError("--runtime docker gives its containers no GPU. Leave one of them out.")
    if not resume and is_ours(out):
        raise UpstanderError(
            f"{out} is already in use, by a simulation. Add --resume to go on with it, "
            "or give --out a new or empty folder."
        )
    if not (resume and out.is_dir()):
        check_unused(out)
    draft, files = Draft.load(preset, plan, overrides or ()), [*data, *(more or [])]
    options.author_column_needs_author_unit(author_column, draft.get("privacy.unit"))
    split = draft.get("federation.split")
    validated, tested = (
        bool(given or (isinstance(split, list) and len(split) == 3 and split[place]))
        for place, given in ((1, val), (2, test))
    )
    if draft.get("federation.patience") and not validated:
        raise UpstanderError(
            "federation.patience stops on the validation curve, so it needs --val."
        )
    if draft.get("model.fusion") in ("weighted", "stacking") and not validated:
        raise UpstanderError("this model.fusion is fitted on public data, so it needs --val.")
    if len(files) > 1:
        draft = draft.with_sites(len(files), "one site for each --data file")
    columns = options.columns(text_column, label_column, author_column, encoding, label_map)
    corpus = Corpus.read(files, val, test, columns, draft.get("privacy.unit") == "author")
    meanings = draft.get("model.meanings")
    meant = set(map(canonical, meanings)) if isinstance(meanings, dict) else set()
    labels = [label for label in corpus.labels if label not in meant]
    draft = draft.with_defaults(simulation_defaults(labels, validated and not baselines))
    checked = options.plan_with_harmless_labels(draft)
    if baselines and not (tested or checked.evaluation.holdout):
        raise UpstanderError("--baselines needs rows to compare on: --test, or evaluation.holdout.")
    harmless = ", ".join(checked.model.harmless_labels) or "none"
    stderr.print(printable(f"Labels: {', '.join(checked.model.labels)}. Harmless: {harmless}."))

    from upstander.simulation import run

    try:
        summary = run.simulate(
            *(corpus, checked, out, stderr, cache, seeded),
            docker=runtime == "docker",
            compare=baselines,
        )
    except (KeyboardInterrupt, SystemExit):
        if is_ours(out):
            stderr.print("Stopped. To go on from here, add --resume to the same command.")
        raise
    if as_json:
        print_json(summary)
        return
    show_summary(summary, out)
    stdout.print(f"The report is {out / 'report.html'}.")
    stdout.print(f'Next: upstander explain --model {shlex.quote(str(out / "model"))} "a message"')


def init(
    out: options.Out,
    names: Annotated[
        list[str] | None, typer.Argument(metavar="NAME...", help="The sites to invite.")
    ] = None,
    sites: Annotated[
        int | None,
        typer.Option(min=1, help="How many sites train. With no names, their keys are made here."),
    ] = None,
    host: Annotated[str, typer.Option(help="Where sites reach the server.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65_535)] = 7441,
    public_site: Annotated[
        bool, typer.Option("--public-site", help="Add a site that validates on public data.")
    ] = False,
    enrolling: Annotated[
        bool, typer.Option("--enrol", help="With --sites: make no keys, and invite them later.")
    ] = False,
    preset: options.Preset = None,
    plan: options.PlanFile = None,
    overrides: options.Overrides = None,
) -> None:
    """Create a federation, and write an invitation for each site that is named."""
    from upstander.provision.draft import Draft
    from upstander.provision.invitations import check_names
    from upstander_common.formats.files import check_unused

    check_unused(out)
    check_names(names := names or [])
    if not (names or sites):
        raise UpstanderError("name the sites to invite, as in: init --out DIR northgate riverside")
    if sites and sites < len(names):
        raise UpstanderError(f"--sites is {sites}, but {len(names)} sites are named.")
    draft = Draft.load(preset, plan, overrides or ()).with_queue_labels()
    draft = draft.with_sites(sites or len(names), "--sites" if sites else "the list of names")
    draft = draft.with_defaults({"evaluation.holdout": 0} if public_site else {})
    checked = options.plan_with_harmless_labels(draft)

    from upstander.provision.folders import provision
    from upstander.provision.resolve import resolve
    from upstander_common.formats.model_folder import guarantee

    resolved = resolve(checked)
    provision(out, resolved, host, port, public_site, enrolling or bool(names))
    stdout.print(guarantee(resolved))
    stdout.print(printable(f"Labels: {', '.join(resolved.model.labels)}."))
    if names:
        invite.invite(out, names)
        return
    if enrolling:
        stdout.print(f"Invite each site with:\n  upstander invite {shlex.quote(str(out))} NAME")
        return
    stdout.print(
        f"Give each site its own folder in {out} by a secure route, and keep "
        f"{out / 'authority'} away from the server's machine. Then run:\n"
        f"  upstander server {shlex.quote(str(out / 'server'))}\n"
        f"  upstander client {shlex.quote(str(out / 'site-01'))} --data FILE    (at each site)"
    )
