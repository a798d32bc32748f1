"""Who is invited, enrolled or revoked, and when each certificate ends."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

from cryptography import x509
from pydantic import AwareDatetime

from upstander_common.certificates import fingerprint
from upstander_common.errors import UpstanderError
from upstander_common.formats.beside_backups import keep_beside_backup, kept_beside_backups
from upstander_common.formats.folders import CERTIFICATE, Address, ServerSettings
from upstander_common.formats.stored import Format, Stored
from upstander_common.settings import Settings

ISSUED = Path("authority", "fingerprints.txt")
INVITED = Path("authority", "invited.json")


class Invitee(Settings):
    secret_sha256: str
    expires: AwareDatetime
    authority_at: Address
    certificate: str = ""
    """What the invitation was exchanged for."""

    @property
    def status(self) -> str:
        return "used" if self.certificate else "open" if self.is_current else "expired"

    @property
    def is_current(self) -> bool:
        return datetime.now(UTC) < self.expires


class Invited(Stored):
    """Each site's latest invitation. Nobody could join with what is kept here."""

    FORMAT = Format.INVITED
    sites: dict[str, Invitee]

    @classmethod
    def of(cls, federation: Path) -> Self:
        return cls.read(path) if (path := federation / INVITED).exists() else cls(sites={})

    @property
    def open(self) -> dict[str, Invitee]:
        return {name: site for name, site in self.sites.items() if site.status == "open"}

    def save(self, federation: Path) -> None:
        self.write(path := federation / INVITED)
        keep_beside_backup(federation / "server", path.name, path.read_bytes())


def withdraw_again(restored: Path) -> None:
    """An invitation that was used or withdrawn after a backup does not come back with it."""
    sites = before = Invited.of(restored).sites
    for later in map(Invited.read, kept_beside_backups(restored / "server", INVITED.name)):
        sites = {name: site for name, site in sites.items() if later.sites.get(name) == site}
    if sites != before:
        Invited(sites=sites).write(restored / INVITED)


def issued(federation: Path) -> dict[str, list[str]]:
    """Each site's certificates, by fingerprint, oldest first."""
    if not (federation / ISSUED).is_file():
        raise UpstanderError(
            f"{federation} is not a folder from init, with authority/ and server/."
        )
    found: dict[str, list[str]] = {}
    for line in (federation / ISSUED).read_text("utf-8").splitlines():
        holder, _, mark = line.rpartition(" ")
        found.setdefault(holder, []).append(mark)
    return found


def listing(federation: Path) -> dict[str, Any]:
    """`expires` is None for a certificate from before the authority kept copies of them."""
    holders, settings = issued(federation), ServerSettings.of(federation / "server")
    copies = [*federation.glob("authority/issued/*.pem"), *federation.glob(f"*/{CERTIFICATE}")]
    ends = {fingerprint(c): _end(c) for c in map(_read, copies)}

    def described(mark: str) -> dict[str, Any]:
        expired = ends.get(mark, "9") < datetime.now(UTC).isoformat()
        status = "revoked" if mark in settings.revoked else "expired" if expired else "valid"
        return {"fingerprint": mark, "status": status, "expires": ends.get(mark)}

    sites = []
    for name, marks in sorted(holders.items()):
        own = [*map(described, marks)]
        usable = [c for c in own if c["status"] == "valid"]
        status = "revoked" if name not in settings.sites else "enrolled" if usable else "expired"
        expires = (usable or own)[-1]["expires"]
        sites.append({"name": name, "status": status, "expires": expires, "certificates": own})
    parties = ("server", "authority")
    invitations = [
        {"name": name, "status": site.status, "expires": site.expires.isoformat()}
        for name, site in sorted(Invited.of(federation).sites.items())
    ]
    return {"sites": sites, "invitations": invitations} | {
        name: {"expires": _end(_read(federation / name / CERTIFICATE))} for name in parties
    }


def _read(path: Path) -> x509.Certificate:
    try:
        return x509.load_pem_x509_certificate(path.read_bytes())
    except ValueError:
        raise UpstanderError(f"{path} is damaged. Restore it.") from None


def _end(certificate: x509.Certificate) -> str:
    return certificate.not_valid_after_utc.isoformat()
