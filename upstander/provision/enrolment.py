"""A site that makes its own key: its request, the coordinator's kit, renewal and revocation."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from filelock import FileLock

from upstander.provision import certificates
from upstander.provision.certificates import Authority, key_pem, load_key, new_key
from upstander.provision.folders import file_copy, furnish
from upstander.provision.register import ISSUED, Invited, issued
from upstander_client.privacy.ledger import Ledger
from upstander_client.privacy.policy import Policy
from upstander_common.certificates import check_credentials, common_name
from upstander_common.disk import write_atomically
from upstander_common.errors import UpstanderError
from upstander_common.formats import folders
from upstander_common.formats.beside_backups import keep_beside_backup
from upstander_common.formats.folders import Credentials, ServerSettings, SiteSettings
from upstander_common.formats.stored import Format, Stored
from upstander_common.plan import ResolvedPlan

REQUEST = "request.pem"
_NEXT_KEY = "key.next.pem"
MAX_REQUEST_BYTES = 10_000
_OF_A_QUEUE = {"feedback.sqlite", "feedback.key", "database.toml"}
_UNREADABLE = (ValueError, TypeError, IndexError, UnsupportedAlgorithm, x509.InvalidVersion)


class Kit(Stored):
    """It holds nothing secret."""

    FORMAT = Format.KIT
    authority: str
    certificate: str
    site: SiteSettings
    plan: ResolvedPlan


def check_code(pem: bytes) -> str:
    """For two people to compare by another route, so that no file was swapped on its way."""
    digest = hashlib.sha256(b"".join(pem.split())).hexdigest()
    return "-".join(digest[start : start + 4] for start in range(0, 24, 4))


def request(folder: Path, name: str | None, move: bool = False) -> str:
    """Writes the key and `request.pem`, and returns the request's check code."""
    if (folder / folders.SITE).exists():
        own = SiteSettings.of(folder).name
        if name not in (None, own) and not move:
            raise UpstanderError(
                f"{folder} is the site {own!r}. A renewal keeps the name. "
                "To take another in another federation, give --move."
            )
        name = own if name is None else name
    elif folder.exists() and not _may_become_a_site(folder):
        raise UpstanderError(
            f"{folder} is in use, and is not a site's folder. Give a new one, or the one in which "
            "serve keeps its queue."
        )
    name = checked_name(folder.resolve().name if name is None else name)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    # A request that is still open keeps its key, so that the kit for it stays good.
    if not (folder / _NEXT_KEY).exists():
        write_atomically(folder / _NEXT_KEY, key_pem(new_key()), 0o600)
    builder = x509.CertificateSigningRequestBuilder(certificates.subject(name))
    signed = builder.sign(load_key((folder / _NEXT_KEY).read_bytes()), hashes.SHA256())
    write_atomically(folder / REQUEST, pem := signed.public_bytes(serialization.Encoding.PEM))
    return check_code(pem)


def read_request(pem: bytes, source: object) -> tuple[str, ec.EllipticCurvePublicKey]:
    """Only the name and the key are taken from a request."""
    try:
        asked = x509.load_pem_x509_csr(pem)
        name, key = checked_name(common_name(asked)), asked.public_key()
        if not (asked.is_signature_valid and isinstance(key, ec.EllipticCurvePublicKey)):
            raise ValueError("not signed by its own elliptic-curve key")
        if not isinstance(key.curve, ec.SECP256R1):
            raise ValueError("not on P-256")
    except _UNREADABLE:
        raise UpstanderError(f"{source} is not a {REQUEST} from upstander enrol request.") from None
    return name, key


def sign(federation: Path, file: Path, out: Path, renew: bool, life: timedelta) -> tuple[Kit, str]:
    """Returns the request's check code with the kit."""
    with file.open("rb") as source:
        name, key = read_request(pem := source.read(MAX_REQUEST_BYTES), file)
    if out.exists():
        raise UpstanderError(f"{out} already exists. Give --out a new file.")
    with changing(federation) as settings:
        check_renewal(federation, settings, name, renew)
        authority, plan = (
            Authority.read(federation / "authority"),
            ResolvedPlan.read(federation / "server" / folders.PLAN),
        )
        certificate = authority.for_site(name, key, life)
        kit = Kit(
            authority=authority.certificate.decode(),
            certificate=certificate.decode(),
            site=settings_for(federation, name, plan),
            plan=plan,
        )
        record_issue(federation, certificate)
        kit.write(out)
        let_in(federation, settings, name)
    return kit, check_code(pem)


