"""A federation's own certificate authority."""

import ipaddress
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Self

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

from upstander_common.certificates import check_credentials
from upstander_common.errors import UpstanderError
from upstander_common.formats.folders import Credentials

_AUTHORITY_LIFE = timedelta(days=3650)
LIFE = timedelta(days=730)
_CLOCK_SKEW = timedelta(days=1)


class Authority:
    def __init__(self, key: ec.EllipticCurvePrivateKey, name: x509.Name, pem: bytes = b"") -> None:
        self._key, self._name = key, name
        constraints = x509.BasicConstraints(ca=True, path_length=0)
        self.certificate = pem or self._sign(name, key.public_key(), _AUTHORITY_LIFE, [constraints])

    @classmethod
    def create(cls, federation: str) -> Self:
        return cls(new_key(), subject(f"Upstander {federation}"))

    @classmethod
    def read(cls, folder: Path) -> Self:
        check_credentials(credentials := Credentials.read(folder), "the authority's")
        name = x509.load_pem_x509_certificate(credentials.certificate).subject
        return cls(load_key(credentials.key), name, credentials.certificate)

    @classmethod
    def renewed(cls, folder: Path) -> Self:
        """The same name and key, so that every certificate that it has issued stays good."""
        old = Credentials.read(folder)
        try:
            key, certificate = load_key(old.key), x509.load_pem_x509_certificate(old.certificate)
            if key.public_key() != certificate.public_key():
                raise ValueError("another key")
        except (ValueError, TypeError):
            raise UpstanderError(f"{folder}'s key or certificate is damaged. Restore it.") from None
        return cls(key, certificate.subject)

    @property
    def credentials(self) -> Credentials:
        return Credentials(self.certificate, self.certificate, key_pem(self._key))

    def for_server(self, host: str, key: ec.EllipticCurvePublicKey) -> bytes:
        names = x509.SubjectAlternativeName([host_name(host)])
        return self._issue("server", key, LIFE, ExtendedKeyUsageOID.SERVER_AUTH, names)

    def for_site(self, name: str, key: ec.EllipticCurvePublicKey, life: timedelta = LIFE) -> bytes:
        return self._issue(name, key, life, ExtendedKeyUsageOID.CLIENT_AUTH)

    def credentials_for(self, name: str) -> Credentials:
        """A site's, with a new key."""
        key = new_key()
        return Credentials(self.certificate, self.for_site(name, key.public_key()), key_pem(key))

    def _issue(
        self,
        name: str,
        key: ec.EllipticCurvePublicKey,
        life: timedelta,
        use: x509.ObjectIdentifier,
        *extra: x509.ExtensionType,
    ) -> bytes:
        extensions = [x509.BasicConstraints(False, None), x509.ExtendedKeyUsage([use]), *extra]
        return self._sign(subject(name), key, life, extensions)

    def _sign(
        self,
        holder: x509.Name,
        key: ec.EllipticCurvePublicKey,
        life: timedelta,
        extensions: Sequence[x509.ExtensionType],
    ) -> bytes:
        now, serial = datetime.now(UTC), x509.random_serial_number()
        builder = x509.CertificateBuilder(
            self._name, holder, key, serial, now - _CLOCK_SKEW, now + life
        )
        for extension in extensions:
            builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints))
        return builder.sign(self._key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)


def new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def load_key(pem: bytes) -> ec.EllipticCurvePrivateKey:
    key = serialization.load_pem_private_key(pem, None)
    if not isinstance(key, ec.EllipticCurvePrivateKey):
        raise ValueError("not an elliptic-curve key")
    return key


def host_of(server: bytes) -> str:
    extensions = x509.load_pem_x509_certificate(server).extensions
    return str(extensions.get_extension_for_class(x509.SubjectAlternativeName).value[0].value)


def subject(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])


def host_name(host: str) -> x509.GeneralName:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        if host.isascii() and host.replace("-", "").replace(".", "").replace("_", "").isalnum():
            return x509.DNSName(host)
    else:
        if not address.is_unspecified:
            return x509.IPAddress(address)
    raise UpstanderError(
        f"--host {host}: give the name or address at which sites reach the server, with no port."
    )


def key_pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
