"""A federation's own certificate authority."""

import ipaddress
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

from upstander_common.errors import UpstanderError
from upstander_common.folders import Credentials

_AUTHORITY_LIFE = timedelta(days=3650)
_LIFE = timedelta(days=730)
_CLOCK_SKEW = timedelta(days=1)


class Authority:
    def __init__(self, federation: str) -> None:
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = _subject(f"Upstander {federation}")
        constraints = x509.BasicConstraints(ca=True, path_length=0)
        self.certificate = self._sign(self._name, self._key, _AUTHORITY_LIFE, [constraints])
        self.key = _pem(self._key)

    def for_server(self, host: str) -> Credentials:
        names = x509.SubjectAlternativeName([_host_name(host)])
        return self._issue("server", ExtendedKeyUsageOID.SERVER_AUTH, names)

    def for_site(self, name: str) -> Credentials:
        return self._issue(name, ExtendedKeyUsageOID.CLIENT_AUTH)

    def _issue(
        self, name: str, use: x509.ObjectIdentifier, *extra: x509.ExtensionType
    ) -> Credentials:
        key = ec.generate_private_key(ec.SECP256R1())
        extensions = [x509.BasicConstraints(False, None), x509.ExtendedKeyUsage([use]), *extra]
        certificate = self._sign(_subject(name), key, _LIFE, extensions)
        return Credentials(self.certificate, certificate, _pem(key))

    def _sign(
        self,
        subject: x509.Name,
        key: ec.EllipticCurvePrivateKey,
        life: timedelta,
        extensions: Sequence[x509.ExtensionType],
    ) -> bytes:
        now, serial = datetime.now(UTC), x509.random_serial_number()
        builder = x509.CertificateBuilder(
            self._name, subject, key.public_key(), serial, now - _CLOCK_SKEW, now + life
        )
        for extension in extensions:
            builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints))
        return builder.sign(self._key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)


def _subject(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])


def _host_name(host: str) -> x509.GeneralName:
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


def _pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
