"""The folders that `init` writes: one for the server, one for each site, and the authority's."""

from pathlib import Path

from cryptography import x509

from upstander.provision.certificates import Authority
from upstander_client.privacy import policy
from upstander_client.privacy.consent import accepting
from upstander_client.privacy.ledger import Ledger
from upstander_common import folders
from upstander_common.files import check_unused, write_atomically
from upstander_common.folders import Credentials, ServerSettings, SiteSettings, site_names
from upstander_common.plan import ResolvedPlan
from upstander_common.secure_sum.identity import fingerprint

PUBLIC_SITE = "public-site"


def provision(out: Path, plan: ResolvedPlan, host: str, port: int, public_site: bool) -> None:
    check_unused(out)
    authority = Authority(plan.resolved.run)
    names = site_names(plan.federation.clients) + [PUBLIC_SITE] * public_site
    server = _folder(out / "server", authority.for_server(host))
    loopback = host in ("localhost", "::1") or host.startswith("127.")
    listen = host if loopback else "::" if ":" in host else "0.0.0.0"
    ServerSettings(host=listen, port=port, sites=tuple(names)).write(server / folders.SERVER)
    plan.write(server / folders.PLAN)
    # The server's machine does not need this key, and without it cannot invent sites.
    _folder(
        out / "authority", Credentials(authority.certificate, authority.certificate, authority.key)
    )
    policies = {public: accepting(plan, public) for public in (False, True)}
    fingerprints = ""
    for name in names:
        credentials = authority.for_site(name)
        site = _folder(out / name, credentials)
        settings = SiteSettings(name=name, host=host, port=port, labels=plan.model.labels)
        settings.write(site / folders.SITE)
        policies[name == PUBLIC_SITE].write(site / folders.POLICY, policy.COMMENT)
        Ledger.create(site / folders.LEDGER)
        certificate = x509.load_pem_x509_certificate(credentials.certificate)
        fingerprints += f"{name} {fingerprint(certificate)}\n"
    write_atomically(out / "authority" / "fingerprints.txt", fingerprints.encode())


def _folder(path: Path, credentials: Credentials) -> Path:
    path.mkdir(mode=0o700, parents=True)
    write_atomically(path / folders.AUTHORITY, credentials.authority)
    write_atomically(path / folders.CERTIFICATE, credentials.certificate)
    write_atomically(path / folders.KEY, credentials.key, 0o600)
    return path
