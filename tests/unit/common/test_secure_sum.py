import numpy as np
import pytest
from cryptography import x509
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from upstander.provision.certificates import Authority, key_pem, new_key
from upstander_common.errors import Rejected
from upstander_common.formats.folders import Credentials
from upstander_common.plan.layout import SECURE_SUM_BYTES, SECURE_SUM_BYTES_PER_PEER
from upstander_common.secure_sum.collector import Collector
from upstander_common.secure_sum.identity import Signer, Trust, fingerprint
from upstander_common.secure_sum.party import Party
from upstander_common.secure_sum.quantise import GRID_STEPS_PER_SHARE, dequantise, quantise
from upstander_common.wire.messages import SECURE_STAGES, Ask
from upstander_common.wire.wire_pb2 import Advert

AUTHORITY = Authority.create("test")
TRUST = Trust(AUTHORITY.certificate)
NAMES = list("abcdef")
THRESHOLD = 4


def issued(name, sign=AUTHORITY.for_site):
    key = new_key()
    return Credentials(AUTHORITY.certificate, sign(name, key.public_key()), key_pem(key))


KEYS = {name: issued(name) for name in NAMES}


def party(name, keys=None, trust=TRUST, context=b"round 1"):
    return Party(Signer(keys or KEYS[name]), trust, context, THRESHOLD, len(NAMES))


def answer(site, name, ask, parcel, vector):
    if ask is Ask.MASK:
        site.receive(parcel)
        return {name: site.mask(vector)}
    if ask is Ask.CONFIRM:
        return {name: site.confirm(parcel)}
    return (
        {name: site.advert}
        if ask is Ask.ADVERTISE
        else {Ask.SHARE: site.share, Ask.UNMASK: site.unmask}[ask](parcel)
    )


def secure_sum(vectors, leaves_at=None):
    parties, seen = {name: party(name) for name in NAMES}, []

    def exchange(ask, parcels, take):
        for name, parcel in parcels.items():
            if (leaves_at or {}).get(name) is not ask:
                seen.append((ask, name, answer(parties[name], name, ask, parcel, vectors[name])))
                take(name, seen[-1][2])

    collector = Collector(TRUST, b"round 1", THRESHOLD, len(vectors["a"]))
    return collector.collect(NAMES, exchange), collector.survivors, seen


def masked_parties():
    parties = {name: party(name) for name in NAMES}
    adverts = {name: site.advert for name, site in parties.items()}
    sealed = {name: site.share(adverts) for name, site in parties.items()}
    for name, site in parties.items():
        site.receive({sender: sealed[sender][name] for sender in NAMES if sender != name})
        site.mask(np.zeros(4, np.uint32))
    return parties


@given(st.dictionaries(st.sampled_from(NAMES), st.sampled_from(SECURE_STAGES)), st.integers(0, 99))
def test_any_dropouts_give_the_exact_sum_of_the_survivors_or_nothing(leaves_at, seed):
    random = np.random.default_rng(seed)
    vectors = {name: random.integers(0, 2**32, 9, np.uint32) for name in NAMES}
    total, survivors, seen = secure_sum(vectors, leaves_at)
    if len(NAMES) - len(leaves_at) < THRESHOLD:
        assert total is None
        assert sum(ask is Ask.UNMASK for ask, *_ in seen) < THRESHOLD
        return
    assert survivors == [name for name in NAMES if leaves_at.get(name) not in SECURE_STAGES[:3]]
    assert (total == np.sum([vectors[name] for name in survivors], 0, np.uint32)).all()


def test_a_masked_update_looks_uniform_and_its_shares_are_small():
    _, _, seen = secure_sum(dict.fromkeys(NAMES, np.zeros(50_000, np.uint32)))
    sent = {ask: parcel for ask, name, parcel in seen if name == "a"}
    masked = np.frombuffer(sent.pop(Ask.MASK)["a"], np.uint8).reshape(-1, 4)
    for column in masked.T:
        assert stats.chisquare(np.bincount(column, minlength=256)).pvalue > 1e-7
    extra = sum(len(value) for parcel in sent.values() for value in parcel.values())
    assert extra < SECURE_SUM_BYTES + SECURE_SUM_BYTES_PER_PEER * len(NAMES)


