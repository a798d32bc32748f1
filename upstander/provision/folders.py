"""The folders that `init` writes: one for the server, one for each site, and the authority's."""

from pathlib import Path

from cryptography import x509

from upstander.provision.certificates import Authority, key_pem, new_key
from upstander.provision.register import ISSUED
from upstander_client.privacy import policy
from upstander_client.privacy.ledger import Ledger
from upstander_client.privacy.policy import Policy
from upstander_common.certificates import common_name, fingerprint
from upstander_common.disk import write_atomically
from upstander_common.errors import UpstanderError
from upstander_common.formats import folders
from upstander_common.formats.files import is_unused
from upstander_common.formats.folders import Credentials, ServerSettings, SiteSettings, site_names
from upstander_common.plan import ResolvedPlan

PUBLIC_SITE = "public-site"


def provision(
    out: Path, plan: ResolvedPlan, host: str, port: int, public_site: bool, enrolling: bool = False
) -> None:
    """Empty folders may be there already, as Docker makes those that it is to mount."""
    from upstander_client.privacy.consent import accepting  # It brings torch, and enrol has none.

    if out.exists() and not all(map(is_unused, out.iterdir())):
        raise UpstanderError(f"{out} is already in use. Give a new or empty folder.")
    authority, key = Authority.create(plan.resolved.run), new_key()
    names = [] if enrolling else site_names(plan.federation.clients)
    names += [PUBLIC_SITE] * public_site
    certificate = authority.for_server(host, key.public_key())
    server = _folder(out / "server", Credentials(authority.certificate, certificate, key_pem(key)))
    listener = ServerSettings(host=listening_on(host), port=port, sites=tuple(names))
    listener.write(server / folders.SERVER)
    plan.write(server / folders.PLAN)
    # The server's machine does not need this key, and without it cannot invent sites.
    _folder(out / "authority", authority.credentials)
    policies, issued = {public: accepting(plan, public) for public in (False, True)}, ""
    for name in names:
        site = _folder(out / name, credentials := authority.credentials_for(name))
        settings = SiteSettings(name=name, host=host, port=port, labels=plan.model.known_labels)
        furnish(site, settings, plan, policies[name == PUBLIC_SITE])
        issued += file_copy(out, credentials.certificate)
    write_atomically(out / ISSUED, issued.encode())


def listening_on(host: str) -> str:
    """The address to bind, for a machine that others reach as `host`."""
    loopback = host in ("localhost", "::1") or host.startswith("127.")
    return host if loopback else "::" if ":" in host else "0.0.0.0"


def furnish(site: Path, settings: SiteSettings, plan: ResolvedPlan, rules: Policy) -> None:
    """`site.toml` comes last. A folder that has one is in use, and never gets a new ledger."""
    if not (site / folders.SITE).exists():
        if not (site / folders.LEDGER).exists():
            Ledger.create(site / folders.LEDGER)
        if not (site / folders.POLICY).exists():
            rules.write(site / folders.POLICY, policy.COMMENT)
    else:
        own = SiteSettings.of(site).model_dump(include={"cache_gigabytes", "witness_copy"})
        settings = settings.model_copy(update=own)
    plan.write(site / folders.PLAN)
    settings.write(site / folders.SITE)


def file_copy(federation: Path, pem: bytes) -> str:
    """Keeps a copy of a site's certificate, and returns its line for the list."""
    certificate, copies = x509.load_pem_x509_certificate(pem), federation / "authority" / "issued"
    copies.mkdir(exist_ok=True)
    write_atomically(copies / f"{fingerprint(certificate)}.pem", pem)
    return f"{common_name(certificate)} {fingerprint(certificate)}\n"


def _folder(path: Path, credentials: Credentials) -> Path:
    path.mkdir(parents=True, exist_ok=True)
    path.chmod(0o700)
    write_atomically(path / folders.AUTHORITY, credentials.authority)
    write_atomically(path / folders.CERTIFICATE, credentials.certificate)
    write_atomically(path / folders.KEY, credentials.key, 0o600)
    return path
