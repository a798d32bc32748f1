"""Keys and masks, from X25519, HKDF-SHA256 and ChaCha20. Sums are modulo 2**32."""

import numpy as np
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from numpy.typing import NDArray

Words = NDArray[np.uint32]

# The size of secret that PyCryptodome's Shamir scheme splits, and X25519's security level.
SEED_BYTES = 16


def derive(secret: bytes, purpose: bytes) -> bytes:
    return HKDF(hashes.SHA256(), 32, None, b"upstander secure sum 1: " + purpose).derive(secret)


def mask_key(seed: bytes) -> X25519PrivateKey:
    return X25519PrivateKey.from_private_bytes(derive(seed, b"mask key"))


def public_bytes(key: X25519PrivateKey) -> bytes:
    return key.public_key().public_bytes_raw()


def agree(own: X25519PrivateKey, other: bytes) -> bytes:
    return own.exchange(X25519PublicKey.from_public_bytes(other))


def commitment(seed: bytes) -> bytes:
    return derive(seed, b"commitment")


def self_mask(seed: bytes, size: int) -> Words:
    return _stream(derive(seed, b"self mask"), size)


def add_pair_mask(
    vector: Words, name: str, key: X25519PrivateKey, peer: str, peer_key: bytes
) -> None:
    """Add what `name` adds for `peer`. The peer adds its negative."""
    mask = _stream(derive(agree(key, peer_key), b"pair mask"), len(vector))
    (np.add if name < peer else np.subtract)(vector, mask, out=vector)


def _stream(key: bytes, size: int) -> Words:
    mask = np.zeros(size, "<u4")
    view = mask.data.cast("B")
    Cipher(algorithms.ChaCha20(key, bytes(16)), None).encryptor().update_into(view, view)
    return mask