def test_a_site_never_gives_up_both_kinds_of_share():
    parties = masked_parties()
    signatures = {name: site.confirm(NAMES) for name, site in parties.items()}
    assert set(parties["a"].unmask(signatures)) == set(NAMES)
    with pytest.raises(Rejected, match="twice"):
        parties["a"].confirm(NAMES[:-1])
    with pytest.raises(Rejected, match="twice"):
        parties["a"].unmask(signatures)


def test_a_server_that_tells_sites_different_survivors_gets_no_shares():
    parties = masked_parties()
    signatures = {name: parties[name].confirm(NAMES if name < "d" else NAMES[1:]) for name in NAMES}
    for name, shown in (("a", NAMES), ("b", "abc"), ("d", "bdef"), ("e", "def")):
        with pytest.raises(Rejected):
            parties[name].unmask({signer: signatures[signer] for signer in shown})


def test_a_list_of_survivors_under_the_threshold_is_refused():
    with pytest.raises(Rejected, match="has 3 sites, and needs 4"):
        masked_parties()["a"].confirm("abc")


def test_one_set_of_keys_masks_one_vector():
    with pytest.raises(Rejected, match="twice"):
        masked_parties()["a"].mask(np.ones(4, np.uint32))


def swapped_key():
    advert = Advert.FromString(party("b").advert)
    advert.mask_key = Advert.FromString(party("b").advert).mask_key
    return advert.SerializeToString()


FORGERIES = {
    "a swapped key": ("b", swapped_key),
    "another authority": (
        "b",
        lambda: party("b", issued("b", Authority.create("test").for_site)).advert,
    ),
    "another site's certificate": ("b", lambda: party("c").advert),
    "the server's certificate": (
        "server",
        lambda: party("", issued("x", AUTHORITY.for_server)).advert,
    ),
    "another round": ("b", lambda: party("b", context=b"round 0").advert),
    "the site's own keys": ("a", lambda: party("a").advert),
    "rubbish": ("b", lambda: b"\x0a\x03abc"),
}


@pytest.mark.parametrize("forgery", FORGERIES)
def test_the_server_cannot_forge_a_peer(forgery):
    site, (name, forge) = party("a"), FORGERIES[forgery]
    adverts = {other: party(other).advert for other in "bcd"} | {"a": site.advert}
    with pytest.raises(Rejected):
        site.share(adverts | {name: forge()})


def test_pinned_fingerprints_keep_out_a_peer_that_the_authority_invents():
    pins = [fingerprint(x509.load_pem_x509_certificate(KEYS[name].certificate)) for name in "bcd"]
    honest = {other: party(other).advert for other in "bcd"}
    first, second = (party("a", trust=Trust(AUTHORITY.certificate, pins)) for _ in range(2))
    assert len(first.share(honest | {"a": first.advert})) == 3
    with pytest.raises(Rejected, match="not among the policy's peers"):
        second.share(honest | {"a": second.advert, "b": party("b", issued("b")).advert})


def test_shares_do_not_open_if_two_sites_were_shown_different_peers():
    parties = {name: party(name) for name in NAMES}
    adverts = {name: site.advert for name, site in parties.items()}
    parties["a"].share({name: adverts[name] for name in "abcd"})
    with pytest.raises(Rejected, match="does not open"):
        parties["a"].receive({name: parties[name].share(adverts)["a"] for name in "bcd"})


def test_rounded_shares_add_up_to_the_planned_noise_even_when_one_wraps():
    random, step = np.random.default_rng(0), 1 / GRID_STEPS_PER_SHARE
    signals = [1e9, -1e9, 2.5, -0.25, 0, 0, 0]
    total = sum(quantise(signal + random.normal(size=100_000), step) for signal in signals)
    assert stats.kstest((dequantise(total, step) - 2.25) / 7**0.5, "norm").pvalue > 0.01


@pytest.mark.parametrize("about", ["b", "f"], ids=["a survivor", "a dropout"])
def test_a_false_share_gives_no_sum_rather_than_a_wrong_one(monkeypatch, about):
    unmask = Party.unmask
    monkeypatch.setattr(Party, "unmask", lambda *given: unmask(*given) | {about: bytes(16)})
    assert secure_sum(dict.fromkeys(NAMES, np.zeros(3, np.uint32)), {"f": Ask.MASK})[0] is None
