"""Finding all that one person wrote, or all copies of some messages, and what ε covers it."""

import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from upstander_client.privacy.ledger import Ledger
from upstander_client.privacy.policy import Policy
from upstander_client.site.erasures import Erasures, mark_of
from upstander_common.errors import UpstanderError
from upstander_common.unit import author_unit, message_unit
from upstander_detector.files.clean import MAX_CHARACTERS
from upstander_detector.files.table import Row
from upstander_moderation.feedback import Feedback

_MOST_LISTED = 10


@dataclass(frozen=True)
class Request:
    """Give `author` or `texts`."""

    author: str = ""
    texts: Collection[str] = ()
    other_folders: Sequence[Path] = ()
    """More folders that `serve` has stored in."""
    source: str | None = None
    """The platform's key, where several platforms have an author of that id."""
    cases: bool = False


@dataclass(frozen=True)
class Person:
    accounts: frozenset[str] = frozenset()
    names: frozenset[str] = frozenset()
    """All that they were called, of which some may be other people's names too."""
    unknown: str = ""
    """The name that was given, if no account has it."""

    @property
    def ids(self) -> set[str]:
        return {*self.accounts, self.unknown} - {""}


def identify(request: Request, rows: Sequence[Row], stores: Sequence[Feedback]) -> Person:
    """By a platform's id, or by any name that the file or a queue has seen with it."""
    if not (name := author_unit(request.author)):
        return Person()
    called: defaultdict[str, set[str]] = defaultdict(set)
    holders: defaultdict[str, set[str]] = defaultdict(set)
    for row in rows:
        called[row.account] |= row.names
        holders[row.handle].add(row.account)
    accounts = _accounts(name, called, request.source, stores)
    names = {name}.union(*(called.get(account, ()) for account in accounts))
    for store, account in product(stores, accounts):
        if store.accounts(account, request.source) == {account}:
            names |= store.names_of(account, request.source)
    names -= {other for other in called.keys() - accounts if _is_id(other, called)}
    # Before accounts were read, the queue and the ledger knew a person by this.
    accounts |= {handle for handle, held in holders.items() if handle and held <= accounts}
    return Person(frozenset(accounts), frozenset(names), "" if accounts else name)


def _accounts(
    name: str, called: dict[str, set[str]], source: str | None, stores: Sequence[Feedback]
) -> set[str]:
    if _is_id(name, called):
        return {name}
    found = {account for account, names in called.items() if _nfc(name) in map(_nfc, names)}
    found = found.union(*(store.accounts(name, source) for store in stores))
    if len(others := sorted(a for a in found if _nfc(a) != _nfc(name))) > 1:
        raise UpstanderError(
            f"{len(others)} accounts have had that name: "
            f"{', '.join(account[:40] for account in others[:_MOST_LISTED])}. "
            "Give --author the id of the one to erase."
        )
    return found


def _is_id(name: str, called: dict[str, set[str]]) -> bool:
    """Then it is that account's alone, whoever has taken it as a nickname."""
    return bool(called.get(name, set()) - {name})


def _nfc(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def listed(
    start: Erasures, request: Request, person: Person, written: Collection[str], ledger: Ledger
) -> Erasures:
    """A correction of the first format knows its author only by the ledger's pseudonym."""
    found = (
        start.adding("accounts", map(mark_of, person.accounts))
        .adding("accounts", map(ledger.pseudonym, person.ids))
        .adding("names", map(mark_of, person.names))
        .adding("authors", [mark_of(person.unknown)])
        .adding("unsigned", written)
        .adding("messages", request.texts)
    )
    return found.also_from_cases() if request.cases else found


def written_by(
    person: Person,
    request: Request,
    rows: Sequence[Row],
    stores: Sequence[Feedback],
    ledger: Ledger,
) -> set[str]:
    known = person.ids | person.names
    texts = {row.text for row in rows if row.account in known}
    marks = {*map(mark_of, person.ids), *map(ledger.pseudonym, person.ids)}

    def note(text: str, signed: Sequence[str]) -> bool:
        texts.update([text] if marks.intersection(signed) else ())
        return False

    for store in stores if marks else ():
        store.erase(also=note, dry_run=True, source=request.source)
    return {text[:MAX_CHARACTERS] for text in texts}


@dataclass(frozen=True)
class Cover:
    units: int
    epsilon: float | None
    untraced: bool


def cover(
    ledger: Ledger,
    policy: Policy,
    request: Request,
    person: Person,
    written: Collection[str],
    signed: Sequence[tuple[str, str]],
) -> Cover:
    """`signed` is each message that the site now holds, with a mark of its author if it has
    one. Where the author is the unit, that is the pseudonym.

    Guarantee: ε is never lowered by rows that were trained on, and have since left the file.
    """
    from upstander_client.privacy.budget import Budget
    from upstander_client.privacy.group import exposure

    wanted = set(map(message_unit, {*written, *request.texts}))
    pairs = {(message_unit(text[:MAX_CHARACTERS]), author) for text, author in signed}
    if policy.unit == "message":
        present = {message for message, _ in pairs}
        marks = [*person.ids, *person.names, *map(mark_of, person.ids)]
        found = exposure(ledger, policy, wanted, marks, present)
        # No account has this name, so a message that is not plainly another's may be theirs.
        unclaimed = ledger.tags - {ledger.tag(message) for message, author in pairs if author}
        lost = bool(person.unknown and unclaimed and not found.units)
        return Cover(found.units, None if lost else found.epsilon, lost or bool(found.untraced))

    if request.texts:
        units = {author for message, author in pairs if author and message in wanted}
    else:
        units = {ledger.account_of(ledger.pseudonym(known)) for known in person.ids}
        units |= set(map(ledger.pseudonym, person.names)) & {author for _, author in pairs}
    cohorts = ledger.cohorts_by_unit()
    booked = {unit for unit in units if ledger.tag(unit) in cohorts}
    found = exposure(ledger, policy, booked)
    if request.texts and ledger.tags and wanted - {message for message, _ in pairs}:
        return Cover(len(units), None, True)
    gone = ledger.tags - {ledger.tag(author) for _, author in pairs}
    if request.author and gone and not booked:
        histories = map(ledger.history, set(cohorts.values()))
        each = [Budget(ledger, policy).epsilon(history) for history in histories]
        return Cover(1, None if None in each else max(filter(None, each), default=0.0), False)
    return Cover(len(units) if request.texts else max(len(booked), 1), found.epsilon, False)
