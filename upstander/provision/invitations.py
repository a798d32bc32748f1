"""An invitation: what a site is asked to agree to, and a secret that buys it one certificate."""

import hashlib
import secrets
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Self
from urllib.parse import quote

from cryptography import x509
from pydantic import AwareDatetime, Field, model_validator

from upstander.provision import enrolment
from upstander.provision.certificates import Authority, host_name
from upstander.provision.register import Invited, Invitee
from upstander_common.errors import UpstanderError
from upstander_common.formats.folders import PLAN, Address, SiteSettings
from upstander_common.formats.stored import Format, Stored
from upstander_common.plan import ResolvedPlan

SERVICE, METHOD, SECRET_KEY = "upstander.v1.Invitations", "Redeem", "invitation"
# The training server's certificate lacks this name, so that it cannot collect sites' secrets.
AUTHORITY_NAME = "authority.upstander.invalid"

_COMMENT = """\
# An invitation to a federation of Upstander. Keep it private: it admits whoever uses it first.
# To see its terms, and to join: upstander join THIS_FILE YOUR_FOLDER

"""


class RefusedError(UpstanderError):
    """Its words may be sent to whoever asked."""


class Invitation(Stored):
    FORMAT = Format.INVITATION
    secret: str = Field(pattern=r"^[0-9a-f]{64}$", repr=False)
    expires: AwareDatetime
    authority: str
    """The only certificate that the site will trust."""
    authority_at: Address
    site: SiteSettings
    plan: ResolvedPlan

    @model_validator(mode="after")
    def _check(self) -> Self:
        try:
            x509.load_pem_x509_certificate(self.authority.encode())
        except (ValueError, x509.InvalidVersion):
            raise ValueError(f"its authority is damaged. {self.FORMAT.remedy}") from None
        # The rest of site.toml, such as where the ledger's witness goes, is the site's to choose.
        if self.site != SiteSettings(
            **self.site.model_dump(include={"name", "host", "port", "labels"})
        ):
            raise ValueError(f"it sets what only a site may set. {self.FORMAT.remedy}")
        return self


def check_names(names: Sequence[str]) -> None:
    """Each names a file, and some disks ignore case."""
    for name, count in Counter(enrolment.checked_name(n).casefold() for n in names).items():
        if count > 1:
            raise UpstanderError(f"{name!r} is named twice. Give each site a name of its own.")


def invite(
    federation: Path,
    names: Sequence[str],
    life: timedelta,
    renew: bool = False,
    host: str | None = None,
    port: int | None = None,
) -> dict[Path, Invitation]:
    """Each replaces the site's earlier one. The authority's address is remembered."""
    check_names(names)
    with enrolment.changing(federation) as settings:
        for name in names:
            enrolment.check_renewal(federation, settings, name, renew)
        authority = Authority.read(federation / "authority").certificate.decode()
        plan, invited = (
            ResolvedPlan.read(federation / "server" / PLAN),
            Invited.of(federation).sites,
        )
        first = enrolment.settings_for(federation, names[0], plan)
        # The port between is the status page's.
        usual = Address(host=first.host, port=(first.port + 2) % 65_536)
        last = next((site.authority_at for site in reversed(invited.values())), usual)
        host_name(host := host or last.host)
        address = Address.parse({"host": host, "port": port or last.port}, "--host")
        expires = datetime.now(UTC).replace(microsecond=0) + life
        (folder := federation / "invitations").mkdir(mode=0o700, exist_ok=True)
        written = {}
        for name in names:
            invitation = written[folder / f"{quote(name, safe='')}.toml"] = Invitation(
                secret=secrets.token_hex(32),
                expires=expires,
                authority=authority,
                authority_at=address,
                site=first.model_copy(update={"name": name}),
                plan=plan,
            )
            invited.pop(name, None)
            invited[name] = Invitee(
                secret_sha256=_hashed(invitation.secret), expires=expires, authority_at=address
            )
        Invited(sites=invited).save(federation)
        for path, invitation in written.items():
            invitation.write(path, _COMMENT)
            path.chmod(0o600)
    return written


def redeem(federation: Path, secret: str, request: bytes) -> tuple[str, bytes]:
    """Returns the site's name and its certificate.

    Guarantee: an invitation certifies one key, under the name that it was written for. That key
    may ask again, since an answer can be lost.
    """
    wanted = _hashed(secret)
    with enrolment.changing(federation) as settings:
        invited = Invited.of(federation).sites
        name = next((name for name, site in invited.items() if site.secret_sha256 == wanted), None)
        if name is None:
            raise RefusedError("this invitation was withdrawn or replaced. Ask for a new one.")
        if not (site := invited[name]).is_current:
            raise RefusedError(f"{name}'s invitation has expired. Ask for a new one.")
        try:
            _, key = enrolment.read_request(request, "what was sent")
        except UpstanderError as error:
            raise RefusedError(str(error)) from None
        if not (certificate := site.certificate.encode()):
            certificate = Authority.read(federation / "authority").for_site(name, key)
            invited[name] = site.model_copy(update={"certificate": certificate.decode()})
            Invited(sites=invited).save(federation)
        elif x509.load_pem_x509_certificate(certificate).public_key() != key:
            raise RefusedError(
                f"{name}'s invitation has been used. If that was someone else, the coordinator "
                "must revoke the site and invite it again."
            )
        enrolment.record_issue(federation, certificate)
        enrolment.let_in(federation, settings, name)
    return name, certificate


def _hashed(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()
