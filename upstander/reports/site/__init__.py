"""The page that a site's privacy officer files. It holds no message and no person's name."""

import math
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from cryptography import x509

from upstander.reports.site import releases
from upstander_client.privacy.ledger import Ledger
from upstander_client.privacy.policy import Policy
from upstander_client.privacy.statement import WEAK_EPSILON, statement
from upstander_client.site.erasures import Erasures
from upstander_client.site.traces import exact_files
from upstander_common.certificates import common_name, fingerprint
from upstander_common.errors import Reason
from upstander_common.formats import choice, versions
from upstander_common.formats.files import Output
from upstander_common.formats.folders import AUTHORITY, LEDGER, POLICY, SiteSettings
from upstander_common.formats.model_folder import round_up
from upstander_common.pages import templates
from upstander_common.pages.worth import TOO_FEW, Answer, Worth
from upstander_server.monitoring.history import read_json

SITE_REPORT = Output(
    "a site's report", (".html", ".htm"), b"<title>Upstander privacy report", 0o600
)

_TEMPLATES = templates(__package__)
_TEMPLATES.filters |= {
    "epsilon": lambda value: "unbounded" if value is None else f"{round_up(value):g}",
    "chance": lambda delta: f"1 in {1 / delta:,.0f}",
    "when": lambda time: time[:16].replace("T", " "),
    "day": lambda time: time[:10],
}


def write_site_report(folder: Path, path: Path) -> None:
    SITE_REPORT.check(path)
    spent, ledger = statement(folder), Ledger(folder / LEDGER)
    authority = x509.load_pem_x509_certificate((folder / AUTHORITY).read_bytes())
    totals, booked = releases.totals(spent["sent"]), {run["run"]: run for run in spent["runs"]}
    by_run: dict[str | None, list[releases.Total]] = {name: [] for name in booked}
    for total in totals:
        by_run.setdefault(total.run, []).append(total)
    declined = (total for total in totals if total.kind.startswith(releases.DECLINED))
    page = _TEMPLATES.get_template("page.html").render(
        site=SiteSettings.of(folder),
        policy=Policy.read(folder / POLICY),
        authority=common_name(authority),
        fingerprint=fingerprint(authority),
        now=datetime.now(UTC).isoformat(),
        opened=ledger.opened,
        worth=_worth(folder, spent),
        spent=spent,
        odds=_odds(spent["epsilon"]),
        runs=[(name, booked.get(name), own) for name, own in by_run.items()],
        recipients=releases.stretches(spent["sent"], by_run=False),
        stretches=releases.stretches(spent["sent"], by_run=True),
        meanings=releases.meanings(spent["sent"], spent["epsilon"] is not None),
        notes={
            k: [n for n in ledger.notes if n.kind == k] for k in ("refusal", "move", "recovery")
        },
        declined=[total for total in declined if not total.kind.endswith(Reason.NOTHING_NEW.words)],
        erasures=Erasures.of(folder).receipts,
        models=versions.versions(folder),
        used=versions.in_use(folder),
        choice=choice.choice(folder),
    )
    SITE_REPORT.write(path, page.encode())


def _worth(folder: Path, spent: dict[str, Any]) -> Answer:
    if not versions.versions(folder):
        return Answer(
            "unclear", "It is too early to tell whether it is worth it: no model has come."
        )
    path = folder / "evaluation.json"
    figures = (read_json(path) if path in exact_files(folder) else None) or {}
    if "worth" not in figures:
        why = (
            "This site's data is public, so its figures are in the coordinator's report."
            if spent["public"]
            else "This site has no figures on held-out messages for its latest model. "
            "upstander evaluate measures a model on any labelled file."
        )
        return Answer("unclear", TOO_FEW, [why])
    where = f"the messages that this site held out of run {figures['run']}"
    answer = Worth.model_validate(figures["worth"]).answer(where)
    exact = "These figures are exact, and were never sent. ε does not cover them, or this page."
    return replace(answer, notes=[*answer.notes, exact])


def _odds(epsilon: float | None) -> dict[str, str] | None:
    """The factor e^ε, and how sure it lets someone become who began at even odds."""
    if epsilon is None or epsilon > WEAK_EPSILON:
        return None
    factor = math.exp(epsilon)
    sure = math.ceil(1000 * factor / (1 + factor)) / 10
    return {"factor": f"{math.ceil(10 * factor) / 10:g}", "sure": f"{sure:g}%"}