def check_renewal(federation: Path, settings: ServerSettings, name: str, renew: bool) -> None:
    if name in settings.sites and not renew:
        raise UpstanderError(f"{name!r} is already enrolled. If this is that site, give --renew.")
    if renew and name not in issued(federation):
        raise UpstanderError(f"{name!r} has no certificate to renew. Leave out --renew.")


def settings_for(federation: Path, name: str, plan: ResolvedPlan) -> SiteSettings:
    host = certificates.host_of(Credentials.read(federation / "server").certificate)
    port = ServerSettings.of(federation / "server").port
    return SiteSettings(name=name, host=host, port=port, labels=plan.model.known_labels)


def record_issue(federation: Path, certificate: bytes) -> None:
    """For before it can be used, so that revoking the site never misses a certificate."""
    listed, line = (federation / ISSUED).read_bytes(), file_copy(federation, certificate).encode()
    if line not in listed:
        write_atomically(federation / ISSUED, listed + line)


def let_in(federation: Path, settings: ServerSettings, name: str) -> None:
    sites = tuple(dict.fromkeys((*settings.sites, name)))
    settings.model_copy(update={"sites": sites}).write(federation / "server" / folders.SERVER)


def accept(folder: Path, file: Path, move: bool = False) -> Kit:
    kit = Kit.read(file)
    take_in(folder, kit, first_policy(kit.plan), file, move)
    return kit


def first_policy(plan: ResolvedPlan) -> Policy:
    """A plan chooses the encoders and the unit, and can loosen nothing else."""
    encoders = tuple(f"{member}@{plan.model.revisions[member]}" for member in plan.model.members)
    return Policy(encoders=encoders, unit=plan.privacy.unit)


def take_in(folder: Path, kit: Kit, policy: Policy, file: Path, move: bool) -> None:
    """A renewal, or a `move` to another federation, keeps the policy and the ledger."""
    keys = [p for p in (folder / _NEXT_KEY, folder / folders.KEY) if p.exists()]
    try:
        certificate = x509.load_pem_x509_certificate(kit.certificate.encode())
        authority = x509.load_pem_x509_certificate(kit.authority.encode())
        certificate.verify_directly_issued_by(authority)
        if common_name(certificate) != kit.site.name:
            raise ValueError("for another site")
    except (*_UNREADABLE, InvalidSignature):
        raise UpstanderError(f"{file} has no valid certificate. Ask for the kit again.") from None
    ours = [p for p in keys if load_key(p.read_bytes()).public_key() == certificate.public_key()]
    if not ours:
        raise UpstanderError(f"{file} does not answer a request that was made in {folder}.")
    old, new = check_move(folder, kit.authority, file, move)
    credentials = Credentials(
        kit.authority.encode(), kit.certificate.encode(), ours[0].read_bytes()
    )
    check_credentials(credentials, "the kit's")
    if old and old != new and (folder / folders.SITE).exists():
        from upstander_client.site.folder import lock_of

        with lock_of(folder):
            Ledger(folder / folders.LEDGER).record_move(old, new, SiteSettings.of(folder).target)
    write_atomically(folder / folders.AUTHORITY, credentials.authority)
    write_atomically(folder / folders.CERTIFICATE, credentials.certificate)
    ours[0].replace(folder / folders.KEY)
    furnish(folder, kit.site, kit.plan, policy)
    if not (folder / _NEXT_KEY).exists():
        (folder / REQUEST).unlink(missing_ok=True)


def check_move(folder: Path, authority: str, file: Path, move: bool) -> tuple[str | None, str]:
    """Returns the federation that the site is in, if any, and the authority's."""
    known = folder / folders.AUTHORITY
    old = _federation_of(known.read_bytes()) if known.exists() else None
    new = _federation_of(authority.encode())
    if old not in (None, new) and not move:
        raise UpstanderError(
            f"{file} is from another federation than the one that {folder} is in. "
            "To leave that one for this, with the same ledger, give --move."
        )
    return old, new


