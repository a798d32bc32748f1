"""Mending a ledger that is missing, damaged or an old copy. It errs towards more spent."""

import base64
import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from upstander_client.privacy.budget import Budget
from upstander_client.privacy.journal import DamagedError, Journal
from upstander_client.privacy.ledger import Ledger, split_tags
from upstander_client.privacy.policy import Policy
from upstander_client.privacy.witness import Witness
from upstander_common.errors import UpstanderError


@dataclass(frozen=True)
class Recovered:
    units: int
    releases: int
    retired: bool


def reopen(path: Path, from_backup: bool) -> Ledger:
    """A ledger to mend, which every other reader refuses until `recover` is done with it."""
    try:
        witness = Witness.beside(path)
    except UpstanderError:
        witness = None
    try:
        journal = Journal(path)
    except DamagedError:
        journal = None
    if journal:
        key, old = journal.entries[0].data.hex(), journal.version == 1
    else:
        key, old = witness.key if witness else os.urandom(32).hex(), False
    # Another ledger's witness says nothing of this one, and a ledger that is sound is always kept.
    own = witness if witness and witness.key == key else None
    if from_backup or not (own or (old and not witness)):
        (own or Witness(key=key)).model_copy(update={"incomplete": True}).save(path)
    if not journal:
        for file in path.parent.glob(f"{path.name}*"):
            file.rename(file.with_name(f"set-aside-{datetime.now(UTC):%Y%m%dT%H%M%S}-{file.name}"))
        Journal.create(path, "key", bytes.fromhex(key))
    return Ledger(path, mending=True)


def recover(ledger: Ledger, policy: Policy, known: Iterable[bytes], dispute: bool) -> Recovered:
    """Guarantee: no unit that is given, or that the ledger or its witness knows, is left with less
    spent than it has. Which units a lost release covered is lost, so it is booked against them all.

    With `dispute`, the operator vouches that the server's count of updates is wrong.
    """
    witness = ledger.witness
    tags = {*known, *ledger.tags, *split_tags(b"".join(map(base64.b64decode, witness.tags)))}
    lost = Counter(dict(witness.bookings)) - ledger.bookings
    for run in witness.runs:
        ledger.open_run(run)
    for booking, times in lost.items():
        cohort = ledger.cohort(booking.run, tags, "recovered")
        count = witness.counts.get(booking.run, "") if booking.release == "count" else ""
        answered = "count" if count else "", bytes.fromhex(count)
        for _ in range(times):
            ledger.book(booking.run, booking.release, booking.event, cohort, *answered)
    for mark in witness.marks:
        ledger.mark(mark)
    if retired := witness.incomplete or (witness.claimed > 0 and not dispute):
        ledger.open_run(run := Budget(ledger, policy).whole_lifetime())
        cohort = ledger.cohort(run.digest, tags, "recovered")
        ledger.book(run.digest, "lost", run.planned[0][0], cohort)
    ledger.mended(lost.total(), retired)
    return Recovered(len(tags), lost.total(), retired)
