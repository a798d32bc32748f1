"""Signatures by the sites' certificates, so that the server cannot swap a key or a list."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID
from google.protobuf.message import DecodeError

from upstander_common.certificates import common_name, fingerprint
from upstander_common.errors import Reason, Rejected
from upstander_common.formats.folders import Credentials
from upstander_common.wire.wire_pb2 import Advert

_ECDSA = ec.ECDSA(hashes.SHA256())
_KEPT_CERTIFICATES = 1024
_INVALID = (
    DecodeError,
    InvalidSignature,
    UnsupportedAlgorithm,
    x509.ExtensionNotFound,
    x509.InvalidVersion,
    ValueError,
    TypeError,
    IndexError,
)


def transcript(*parts: bytes) -> bytes:
    """A digest that tells every sequence of parts from every other."""
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).digest()


class Signer:
    """This site's own certificate and key."""

    def __init__(self, credentials: Credentials) -> None:
        self._certificate = x509.load_pem_x509_certificate(credentials.certificate)
        key = serialization.load_pem_private_key(credentials.key, None)
        if not isinstance(key, ec.EllipticCurvePrivateKey):
            raise ValueError("not an elliptic-curve key")
        self._key = key
        self.name = common_name(self._certificate)

    def sign(self, digest: bytes) -> bytes:
        return self._key.sign(digest, _ECDSA)

    def advert(self, context: bytes, share_key: bytes, mask_key: bytes, commitment: bytes) -> bytes:
        return Advert(
            certificate=self._certificate.public_bytes(serialization.Encoding.DER),
            share_key=share_key,
            mask_key=mask_key,
            commitment=commitment,
            signature=self.sign(transcript(b"advert", context, share_key, mask_key, commitment)),
        ).SerializeToString()

    def introduction(self, context: bytes) -> bytes:
        """An advert of no keys, which shows only that this site holds its certificate's key."""
        return self.advert(transcript(b"introduction", context), bytes(32), bytes(32), b"")


@dataclass(frozen=True)
class Peer:
    key: ec.EllipticCurvePublicKey
    fingerprint: str
    share_key: bytes
    mask_key: bytes
    commitment: bytes

    def signed(self, digest: bytes, signature: bytes) -> bool:
        try:
            self.key.verify(signature, digest, _ECDSA)
        except InvalidSignature:
            return False
        return True


class Trust:
    """Whose adverts count: sites of the federation's authority, and only the pinned, if any."""

    def __init__(self, authority: bytes, pinned: Collection[str] = ()) -> None:
        self._authority = x509.load_pem_x509_certificate(authority)
        self._pinned = pinned
        self._issued = lru_cache(maxsize=_KEPT_CERTIFICATES)(self._verified)

    def _verified(self, data: bytes) -> x509.Certificate:
        certificate = x509.load_der_x509_certificate(data)
        certificate.verify_directly_issued_by(self._authority)
        return certificate

    def peer(self, name: str, data: bytes, context: bytes, own: bool = False) -> Peer:
        try:
            advert = Advert.FromString(data)
            peer = self._certified(name, advert)
        except _INVALID as error:
            raise Rejected(Reason.REFUSED, f"{name!r} has no valid site certificate.") from error
        signed = transcript(b"advert", context, peer.share_key, peer.mask_key, peer.commitment)
        if not peer.signed(signed, advert.signature):
            raise Rejected(Reason.REFUSED, f"{name!r} did not sign these keys for this sum.")
        if self._pinned and not own and peer.fingerprint not in self._pinned:
            raise Rejected(Reason.REFUSED, f"{name!r} is not among the policy's peers.")
        return peer

    def introduced(self, name: str, data: bytes, context: bytes) -> Peer:
        return self.peer(name, data, transcript(b"introduction", context))

    def _certified(self, name: str, advert: Advert) -> Peer:
        certificate = self._issued(advert.certificate)
        uses = certificate.extensions.get_extension_for_class(x509.ExtendedKeyUsage).value
        key, now = certificate.public_key(), datetime.now(UTC)
        if not (
            common_name(certificate) == name
            and ExtendedKeyUsageOID.CLIENT_AUTH in uses
            and certificate.not_valid_before_utc <= now <= certificate.not_valid_after_utc
            and isinstance(key, ec.EllipticCurvePublicKey)
            and len(advert.share_key) == len(advert.mask_key) == 32
        ):
            raise ValueError("not this site's certificate")
        return Peer(
            key, fingerprint(certificate), advert.share_key, advert.mask_key, advert.commitment
        )
