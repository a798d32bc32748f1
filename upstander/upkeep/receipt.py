"""The receipt for an erasure. It holds no message and no name."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from upstander_client.privacy.statement import WEAK_EPSILON, statement
from upstander_client.site.erasures import Erasure
from upstander_common.formats import versions
from upstander_common.formats.folders import PERSONAL, SiteSettings
from upstander_common.formats.model_folder import round_up
from upstander_moderation.store.database import LOCATION


@dataclass(frozen=True)
class Outcome:
    erasure: Erasure
    dry_run: bool
    names_in_file: bool
    removed: list[str]
    """The files that were worked out from the site's messages without noise."""
    refitted: bool
    problem: str | None
    """Why the personal model could not be fitted again."""
    cases: list[int]
    """The safeguarding cases that keep some of the messages."""
    unchecked: int
    """Corrections whose authors are under a key that the folder lacks."""


def receipt(folder: Path, outcome: Outcome) -> dict[str, Any]:
    erasure, dry_run, spent = outcome.erasure, outcome.dry_run, statement(folder)
    models = [version.id for version in versions.versions(folder)]
    return erasure.model_dump() | {
        "reference": None if dry_run else erasure.reference,
        "site": SiteSettings.of(folder).name,
        "dry_run": dry_run,
        "files": outcome.removed,
        "refitted": outcome.refitted,
        "cases": outcome.cases,
        "unit": spent["unit"],
        "delta": spent["delta"],
        "epsilon_each": spent["epsilon"],
        "models": models,
        "erased": list(_erased(outcome, dry_run)),
        "remains": [{"what": what, "why": why} for what, why in _remains(folder, outcome, spent)],
        "to_do": list(_to_do(outcome)),
    }


def _erased(outcome: Outcome, dry_run: bool) -> Iterator[str]:
    erasure = outcome.erasure
    yield f"Messages in the queue, with their decisions: {erasure.queued:,}."
    yield f"Corrections: {erasure.corrections:,}."
    if erasure.rows is not None:
        yield f"Rows of the site's file, which are skipped from now on: {erasure.rows:,}."
    yield "The cache of features, which the next run fills again."
    if PERSONAL in outcome.removed:
        again = "would be" if dry_run else "was" if outcome.refitted else "was not"
        yield f"The personal model. It {again} fitted again without them."
    if files := [name for name in outcome.removed if name != PERSONAL]:
        yield f"Files that were worked out from the site's messages: {', '.join(files)}."


def _remains(folder: Path, outcome: Outcome, spent: dict[str, Any]) -> Iterator[tuple[str, str]]:
    yield (
        "Keyed hashes in the ledger, and in the list of what was erased.",
        "Erasure never returns budget, and the rows must still be recognised to be skipped. The "
        "hashes hold no text, but whoever has this folder can test a guess against them.",
    )
    yield (
        "The site's own data files, backups, exports and models made with personalise, and what "
        "others wrote about this person.",
        "Upstander never edits those files. A calibration's three numbers stay too.",
    )
    if outcome.cases:
        yield (
            f"Their messages in safeguarding cases {', '.join(map(str, outcome.cases))}.",
            "They are evidence. If the safeguarding lead agrees, repeat this with --cases.",
        )
    if (folder / LOCATION).exists():
        yield (
            "The database server's own logs and backups.",
            "The rows are deleted, and the rest is its administrator's to do.",
        )
    if spent["runs"] or spent["public"]:
        yield "The shared models, here, at the server and at other sites.", _cover(outcome, spent)


def _cover(outcome: Outcome, spent: dict[str, Any]) -> str:
    erasure, unit = outcome.erasure, spent["unit"]
    each = "no ε" if spent["epsilon"] is None else f"ε = {round_up(spent['epsilon']):g}"
    replace = (
        "The coordinator can replace the models with upstander server --new-run --from-scratch."
    )
    if erasure.untraced:
        return (
            "They cannot be untrained. Rows that were trained on have since left the site's file, "
            "or name no author. Some may be theirs, so no ε can be given for all together. Any "
            f"one {unit} is covered by {each}. {replace}"
        )
    if erasure.epsilon is None:
        return "They cannot be untrained, and no ε covers them: data left without secret noise."
    whose = "all of this person's messages" if erasure.by == "author" else "those messages' authors"
    found = f"the {erasure.units:,} messages that were found" if unit == "message" else whose
    weak = ", which is too large to promise much" * (erasure.epsilon > WEAK_EPSILON)
    return (
        f"They cannot be untrained. Over all that this site ever sent, {found}, taken together, "
        f"are covered by ε = {round_up(erasure.epsilon):g} at δ = {spent['delta']:g}{weak}. Any "
        f"one {unit} is covered by {each}. {replace}"
    )


def _to_do(outcome: Outcome) -> Iterator[str]:
    erasure = outcome.erasure
    if not (erasure.rows or erasure.queued or erasure.corrections):
        yield "Nothing of theirs was found. Check the spelling, unless they were erased before."
    if erasure.rows is None:
        yield "The site's file was not searched. To count their rows, repeat this with --data FILE."
    elif erasure.by == "author" and not outcome.names_in_file:
        yield (
            "The site's file names no authors, so only rows that the queue or the corrections "
            "knew as theirs are skipped. Give --author-column NAME, or --messages FILE."
        )
    if outcome.unchecked:
        yield (
            f"The authors of {outcome.unchecked:,} corrections could not be checked, because "
            "feedback.key is missing or is another folder's. Restore it, and repeat this."
        )
    if outcome.problem:
        yield f"The next run fits the personal model again. It failed now: {outcome.problem}"
