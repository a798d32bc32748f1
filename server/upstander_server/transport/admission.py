"""Who may connect. `server.toml` and the server's certificate are read again when they change."""

import logging
import time
from collections import defaultdict, deque
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path

import grpc
from cryptography import x509

from upstander_common.certificates import (
    check_credentials,
    common_name,
    expiry_warning,
    fingerprint,
)
from upstander_common.errors import UpstanderError
from upstander_common.formats.folders import CERTIFICATE, SERVER, Credentials, ServerSettings
from upstander_common.wire import codec

log = logging.getLogger("upstander.server")

CALLS_A_MINUTE = 120
_REMINDER_SECONDS = 86_400
_UPGRADE = (
    "this site speaks wire protocol 1, under which its epsilon can be made false. Upgrade "
    "Upstander at this site. Its folder and its ledger carry on as they are."
)

Refusal = tuple[grpc.StatusCode, str]


class Admission:
    """TLS has already checked that a certificate is the authority's, and that its key is held."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._calls: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=CALLS_A_MINUTE))
        self._warned: dict[str, float] = {}
        self._stamps = self._stamp()
        self._read()

    def refresh(self) -> None:
        """A file that cannot be used leaves the last good one in force."""
        try:
            if (stamps := self._stamp()) != self._stamps:
                self._stamps = stamps
                self._read()
                log.info("Read %s and the certificate again: %s sites.", SERVER, len(self.sites))
        except (UpstanderError, OSError) as error:
            self._remind(f"The earlier sites and certificate stay in force: {error}")
        self._remind(expiry_warning(self.certificate, "The server's"))

    def objection(self, certificate: x509.Certificate) -> Refusal | None:
        name, problem = common_name(certificate), None
        if fingerprint(certificate) in self._revoked:
            problem = "this site's certificate is revoked."
        elif name not in self.sites:
            problem = "this site is not enrolled."
        elif certificate.not_valid_after_utc < datetime.now(UTC):
            problem = "this site's certificate has expired."
        if problem:
            self._remind(f"Refused {name}: {problem}")
            return grpc.StatusCode.PERMISSION_DENIED, problem
        self._remind(expiry_warning(certificate, f"{name}'s"))
        return None

    def admit(self, certificate: x509.Certificate) -> Refusal | None:
        name, now = common_name(certificate), time.monotonic()
        calls = self._calls[name]
        if len(calls) == CALLS_A_MINUTE and now - calls[0] < 60:
            problem = f"a site may make {CALLS_A_MINUTE} calls a minute."
            self._remind(f"Refused {name}: {problem}")
            return grpc.StatusCode.RESOURCE_EXHAUSTED, problem
        calls.append(now)
        return self.objection(certificate)

    def greet(self, name: str, greeting: Iterable[tuple[str, str]]) -> Refusal | None:
        if not codec.is_outdated(greeting):
            return None
        self._remind(f"Refused {name}: it speaks wire protocol 1. Ask that site to upgrade.")
        return grpc.StatusCode.PERMISSION_DENIED, _UPGRADE

    def _stamp(self) -> list[tuple[int, int]]:
        paths = (self._folder / name for name in (SERVER, CERTIFICATE))
        return [(s.st_mtime_ns, s.st_ino) for s in (p.stat() for p in paths if p.exists())]

    def _read(self) -> None:
        settings, credentials = ServerSettings.of(self._folder), Credentials.read(self._folder)
        self._remind(check_credentials(credentials, "the server's"))
        self.settings, self.credentials = settings, credentials
        self.certificate = x509.load_pem_x509_certificate(credentials.certificate)
        self.sites, self._revoked = frozenset(settings.sites), frozenset(settings.revoked)

    def _remind(self, warning: str | None) -> None:
        if warning and time.monotonic() >= self._warned.get(warning, 0):
            self._warned[warning] = time.monotonic() + _REMINDER_SECONDS
            log.warning("%s", warning)
