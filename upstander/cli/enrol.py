"""`enrol`: joining with a key that never leaves the site, renewing, and revoking."""

import shlex
from datetime import timedelta
from pathlib import Path
from typing import Annotated

import typer

from upstander.cli.output import stdout

app = typer.Typer(help="Join with a site's own key; renew and revoke.", no_args_is_help=True)

SiteFolder = Annotated[Path, typer.Argument(metavar="SITE", help="The site's folder.")]
Federation = Annotated[Path, typer.Argument(metavar="DIR", help="The folder that init wrote.")]

_LIVE = "A server that runs from this folder follows within a second."


@app.command()
def request(
    folder: SiteFolder,
    name: Annotated[
        str | None, typer.Option(help="The site's name. The folder's if unset.")
    ] = None,
) -> None:
    """At a site: make a key, and a request to join or to renew."""
    from upstander.provision import enrolment

    code = enrolment.request(folder, name)
    stdout.print(
        f"Send {folder / enrolment.REQUEST} to the coordinator, and nothing else.\n"
        f"Read them its check code: {code}\n"
        f"When the kit comes back:\n  upstander enrol accept {shlex.quote(str(folder))} kit.toml"
    )


@app.command()
def sign(
    federation: Federation,
    file: Annotated[Path, typer.Argument(metavar="REQUEST", help="A site's request.pem.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The kit to write.")],
    renew: Annotated[bool, typer.Option("--renew", help="The site is already enrolled.")] = False,
    days: Annotated[int, typer.Option(min=1, max=3650, help="How long it lasts.")] = 730,
) -> None:
    """At the coordinator: enrol a site, and write the kit to send back."""
    from upstander.provision import enrolment

    kit, code = enrolment.sign(federation, file, out, renew, timedelta(days=days))
    stdout.print(
        f"Enrolled {kit.site.name}. {_LIVE}\n"
        f"Send {out} to the site only if its request's check code is {code}\n"
        f"Read them the authority's: {enrolment.check_code(kit.authority.encode())}"
    )


@app.command()
def accept(
    folder: SiteFolder,
    file: Annotated[Path, typer.Argument(metavar="KIT", help="The coordinator's answer.")],
) -> None:
    """At a site: take in the kit."""
    from upstander.provision import enrolment

    kit = enrolment.accept(folder, file)
    stdout.print(
        f"{kit.site.name} is enrolled with the server at {kit.site.target!r}.\n"
        f"The authority's check code is {enrolment.check_code(kit.authority.encode())}\n"
        f"Read {folder / 'policy.toml'}, which is yours to edit. Then:\n"
        f"  upstander doctor {shlex.quote(str(folder))} --data FILE"
    )


@app.command()
def revoke(
    federation: Federation,
    name: Annotated[str, typer.Argument(help="The site's name.")],
    old: Annotated[
        bool, typer.Option("--old", help="Keep the site and its newest certificate.")
    ] = False,
) -> None:
    """At the coordinator: shut a site out."""
    from upstander.provision import enrolment

    count = enrolment.revoke(federation, name, keep_newest=old)
    stdout.print(f"Revoked {count} of {name}'s certificates. {_LIVE}")


@app.command()
def renew_server(federation: Federation) -> None:
    """At the coordinator: give the server a new certificate."""
    from upstander.provision import enrolment

    enrolment.renew_server(federation)
    stdout.print(f"Wrote {federation / 'server' / 'certificate.pem'}. {_LIVE}")
