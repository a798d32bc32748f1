"""Erasing one person, or some messages, from all that a site's folder holds."""

import secrets
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from filelock import BaseFileLock

from upstander_client.privacy.ledger import Ledger
from upstander_client.privacy.policy import Policy
from upstander_client.site.erasures import Erasure, Erasures
from upstander_client.site.file_format import site_table
from upstander_client.site.folder import Site, lock_of
from upstander_client.site.rows import is_erased
from upstander_client.site.traces import drop_cache, drop_exact_files
from upstander_common.errors import UpstanderError
from upstander_common.formats.folders import LEDGER, POLICY
from upstander_common.unit import message_unit
from upstander_detector.files.clean import MAX_CHARACTERS
from upstander_detector.files.header import Columns
from upstander_detector.files.table import Row
from upstander_moderation.feedback import Feedback
from upstander_moderation.store.marks import folded, writer_of

Source = tuple[Path, Columns]


@dataclass(frozen=True)
class Outcome:
    erasure: Erasure
    names_in_file: bool
    removed: list[str]
    """The files that were worked out from the site's messages without noise."""
    refitted: bool = False
    problem: str | None = None
    """Why the personal model could not be fitted again."""


def erase(
    folder: Path,
    author: str,
    texts: Collection[str],
    source: Source | None,
    others: Iterable[Path],
    dry_run: bool,
) -> Outcome:
    """Give `author` or `texts`. `others` are more folders that `serve` has stored in.

    Guarantee: the ledger is not written, so no budget returns. The list of the erased is written
    first, so after a crash nothing trains on them, and the same command finishes the work.
    """
    from upstander_client.privacy.group import group_epsilon

    if not (folded(author) or texts):
        raise UpstanderError("give the name of the author to erase, or a file with some messages.")
    with lock_of(folder) as lock:
        ledger, policy = Ledger(folder / LEDGER), Policy.read(folder / POLICY)
        stores = [Feedback(place) for place in dict.fromkeys(map(Path.resolve, (folder, *others)))]
        pseudonym = ledger.pseudonym(folded(author)) if author else ""
        marks, known = [writer_of(author), pseudonym], Erasures.of(folder)
        table = source and site_table(folder, *source, str, not dry_run, needs_author=False)
        in_file = list(table or ())
        written = {text for store in stores for text in store.texts_of(author)}
        if author:
            written |= {r.text for r in in_file if writer_of(r.author) == marks[0]}
        written = {text[:MAX_CHARACTERS] for text in written}
        request = Erasures().with_author(marks, written).with_messages(texts)
        known = known.with_author(marks, written).with_messages(texts)
        rows = [row for row in in_file if is_erased(request, row)]

        if policy.unit == "message":
            units = set(map(message_unit, {*written, *texts}))
        else:
            units = {pseudonym, *_authors(rows, stores[0], request, ledger.pseudonym)} - {""}
        epsilon = group_epsilon(ledger, policy, map(ledger.tag, units))

        if not dry_run:
            known.save(folder)
        gone = [store.erase(also=request.covers, dry_run=dry_run) for store in stores]
        erasure = Erasure(
            reference=secrets.token_hex(4),
            time=datetime.now(UTC).isoformat(timespec="seconds"),
            by="author" if author else "messages",
            rows=len(rows) if table else None,
            queued=sum(erased.messages for erased in gone),
            corrections=sum(erased.corrections for erased in gone),
            units=len(units),
            epsilon=epsilon,
        )
        named = bool(table and table.reading.columns.get("author"))
        removed = drop_exact_files(folder, dry_run)
        if dry_run:
            return Outcome(erasure, named, removed)
        refitted, problem = _refit(folder, source if "personal" in removed else None, lock)
        known.model_copy(update={"receipts": (*known.receipts, erasure)}).save(folder)
        return Outcome(erasure, named, removed, refitted, problem)


def _authors(
    rows: Iterable[Row], feedback: Feedback, request: Erasures, pseudonym: Callable[[str], str]
) -> Iterator[str]:
    yield from (pseudonym(row.author) for row in rows if row.author)
    yield from (c.author for c in feedback.store if request.covers(c.text, [c.writer, c.author]))


def _refit(folder: Path, source: Source | None, lock: BaseFileLock) -> tuple[bool, str | None]:
    """Fitting shows which features the other rows need. Without that, the whole cache goes."""
    if source is None:
        drop_cache(folder)
        return False, None

    from upstander.sites.personal import refresh

    try:
        with Site(folder, *source, lock=lock) as site:
            refitted = refresh(site)
            site.tidy_cache()
    except UpstanderError as error:
        drop_cache(folder)
        return False, str(error)
    except BaseException:
        drop_cache(folder)
        raise
    return refitted, None
