"""`enrol`: joining by an exchange of files, renewing, and revoking."""

import shlex
from datetime import timedelta
from pathlib import Path
from typing import Annotated

import typer

from upstander.cli import options
from upstander.cli.output import print_json, print_table, stdout

app = typer.Typer(help="List, renew and revoke sites, or enrol by files.", no_args_is_help=True)

SiteFolder = Annotated[Path, typer.Argument(metavar="SITE", help="The site's folder.")]
Federation = Annotated[Path, typer.Argument(metavar="DIR", help="The folder that init wrote.")]

Move = Annotated[
    bool, typer.Option("--move", help="Leave for another federation, and keep the ledger.")
]

_LIVE = "A server that runs from this folder follows within a second."


@app.command()
def request(
    folder: SiteFolder,
    name: Annotated[
        str | None, typer.Option(help="The site's name. The folder's if unset.")
    ] = None,
    move: Move = False,
) -> None:
    """At a site: make a key, and a request to join or to renew."""
    from upstander.provision import enrolment

    code = enrolment.request(folder, name, move)
    stdout.print(
        f"Send {folder / enrolment.REQUEST} to the coordinator, and nothing else.\n"
        f"Read them its check code: {code}\n"
        f"When the kit comes back:\n  upstander enrol accept {shlex.quote(str(folder))} kit.toml"
        + " --move"
        * move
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
    move: Move = False,
) -> None:
    """At a site: take in the kit."""
    from upstander.provision import enrolment

    kit = enrolment.accept(folder, file, move)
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
    """At the coordinator: shut a site out, or withdraw its invitation."""
    from upstander.provision import enrolment

    count = enrolment.revoke(federation, name, keep_newest=old)
    invitation = "" if old else ", and any invitation"
    stdout.print(f"Revoked {count} of {name}'s certificates{invitation}. {_LIVE}")


@app.command()
def renew_server(federation: Federation) -> None:
    """At the coordinator: give the server a new certificate."""
    from upstander.provision import enrolment

    enrolment.renew_server(federation)
    stdout.print(f"Wrote {federation / 'server' / 'certificate.pem'}. {_LIVE}")


@app.command()
def renew_authority(federation: Federation) -> None:
    """At the coordinator: replace the authority's own certificate. No site enrols again."""
    from upstander.provision import enrolment

    enrolment.renew_authority(federation)
    stdout.print(
        f"Wrote {federation / 'server' / 'ca.pem'}. {_LIVE}\n"
        "Send that file to every site. Before the old one ends, each runs:\n"
        "  upstander enrol trust SITE ca.pem"
    )


@app.command()
def trust(
    folder: SiteFolder,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The authority's new ca.pem.")],
) -> None:
    """At a site: take in the authority's renewed certificate."""
    from upstander.provision import enrolment

    end = enrolment.trust(folder, file).not_valid_after_utc
    stdout.print(f"The authority's certificate now lasts until {end:%Y-%m-%d}.")


@app.command("list")
def list_sites(federation: Federation, as_json: options.Json = False) -> None:
    """At the coordinator: who is invited, enrolled or revoked, and until when."""
    from upstander.provision.register import listing

    found = listing(federation)
    if as_json:
        print_json(found)
        return
    rows = [
        (site["name"], site["status"], c["fingerprint"][:16], c["status"], c["expires"])
        for site in found["sites"]
        for c in site["certificates"]
    ]
    rows += [
        (site["name"], "invited", "", site["status"], site["expires"])
        for site in found["invitations"]
        if site["status"] != "used"
    ]
    shown = [(*row, (expires or "unknown")[:10]) for *row, expires in rows]
    if shown:
        print_table(("Site", "", "Certificate", "", "Expires"), shown, left=5)
    else:
        stdout.print("No site has been enrolled yet.")
    server, authority = (found[name]["expires"][:10] for name in ("server", "authority"))
    stdout.print(f"The server's certificate expires on {server}, the authority's on {authority}.")
