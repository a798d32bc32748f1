"""The tags are those that release 0aa7a01 gives these texts, under a key of zeros."""

import emoji
import pytest

from upstander_client.privacy.ledger import Ledger
from upstander_common import unit
from upstander_common.errors import UpstanderError

GOLDEN = {
    "You are a LOSER": "1a112bfad82a8bd485f3fb2afc6dac17",
    "  you\tare a  loser\n": "1a112bfad82a8bd485f3fb2afc6dac17",
    "w0men are st00pid": "12a232b0250be7b3f6a5a6eaae0e3d42",
    "y o u  s u c k": "5d921182d040f18239db2563c1a2edd0",
    "s.t.u.p.i.d kid": "0054ad057fa9f251d6eac4720cac9af4",
    "yоu аrе trаsh": "26086cba61f51899739068fd15b2e9e4",
    "lo\u200bser": "07fce5d47be06e21ce2da7c51367417b",
    "𝐥𝐨𝐬𝐞𝐫": "07fce5d47be06e21ce2da7c51367417b",
    "see you 🔪🔪": "ec6194333f8e8cb93556b4aaca79c49b",
    "👩\u200d👩\u200d👧 day": "cdc9c294b7c51889512fcb1f0be69f04",
    "café &amp; thé": "112e36623805fc3ab6a9dde71b5de3ce",
    "sooooo duuuumb": "f750c0e5a7d76355cbcce15b1f3d01fc",
    "@sam see https://example.org/a?b=1": "4d3c8f1adb9d47ea8e8dc9efda41abe6",
    "mp3 at 5pm, $20": "5b2705e59c2c23ec515e406b3e0d5b2a",
    "привет, как дела": "7e84bb81d6b7acf78672d9d4b439cd6e",
    "Straße": "16c4cd6dbe93c3a994f4158ae884ae54",
}


def test_tags_never_change(tmp_path, monkeypatch):
    monkeypatch.setattr("os.urandom", bytes)
    Ledger.create(tmp_path / "ledger.sqlite")
    ledger = Ledger(tmp_path / "ledger.sqlite")
    assert {text: ledger.tag(unit.message_unit(text)).hex() for text in GOLDEN} == GOLDEN


def test_a_library_that_renames_an_emoji_is_refused(monkeypatch):
    unit.check_definition.__wrapped__()
    monkeypatch.setitem(emoji.EMOJI_DATA, "🔪", {"en": ":knife:"})
    with pytest.raises(UpstanderError, match="fresh budget"):
        unit.check_definition.__wrapped__()
