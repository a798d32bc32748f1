"""Erasing one person, or some messages, from all that a site's folder holds."""

import secrets
import shutil
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from filelock import BaseFileLock

from upstander.sites.moderation import feedback_of
from upstander.sites.unfinished import ERASING, Erasing, finish_queue
from upstander.upkeep import search
from upstander.upkeep.receipt import Outcome, receipt
from upstander.upkeep.refitting import Refit, Source, refit
from upstander.upkeep.search import Request
from upstander_client.privacy.ledger import Ledger
from upstander_client.privacy.policy import Policy
from upstander_client.site.erasures import ERASURES, Erasure, Erasures, mark_of
from upstander_client.site.file_format import site_table
from upstander_client.site.folder import lock_of
from upstander_client.site.traces import drop_cache, leftovers, traces
from upstander_common.errors import UpstanderError
from upstander_common.formats.beside_backups import places
from upstander_common.formats.files import killed_copies
from upstander_common.formats.folders import LEDGER, MODEL, PERSONAL, POLICY
from upstander_common.formats.transaction import transaction

Receipt = dict[str, Any]


def erase(
    folder: Path,
    request: Request,
    source: Source | None,
    dry_run: bool,
    show: Callable[[Receipt], None],
) -> None:
    """Guarantee: the ledger is not written, so no budget returns. Until one transaction nothing is
    erased, and after it all is. The same command shows a receipt that a kill kept from being shown.
    """
    if not (mark_of(request.author) or request.texts):
        raise UpstanderError("give the name of the author to erase, or a file with some messages.")
    with lock_of(folder) as lock:
        finish_queue(folder)
        earlier = Erasing.of(folder)
        if dry_run or not (earlier and _is_for(earlier, request) and _is_whole(earlier, folder)):
            planned, fitted = _prepare(folder, request, source, dry_run, lock)
            if dry_run:
                show(planned.receipt)
                return
            _commit(folder, planned, fitted)
            finish_queue(folder)
        show(Erasing.read(folder / ERASING).receipt)
        (folder / ERASING).unlink()


def _asked(key: str, request: Request) -> Erasures:
    asked = Erasures(key=key).adding("authors", [mark_of(request.author)])
    return asked.adding("messages", request.texts)


def _is_for(erasing: Erasing, request: Request) -> bool:
    options = request.source, request.cases, _other_folders(request)
    same = (erasing.source, erasing.cases, erasing.other_folders) == options
    return same and erasing.asked == _asked(erasing.asked.key, request)


def _is_whole(erasing: Erasing, folder: Path) -> bool:
    """Its receipt is stale if the person has written again since it was killed."""
    stores = map(feedback_of, (folder, *map(Path, erasing.other_folders)))
    left = [
        s.erase("", erasing.request.covers, True, erasing.source, erasing.cases) for s in stores
    ]
    return not any(erased.messages or erased.corrections for erased in left)


def _other_folders(request: Request) -> tuple[str, ...]:
    return tuple(str(place.resolve()) for place in request.other_folders)


def _prepare(
    folder: Path, request: Request, source: Source | None, dry_run: bool, lock: BaseFileLock
) -> tuple[Erasing, Refit]:
    """All the slow work, which changes nothing but the cache."""
    ledger, policy, known = (
        Ledger(folder / LEDGER),
        Policy.read(folder / POLICY),
        Erasures.of(folder),
    )
    stores = [*map(feedback_of, dict.fromkeys(map(Path.resolve, (folder, *request.other_folders))))]
    table = source and site_table(folder, *source, str, not dry_run, False, bool(ledger.runs))
    rows = list(table or ())
    person = search.identify(request, rows, stores)
    written = search.written_by(person, request, rows, stores, ledger)
    wanted = search.listed(Erasures(key=known.key), request, person, written, ledger)
    gone = [store.erase("", wanted.covers, True, request.source, request.cases) for store in stores]

    signed = [(row.text, row.account and ledger.pseudonym(row.account)) for row in rows]
    signed += [(c.text, ledger.account_of(c.author) or c.writer) for c in stores[0].store]
    covered = search.cover(ledger, policy, request, person, written, signed)
    erasure = Erasure(
        reference=secrets.token_hex(4),
        time=datetime.now(UTC).isoformat(timespec="seconds"),
        by="author" if request.author else "messages",
        rows=sum(map(wanted.covers_row, rows)) if table else None,
        queued=sum(erased.messages for erased in gone),
        corrections=sum(erased.corrections for erased in gone),
        units=covered.units,
        epsilon=covered.epsilon,
        untraced=covered.untraced,
    )
    wanted, removed = wanted.model_copy(update={"receipts": (erasure,)}), traces(folder)
    fitted = Refit()
    if not dry_run:
        if PERSONAL in removed:
            fitted = refit(folder, folder / MODEL, source, lock, known.joined(wanted))
        drop_cache(folder)
    outcome = Outcome(
        erasure,
        dry_run,
        names_in_file=bool(table and table.reading.columns.get("author")),
        removed=removed,
        refitted=fitted.personal,
        problem=fitted.problem,
        cases=[] if request.cases else [number for erased in gone for number in erased.cases],
        unchecked=sum(erased.unchecked for erased in gone),
    )
    planned = Erasing(
        asked=_asked(known.key, request),
        request=wanted,
        other_folders=_other_folders(request),
        source=request.source,
        cases=request.cases,
        receipt=receipt(folder, outcome),
    )
    return planned, fitted


def _commit(folder: Path, planned: Erasing, fitted: Refit) -> None:
    for place in places(folder):
        for path in killed_copies(place.parent):
            shutil.rmtree(path)
    with transaction(folder) as change:
        for path in leftovers(folder):
            change.remove(path.relative_to(folder))
        planned.request.joined(Erasures.of(folder)).write(change.replace(ERASURES))
        planned.write(change.replace(ERASING))
        for name in traces(folder):
            if not (name == PERSONAL and fitted.stage):
                change.remove(name)
        if fitted.stage:
            fitted.stage(change)
