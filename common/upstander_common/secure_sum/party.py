"""One site's side of one secure sum."""

import os
from collections.abc import Collection, Mapping
from typing import Self

from Crypto.Protocol.SecretSharing import Shamir
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

from upstander_common.errors import Reason, Rejected
from upstander_common.secure_sum import masks
from upstander_common.secure_sum.identity import Peer, Signer, Trust, transcript
from upstander_common.secure_sum.masks import SEED_BYTES, Words

Parcel = Mapping[str, bytes]
Memory = Mapping[str, Parcel]

_STAGES = ("share", "receive", "mask", "confirm", "unmask")
# Each key seals one message, so a fixed nonce is safe.
_NONCE = bytes(12)


def roll_call(adverts: Parcel, sharers: Collection[str], survivors: Collection[str]) -> bytes:
    """What survivors sign to show that they were all told the same story."""
    lists = (transcript(*sorted(name.encode() for name in names)) for names in (sharers, survivors))
    return transcript(b"survivors", _roster(adverts), *lists)


def _roster(adverts: Parcel) -> bytes:
    return transcript(*(adverts[name] for name in sorted(adverts)))


class Party:
    """Guarantee: the vector is revealed only inside a sum over at least `threshold` sites.

    Each stage runs once and in order, and a refused stage ends the sum for this site. So one
    vector is masked with these keys, and only one kind of share is ever given up for a peer.
    """

    def __init__(
        self,
        signer: Signer,
        trust: Trust,
        context: bytes,
        threshold: int,
        most_sites: int,
        secrets: bytes = b"",
    ) -> None:
        self._signer, self._trust, self._context = signer, trust, context
        self._threshold, self._most_sites = threshold, most_sites
        self._name = signer.name
        self._secrets = secrets or os.urandom(2 * SEED_BYTES + 32)
        self._self_seed = self._secrets[:SEED_BYTES]
        self._key_seed = self._secrets[SEED_BYTES : 2 * SEED_BYTES]
        self._share_key = X25519PrivateKey.from_private_bytes(self._secrets[2 * SEED_BYTES :])
        self._mask_key = masks.mask_key(self._key_seed)
        self.advert = signer.advert(
            context,
            masks.public_bytes(self._share_key),
            masks.public_bytes(self._mask_key),
            masks.commitment(self._self_seed),
        )
        self._expected: str | None = _STAGES[0]
        self._adverts: Parcel = {}
        self._peers: dict[str, Peer] = {}
        self._shares: dict[str, bytes] = {}
        self._survivors: Collection[str] = ()

    def share(self, adverts: Parcel) -> dict[str, bytes]:
        """Split both seeds, and seal one share of each for every peer."""
        self._begin("share")
        self._require(adverts.get(self._name) == self.advert, "this site's own keys were changed")
        self._require(len(adverts) <= self._most_sites, "it has more sites than the plan says")
        self._require_enough(adverts)
        self._meet(adverts)
        keys = {key for peer in self._peers.values() for key in (peer.share_key, peer.mask_key)}
        self._require(len(keys) == 2 * len(adverts), "two sites have the same key")
        splits = [
            Shamir.split(self._threshold, len(adverts), seed, False)
            for seed in (self._self_seed, self._key_seed)
        ]
        sealed, roster = {}, _roster(adverts)
        for name, (_, self_share), (_, key_share) in zip(self._peers, *splits, strict=True):
            if name == self._name:
                self._shares[name] = self_share + key_share
            else:
                box = self._box(name, sender=self._name)
                sealed[name] = box.encrypt(_NONCE, self_share + key_share, roster)
        self._end("share")
        return sealed

    def receive(self, sealed: Parcel) -> None:
        """Open the peers' shares. They open only if the peer saw the same adverts."""
        self._begin("receive")
        self._require(set(sealed) <= set(self._peers) - {self._name}, "a share is from a stranger")
        roster = _roster(self._adverts)
        for name, data in sealed.items():
            try:
                self._shares[name] = self._box(name, sender=name).decrypt(_NONCE, data, roster)
            except InvalidTag:
                raise Rejected(Reason.REFUSED, f"the share from {name!r} does not open.") from None
        self._require_enough(self._shares)
        self._end("receive")

    def mask(self, vector: Words) -> bytes:
        self._begin("mask")
        masked = vector + masks.self_mask(self._self_seed, len(vector))
        for name in self._shares.keys() - {self._name}:
            key = self._peers[name].mask_key
            masks.add_pair_mask(masked, self._name, self._mask_key, name, key)
        self._end("mask")
        return masked.astype("<u4", copy=False).tobytes()

    def confirm(self, survivors: Collection[str]) -> bytes:
        self._begin("confirm")
        self._survivors = frozenset(survivors)
        self._require(self._name in survivors, "this site is listed as dropped")
        self._require(set(survivors) <= set(self._shares), "a survivor never sent its shares")
        self._require_enough(self._survivors)
        self._end("confirm")
        return self._signer.sign(roll_call(self._adverts, self._shares, self._survivors))

    def unmask(self, signatures: Parcel) -> dict[str, bytes]:
        """A share of the self mask for each survivor, and of the mask key for each dropout.

        For itself a site gives the whole seed. By now enough sites have signed that it survived, so
        the server may have that seed, and never can have its mask key.
        """
        self._begin("unmask")
        story = roll_call(self._adverts, self._shares, self._survivors)
        for name, signature in signatures.items():
            agreed = name in self._survivors and self._peers[name].signed(story, signature)
            self._require(agreed, "the sites were given different lists of survivors")
        self._require_enough(signatures)
        return {
            name: shares[:SEED_BYTES] if name in self._survivors else shares[SEED_BYTES:]
            for name, shares in self._shares.items()
        } | {self._name: self._self_seed}

    def memory(self) -> Memory:
        own = {"secrets": self._secrets, "advert": self.advert}
        return {
            "own": own | {"expected": (self._expected or "").encode()},
            "adverts": dict(self._adverts),
            "shares": self._shares,
            "survivors": dict.fromkeys(self._survivors, b""),
        }

    @classmethod
    def recalled(
        cls, signer: Signer, trust: Trust, context: bytes, threshold: int, most: int, memory: Memory
    ) -> Self:
        """For a runtime that starts a process for each stage. The guarantee holds only if that
        runtime keeps `memory` secret, and never hands back an older one.
        """
        own = memory["own"]
        party = cls(signer, trust, context, threshold, most, own["secrets"])
        party.advert, party._expected = own["advert"], own["expected"].decode() or None
        party._meet(memory["adverts"])
        party._shares, party._survivors = dict(memory["shares"]), frozenset(memory["survivors"])
        return party

    def _meet(self, adverts: Parcel) -> None:
        self._adverts = adverts
        self._peers = {
            name: self._trust.peer(name, adverts[name], self._context, own=name == self._name)
            for name in sorted(adverts)
        }

    def _box(self, peer: str, sender: str) -> ChaCha20Poly1305:
        secret = masks.agree(self._share_key, self._peers[peer].share_key)
        return ChaCha20Poly1305(masks.derive(secret, b"shares from " + sender.encode()))

    def _begin(self, stage: str) -> None:
        expected, self._expected = self._expected, None
        self._require(stage == expected, "a stage came twice or out of order")

    def _end(self, stage: str) -> None:
        self._expected = _STAGES[_STAGES.index(stage) + 1]

    def _require_enough(self, sites: Collection[str]) -> None:
        enough = len(sites) >= self._threshold
        self._require(enough, f"it has {len(sites)} sites, and needs {self._threshold}")

    @staticmethod
    def _require(condition: bool, problem: str) -> None:
        if not condition:
            raise Rejected(Reason.REFUSED, f"left a secure sum because {problem}.")
