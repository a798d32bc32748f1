"""`doctor`, `health`, `report` and `download`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from rich.text import Text

from upstander.cli import options
from upstander.cli.output import print_json, printable, stdout
from upstander_common.errors import UpstanderError

Party = Annotated[Path, typer.Argument(metavar="DIR", help="The server's folder, or a site's.")]

_COLOURS = {"ok": "green", "warning": "yellow", "failed": "bold red", "skipped": "dim"}


def doctor(
    folder: Annotated[Path, typer.Argument(metavar="SITE", help="The site's folder.")],
    data: Annotated[Path | None, typer.Option(metavar="FILE", help="The site's messages.")] = None,
    as_json: options.Json = False,
    text_column: options.TextColumn = None,
    label_column: options.LabelColumn = None,
    label_map: options.LabelMap = None,
    author_column: options.AuthorColumn = None,
    encoding: options.Encoding = None,
) -> None:
    """Check that a site is ready to join. It spends nothing, and sends nothing of the data."""
    from upstander_common.formats.folders import SiteSettings

    SiteSettings.of(folder)

    from upstander_client.doctor.checks import examine

    findings = []
    for finding in examine(
        folder, data, options.columns(text_column, label_column, author_column, encoding, label_map)
    ):
        findings.append(finding)
        if not as_json:
            line = printable(f"{finding.check:12} {finding.detail} {finding.fix}".rstrip())
            stdout.print(Text(f"{finding.status:8}", _COLOURS[finding.status]) + Text(line))
    failed = [finding.check for finding in findings if finding.status == "failed"]
    if as_json:
        print_json({"ready": not failed, "checks": list(map(asdict, findings))})
    if failed:
        raise UpstanderError(f"this site is not ready to join: see {', '.join(failed)}.")


def health(folder: Party) -> None:
    """Exit with 0 if the server is serving: on this machine, or as a site reaches it."""
    from upstander_common.formats.folders import SERVER, ServerSettings

    if (folder / SERVER).is_file():
        from http.client import HTTPConnection, HTTPException

        address = ServerSettings.of(folder).status
        try:
            connection = HTTPConnection(address.host, address.port, timeout=10)
            connection.request("GET", "/healthz")
            if connection.getresponse().status != 200:
                raise HTTPException("another program has the port")
        except (OSError, HTTPException) as error:
            raise UpstanderError(f"no answer from {address.target} ({error}).") from None
    else:
        from upstander_client.transport.dial import check_health

        check_health(folder)
    stdout.print("The server is serving.")


def report(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="A run's folder, the server's, or a site's.")
    ],
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="DIR/report.html if unset.")
    ] = None,
) -> None:
    """Write a run's report, or a site's privacy report, as one HTML file."""
    from upstander_common.formats.folders import REPORT, SITE

    path = out or folder / REPORT
    path = path / REPORT if path.is_dir() else path
    if (folder / SITE).is_file():
        from upstander.reports.site import write_site_report

        write_site_report(folder, path)
    else:
        from upstander_server.monitoring.history import History
        from upstander_server.monitoring.page import write_report
        from upstander_server.monitoring.state import state_of

        write_report(history := History.read(folder), path)
        stdout.print(printable(state_of(history).text))
    stdout.print(f"Wrote {path}.")


def download(
    preset: options.Preset = None,
    plan: options.PlanFile = None,
    overrides: options.Overrides = None,
) -> None:
    """Fetch a plan's members into the Hugging Face cache, to carry to a site without the hub."""
    from upstander.provision.draft import Draft
    from upstander_detector.model.hub import locate
    from upstander_detector.model.starters import pretrained

    model = Draft.load(preset, plan, overrides or ()).plan().model
    for member in model.members:
        folder, _ = locate(*pretrained(member, model.revisions.get(member)))
        stdout.print(printable(f"{member}: {folder}"))
