"""The page that a site's privacy officer files. It holds no message and no person's name."""

import math
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import jinja2
from cryptography import x509

from upstander_client.privacy.ledger import Ledger
from upstander_client.privacy.policy import Policy
from upstander_client.privacy.statement import WEAK_EPSILON, statement
from upstander_client.site.erasures import Erasures
from upstander_common.certificates import common_name, fingerprint
from upstander_common.formats import choice, versions
from upstander_common.formats.files import Output
from upstander_common.formats.folders import AUTHORITY, LEDGER, POLICY, SiteSettings
from upstander_common.formats.model_folder import round_up

SITE_REPORT = Output(
    "a site's report", (".html", ".htm"), b"<title>Upstander privacy report", 0o600
)

_DECLINED = "error code: "

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__, "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {
    "epsilon": lambda value: "unbounded" if value is None else f"{round_up(value):g}",
    "figure": "{:,}".format,
    "chance": lambda delta: f"1 in {1 / delta:,.0f}",
    "when": lambda time: time[:16].replace("T", " "),
    "day": lambda time: time[:10],
}


def write_site_report(folder: Path, path: Path) -> None:
    SITE_REPORT.check(path)
    spent, ledger = statement(folder), Ledger(folder / LEDGER)
    authority = x509.load_pem_x509_certificate((folder / AUTHORITY).read_bytes())
    runs = {run["run"]: run for run in spent["runs"]}
    sent: dict[str | None, list[dict[str, Any]]] = {name: [] for name in runs}
    for item in spent["sent"]:
        sent.setdefault(item["run"], []).append(item)
    page = _templates.get_template("page.html").render(
        site=SiteSettings.of(folder),
        policy=Policy.read(folder / POLICY),
        authority=common_name(authority),
        fingerprint=fingerprint(authority),
        now=datetime.now(UTC).isoformat(),
        opened=ledger.opened,
        spent=spent,
        odds=_odds(spent["epsilon"]),
        runs=[_run(name, runs.get(name), items) for name, items in sent.items()],
        notes={
            k: [n for n in ledger.notes if n.kind == k] for k in ("refusal", "move", "recovery")
        },
        declined=_totals([item for item in spent["sent"] if item["kind"].startswith(_DECLINED)]),
        erasures=Erasures.of(folder).receipts,
        models=versions.versions(folder),
        used=versions.in_use(folder),
        choice=choice.choice(folder),
    )
    SITE_REPORT.write(path, page.encode())


def _odds(epsilon: float | None) -> dict[str, str] | None:
    """The factor e^ε, and how sure it lets someone become who began at even odds."""
    if epsilon is None or epsilon > WEAK_EPSILON:
        return None
    factor = math.exp(epsilon)
    sure = math.ceil(1000 * factor / (1 + factor)) / 10
    return {"factor": f"{math.ceil(10 * factor) / 10:g}", "sure": f"{sure:g}%"}


def _run(name: str | None, booked: dict[str, Any] | None, sent: list[dict[str, Any]]) -> Any:
    started = booked["started"] if booked else sent[0]["time"]
    return {"id": name, "booked": booked, "started": started, "sent": sent, "totals": _totals(sent)}


def _totals(sent: list[dict[str, Any]]) -> list[dict[str, Any]]:
    times, sizes, last = Counter[Any](), Counter[Any](), {}
    for item in sent:
        times[key := (item["run"], item["kind"])] += 1
        sizes[key] += item["bytes"]
        last[key] = item["time"]
    return [
        {"run": k[0], "kind": k[1], "times": times[k], "bytes": sizes[k], "last": last[k]}
        for k in times
    ]
