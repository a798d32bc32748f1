"""Who is enrolled or revoked, and when each certificate ends."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from cryptography import x509

from upstander.provision.folders import ISSUED
from upstander_common.certificates import fingerprint
from upstander_common.errors import UpstanderError
from upstander_common.formats.folders import CERTIFICATE, ServerSettings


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
    return {"sites": sites} | {
        name: {"expires": _end(_read(federation / name / CERTIFICATE))} for name in parties
    }


def _read(path: Path) -> x509.Certificate:
    try:
        return x509.load_pem_x509_certificate(path.read_bytes())
    except ValueError:
        raise UpstanderError(f"{path} is damaged. Restore it.") from None


def _end(certificate: x509.Certificate) -> str:
    return certificate.not_valid_after_utc.isoformat()