def revoke(federation: Path, name: str, keep_newest: bool) -> int:
    """Withdraws the site's invitation too. Returns how many certificates were revoked."""
    with changing(federation) as settings:
        invited = Invited.of(federation).sites
        if withdrawn := name in invited and not keep_newest:
            del invited[name]
            Invited(sites=invited).save(federation)
        if not ((own := issued(federation).get(name, [])) or withdrawn):
            raise UpstanderError(
                f"no certificate was issued to {name!r}. See {federation / ISSUED}."
            )
        revoked = [f for f in own[: -1 if keep_newest else None] if f not in settings.revoked]
        sites = tuple(site for site in settings.sites if keep_newest or site != name)
        changed = settings.model_copy(
            update={"sites": sites, "revoked": (*settings.revoked, *revoked)}
        )
        changed.write(path := federation / "server" / folders.SERVER)
        keep_beside_backup(path.parent, path.name, path.read_bytes())
    return len(revoked)


def renew_server(federation: Path) -> None:
    """The key stays, so that only one file changes under a running server."""
    with changing(federation):
        old = Credentials.read(federation / "server")
        host, key = certificates.host_of(old.certificate), load_key(old.key).public_key()
        certificate = Authority.read(federation / "authority").for_server(host, key)
        write_atomically(federation / "server" / folders.CERTIFICATE, certificate)


def renew_authority(federation: Path) -> bytes:
    """Returns the new certificate, which each site must `trust` before the old one ends."""
    with changing(federation) as settings:
        pem = Authority.renewed(federation / "authority").certificate
        write_atomically(federation / "authority" / folders.CERTIFICATE, pem)
        for party in ("authority", "server"):
            write_atomically(federation / party / folders.AUTHORITY, pem)
        settings.write(federation / "server" / folders.SERVER)  # A running server then looks again.
    return pem


def trust(folder: Path, file: Path) -> x509.Certificate:
    """Only the authority that the site already trusts can have signed what this takes."""
    SiteSettings.of(folder)
    old = x509.load_pem_x509_certificate((folder / folders.AUTHORITY).read_bytes())
    with file.open("rb") as source:
        pem = source.read(MAX_REQUEST_BYTES)
    try:
        (new := x509.load_pem_x509_certificate(pem)).verify_directly_issued_by(old)
        if (new.subject, new.public_key()) != (old.subject, old.public_key()):
            raise ValueError("not the authority's own")
    except (*_UNREADABLE, InvalidSignature):
        raise UpstanderError(
            f"{file} is not a {folders.AUTHORITY} of {folder}'s federation."
        ) from None
    if new.not_valid_after_utc < old.not_valid_after_utc:
        raise UpstanderError(f"{file} ends sooner than the one that {folder} has.")
    write_atomically(folder / folders.AUTHORITY, new.public_bytes(serialization.Encoding.PEM))
    return new


def _may_become_a_site(folder: Path) -> bool:
    """A site may have moderated for months before it joins, and its decisions are to train."""
    names = {path.name for path in folder.iterdir()}
    return names <= {REQUEST, _NEXT_KEY} or bool(names & _OF_A_QUEUE and folders.KEY not in names)


def _federation_of(authority: bytes) -> str:
    """What an authority's certificates share: its key."""
    form = serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
    key = x509.load_pem_x509_certificate(authority).public_key()
    return hashlib.sha256(key.public_bytes(*form)).hexdigest()


@contextmanager
def changing(federation: Path) -> Iterator[ServerSettings]:
    issued(federation)
    with FileLock(federation / "authority" / "enrol.lock"):
        yield ServerSettings.of(federation / "server")


def checked_name(name: str) -> str:
    fits = name.isprintable() and 0 < len(name.encode()) <= 64
    if not fits or name != name.strip() or name == "server":
        raise UpstanderError(
            f"{name[:80]!r} cannot name a site. A name is 1 to 64 bytes of printable text, with no "
            "space at either end, and is not 'server'."
        )
    return name
