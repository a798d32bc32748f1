"""What a site has spent, on which units, and all that ever left it. Events only: no ε is stored."""

import base64
import hashlib
import hmac
import os
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict, replace
from pathlib import Path

from pydantic import TypeAdapter

from upstander_client.privacy.journal import Entry, Journal
from upstander_client.privacy.witness import REMEDY, Booking, Run, Witness, witness_path
from upstander_common.errors import UpstanderError
from upstander_common.formats.beside_backups import keep_beside_backup
from upstander_common.plan import PHASES
from upstander_common.plan.events import Event
from upstander_common.unit import open_position

UNITS = "units"

_TAG_BYTES = 16
_RUN = TypeAdapter(Run)


def split_tags(data: bytes) -> list[bytes]:
    return [data[at : at + _TAG_BYTES] for at in range(0, len(data) - _TAG_BYTES + 1, _TAG_BYTES)]


class Ledger:
    """A cohort is the set of units that a release was computed from, each as a keyed hash.

    Guarantee: unless it is for `mending`, it does not open with less in it than its witness saw.
    """

    def __init__(self, path: Path, mending: bool = False) -> None:
        # The witness is read first, since a running client writes it second.
        witness, self._journal = Witness.beside(path), Journal(path)
        self._key, self._mending = self._journal.entries[0].data, mending
        self.runs: dict[str, Run] = {}
        self.cohorts: dict[str, bytes] = {}
        self.bookings: Counter[Booking] = Counter()
        self.used: dict[str, str] = {}
        """The run of each cohort from which more than a label count was released."""
        self.sent: list[Entry] = []
        self.notes: list[Entry] = []
        """The plans that were refused, the moves to another federation, and the recoveries."""
        self.marks: set[str] = set()
        """What no event shows: "exact" for public figures, "foreign code", and "verbatim"."""
        self.tags: set[bytes] = set()
        """Of the units in any cohort."""
        self._tags_in_base64: list[str] = []
        self._authorship: set[tuple[bytes, bytes]] = set()
        self._aliases: dict[tuple[str, str], bool] = {}
        """Pseudonyms of a name and of the account that has used it, and whether that is stored."""
        self._accounts: dict[str, str] = {}
        self._booked_by_name: dict[bytes, list[str]] = {}
        self._spent: dict[str, dict[str, Counter[Event]]] = {}
        self._answers: dict[tuple[str, str], bytes] = {}
        self._updates = 0
        """Booked in this federation."""
        self._updates_elsewhere: dict[str, int] = {}
        self._uncounted = False
        for entry in self._journal.entries:
            self._apply(entry)
        if witness is None and self._journal.version > 1:
            raise UpstanderError(f"{witness_path(path)} is missing. {REMEDY}")
        self.witness = witness or self._as_witnessed()
        if not mending:
            self._check()

    @staticmethod
    def create(path: Path) -> None:
        """A witness that is there already stays, and then shows that the new ledger is short."""
        witness = Witness.beside(path) or Witness(key=os.urandom(32).hex())
        witness.save(path)
        Journal.create(path, "key", bytes.fromhex(witness.key))

    def tag(self, unit: str) -> bytes:
        """The same for a unit whatever its label or file, and meaningless outside this site."""
        return self._keyed(b"unit", unit)

    def pseudonym(self, author: str) -> str:
        return self._keyed(b"author", author).hex()

    def position(self, run: str, unit: str) -> float:
        """A place in [0, 1) by which the unit is held out, and that nobody else can work out.

        A run that began with the unkeyed hash ends with it, or a unit would pay for both roles.
        """
        if run in self.runs and not self.runs[run].keyed_hold_out:
            return open_position(unit)
        return int.from_bytes(self._keyed(b"hold-out", unit)[:6]) / 2**48

    @property
    def has_runs_by_name(self) -> bool:
        return any(run.by_name for run in self.runs.values())

    def alias(self, name: str, account: str) -> None:
        """The account inherits what was booked under that name while names were the unit, and
        nothing since, or one author's rows could spend others' budgets. `record_authors` stores it.
        """
        if self.tag(name) in self._booked_by_name:
            self._aliases.setdefault((name, account), False)
            self._accounts.setdefault(name, account)

    def account_of(self, author: str) -> str:
        """So that a decision which gives only a name joins that person's other messages."""
        return self._accounts.get(author, author)

    def record_authors(self, pairs: Iterable[tuple[str, str]]) -> None:
        """Who wrote which unit, both as keyed hashes. With it a person's ε can still be given once
        their rows have left the site's file.
        """
        keyed = {(self._keyed(b"writer", author), self.tag(unit)) for author, unit in pairs}
        if new := keyed - self._authorship:
            self._append("authors", {}, b"".join(map(b"".join, sorted(new))))
        if unstored := [pair for pair, stored in self._aliases.items() if not stored]:
            self._append("aliases", {}, bytes.fromhex("".join(map("".join, unstored))))

    def written_by(self, names: Iterable[str]) -> set[bytes]:
        wanted = {self._keyed(b"writer", name) for name in names}
        return {tag for author, tag in self._authorship if author in wanted}

    def of_unknown_authors(self) -> set[bytes]:
        return self.tags - {tag for _, tag in self._authorship}

    def open_run(self, run: Run) -> None:
        if run.digest not in self.runs:
            self._append("run", asdict(run))

    def cohort(self, run: str, tags: Collection[bytes], role: str) -> str:
        data = b"".join(sorted(tags))
        name = hashlib.sha256(f"{run} {role} ".encode() + data).hexdigest()
        if name not in self.cohorts:
            known = len(self.tags)
            self._append("cohort", {"cohort": name}, data)
            if len(self.tags) > known and not self._mending:
                keep_beside_backup(self._journal.path.parent, UNITS, b"".join(self.tags))
        return name

    def book(
        self,
        run: str,
        kind: str,
        event: Event,
        cohort: str,
        question: str = "",
        answer: bytes = b"",
    ) -> None:
        """Guarantee: on return the release is on disk."""
        body = asdict(Booking(run, kind, event)) | {"cohort": cohort, "question": question}
        self._append("booking", body, answer)

    def released(self, run: str, kind: str) -> int:
        return sum(n for b, n in self.bookings.items() if (b.run, b.release) == (run, kind))

    def check_received(self, updates: int) -> None:
        """The server's count shows up a whole folder that was put back, witness and all.

        After a recovery that took all budget as spent, its first count is news of that same loss.
        """
        if updates > self._updates and self._uncounted:
            self._append("recount", {"updates": updates - self._updates})
        if updates > self._updates:
            self.witness = self.witness.model_copy(update={"claimed": updates})
            self.witness.save(self._journal.path)
            raise UpstanderError(
                f"the server has had {updates:,} updates from this site, and the ledger "
                f"{self._journal.path} has booked {self._updates:,}, so it may be an old copy. "
                + REMEDY
            )

    def mended(self, releases: int, retired: bool) -> None:
        self._mending, updates = False, max(self.witness.claimed - self._updates, 0)
        self._append("recovery", {"updates": updates, "releases": releases, "retired": retired})

    def record_refusal(self, run: str, reason: str) -> None:
        """A client that is started again and again refuses the same plan once."""
        body = {"run": run, "reason": reason}
        if all(note.body != body for note in self.notes):
            self._append("refusal", body)

    def record_move(self, old: str, new: str, server: str) -> None:
        """From one authority to another. `server` is the address that the site leaves."""
        body = {"from": old, "to": new, "server": server}
        if [note.body for note in self.notes if note.kind == "move"][-1:] != [body]:
            self._append("move", body)

    @property
    def opened(self) -> str:
        return self._journal.entries[0].time

    def answer(self, run: str, question: str) -> bytes | None:
        """A noised count that was released before. Sending it again costs nothing."""
        return self._answers.get((run, question))

    def keep_update(self, request: str, data: bytes) -> None:
        self._journal.keep_update(request, data)

    def last_update(self) -> tuple[str, bytes]:
        return self._journal.last_update()

    def record_sent(self, kind: str, size: int, run: str | None, number: int, to: str) -> None:
        self._append("sent", {"kind": kind, "bytes": size, "run": run, "round": number, "to": to})

    def mark(self, mark: str) -> None:
        if mark not in self.marks:
            self._append(mark, {})

    def cohorts_by_unit(self) -> dict[bytes, tuple[str, ...]]:
        result: dict[bytes, tuple[str, ...]] = {}
        for name, data in self.cohorts.items():
            for tag in split_tags(data):
                result[tag] = (*result.get(tag, ()), name)
        for name, account in self._aliases:
            if inherited := self._booked_by_name.get(self.tag(name)):
                own = result.get(tag := self.tag(account), ())
                result[tag] = tuple(dict.fromkeys((*inherited, *own)))
        return result

    def history(self, cohorts: Iterable[str]) -> dict[str, list[Event]]:
        """The events, by run, of a unit that is in exactly these cohorts."""
        by_run: dict[str, Counter[Event]] = {}
        for cohort in cohorts:
            for run, steps in self._spent.get(cohort, {}).items():
                by_run.setdefault(run, Counter()).update(steps)
        return {
            run: [replace(event, steps=count) for event, count in steps.items()]
            for run, steps in by_run.items()
        }

    def _keyed(self, purpose: bytes, text: str) -> bytes:
        message = purpose + b" " + text.encode(errors="surrogatepass")
        return hmac.digest(self._key, message, "sha256")[:_TAG_BYTES]

    def _as_witnessed(self) -> Witness:
        runs, bookings = list(self.runs.values()), list(self.bookings.items())
        counts = {run: found.hex() for run in self.runs if (found := self.answer(run, "count"))}
        marks, key, tags = set(self.marks), self._key.hex(), self._tags_in_base64
        return Witness(key=key, runs=runs, bookings=bookings, counts=counts, marks=marks, tags=tags)

    def _check(self) -> None:
        witness = self.witness
        lost = Counter(dict(witness.bookings)) - self.bookings
        short = lost or witness.marks - self.marks or witness.claimed > self._updates
        if short or witness.incomplete or witness.key != self._key.hex():
            raise UpstanderError(
                f"the privacy ledger {self._journal.path} is an old copy: this site has sent more "
                f"than it has booked. {REMEDY}"
            )

    def _append(self, kind: str, body: Mapping[str, object], data: bytes = b"") -> None:
        if self._journal.version == 1:
            self.witness.save(self._journal.path)  # From version 2 on, there must be one.
        self._apply(self._journal.append(kind, body, data))
        changed = kind in ("booking", "recovery") or self.marks - self.witness.marks
        if changed and not self._mending:
            self.witness = self._as_witnessed()
            self.witness.save(self._journal.path)

    def _apply(self, entry: Entry) -> None:
        body = entry.body
        if entry.kind in ("refusal", "move", "recovery"):
            self.notes.append(entry)
        match entry.kind:
            case "run":
                started = {"started": body.get("started") or entry.time}
                self.runs[body["digest"]] = _RUN.validate_python(body | started)
            case "cohort":
                self.cohorts[body["cohort"]] = entry.data
                if new := [tag for tag in split_tags(entry.data) if tag not in self.tags]:
                    self.tags.update(new)
                    self._tags_in_base64.append(base64.b64encode(b"".join(new)).decode())
            case "aliases":
                names = [half.hex() for half in split_tags(entry.data)]
                for name, account in zip(names[::2], names[1::2], strict=True):
                    self.alias(name, account)
                    self._aliases[name, account] = True
            case "authors":
                halves = split_tags(entry.data)
                self._authorship.update(zip(halves[::2], halves[1::2], strict=True))
            case "booking":
                run, event = body["run"], Event(**body["event"])
                if self.runs[run].mode == "off":  # Version 1 took such a plan's noise on trust.
                    event = replace(event, noise_multiplier=0.0)
                old = self.runs[run].by_name and self.runs[run].unit == "author"
                if old and body["cohort"] not in self._spent:
                    for tag in split_tags(self.cohorts.get(body["cohort"], b"")):
                        self._booked_by_name.setdefault(tag, []).append(body["cohort"])
                spent = self._spent.setdefault(body["cohort"], {})
                spent.setdefault(run, Counter())[replace(event, steps=1)] += event.steps
                self.bookings[Booking(run, body["release"], event)] += 1
                if body["release"] != "count":
                    self.used[body["cohort"]] = run
                if body["release"] in PHASES:
                    self._updates, self._uncounted = self._updates + 1, False
                self._answers[run, body["question"]] = entry.data
            case "recovery" | "recount":
                self._updates += body["updates"]
                lately = self._uncounted and entry.kind == "recovery"
                self._uncounted = lately or (body.get("retired", False) and not body["updates"])
            case "move":
                self._updates_elsewhere[body["from"]] = self._updates
                self._updates = self._updates_elsewhere.get(body["to"], 0)
            case "sent":
                self.sent.append(entry)
                self.marks |= {"exact"} if body["kind"].startswith("exact") else set()
            case "exact" | "foreign code" | "verbatim":
                self.marks.add(entry.kind)
