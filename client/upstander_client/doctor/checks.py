"""Each check says what it found and, if that is not good, how to fix it."""

import os
import shutil
import time
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import psutil
from cryptography import x509

from upstander_client.doctor.trial import Needs, trial
from upstander_client.privacy.budget import Budget
from upstander_client.privacy.consent import objection
from upstander_client.privacy.ledger import Ledger
from upstander_client.privacy.policy import Policy
from upstander_client.protocol.probe import Probe
from upstander_client.recipes import compile_recipe
from upstander_client.site.capacity import shortfall
from upstander_client.site.rows import SiteRows
from upstander_client.transport import dial
from upstander_client.transport.proxy import proxy_for
from upstander_common.certificates import check_credentials
from upstander_common.errors import UpstanderError
from upstander_common.formats.folders import LEDGER, PLAN, POLICY, Credentials, SiteSettings
from upstander_common.formats.model_folder import guarantee
from upstander_common.plan import ResolvedPlan
from upstander_common.plan.learning import Model
from upstander_detector.files.clean import Cleaned, clean
from upstander_detector.files.header import Columns
from upstander_detector.torch.device import best_device

# Certificates start a day before they are issued, so an hour is safe. It still muddles the ledger.
_MAX_SKEW, _NOTED_SKEW = 3600, 60
_LEAST_DISK = 100e6
_FEW_HARMLESS = 0.1


@dataclass(frozen=True)
class Finding:
    check: str
    status: Literal["ok", "warning", "failed", "skipped"]
    detail: str
    fix: str = ""


def examine(folder: Path, data: Path | None, columns: Columns) -> Iterator[Finding]:
    """With the server away, the plan is the one that the site was enrolled with."""
    yield _certificate(folder)
    plan = (yield from _server(folder)) or ResolvedPlan.read(folder / PLAN)
    try:
        policy, ledger = Policy.read(folder / POLICY), Ledger(folder / LEDGER)
    except UpstanderError as error:
        yield Finding("policy", "failed", str(error), "Mend that file, and run this again.")
        return
    if problem := objection(policy, plan, ledger, SiteSettings.of(folder).labels):
        fix = (
            f"Change {folder / POLICY} if you accept that, or ask the coordinator for another plan."
        )
        yield Finding("policy", "failed", f"The plan is refused: {problem}.", fix)
    else:
        yield Finding("policy", "ok", "The data is public." if policy.public else guarantee(plan))
    cleaned = yield from _data(folder, data, columns, plan, policy, ledger)
    if lack := shortfall(plan):
        fix = "Use a larger machine. This one would get the model, but not train."
        yield Finding("device", "failed", f"Here {lack}.", fix)
    else:
        yield Finding("device", "ok", f"Training runs on {best_device().type}.")
    needs = None
    if problem:
        yield Finding("members", "skipped", "Nothing is loaded for a plan that is refused.")
    else:
        needs = yield from _members(plan, cleaned)
    yield from _resources(folder, plan, needs)


def _certificate(folder: Path) -> Finding:
    try:
        warning = check_credentials(keys := Credentials.read(folder), "this site's")
    except UpstanderError as error:
        problem, _, fix = str(error).rpartition(". ")
        return Finding("certificate", "failed", f"{problem}.", fix)
    if warning:
        problem, _, fix = warning.rpartition(". ")
        return Finding("certificate", "warning", f"{problem}.", fix)
    end = x509.load_pem_x509_certificate(keys.certificate).not_valid_after_utc
    return Finding("certificate", "ok", f"Valid until {end:%Y-%m-%d}.")


def _server(folder: Path) -> Generator[Finding, None, ResolvedPlan | None]:
    settings, before, fix = SiteSettings.of(folder), time.time(), "Then run this again."
    try:
        proxy, fix = proxy_for(settings.host), "Ask the coordinator."
        plan, clock = dial.describe(folder)
    except UpstanderError as error:
        if isinstance(error, dial.NoAnswerError):
            fix = "Check that the server is running, that site.toml has its address, and that the "
            fix += (
                f"proxy allows CONNECT to port {settings.port} and leaves its TLS unopened. "
                f"To go without the proxy, add {settings.host} to no_proxy."
                if proxy
                else "firewall lets this machine connect out to that port."
            )
        yield Finding("server", "failed", f"Not reachable: {error}", fix)
        yield Finding("clock", "skipped", "It is compared with the server's.")
        return None
    taken = time.time() - before
    yield Finding("server", "ok", f"Reached {dial.route(settings)} in {1000 * taken:.0f} ms.")
    skew = abs(before + taken / 2 - clock)
    detail = f"{skew:,.0f} s from the server's."
    if skew <= _NOTED_SKEW:
        yield Finding("clock", "ok", detail)
    else:
        fix = "Turn time synchronisation on, as with timedatectl set-ntp true."
        yield Finding("clock", "failed" if skew > _MAX_SKEW else "warning", detail, fix)
    return plan


def _data(
    folder: Path,
    path: Path | None,
    columns: Columns,
    plan: ResolvedPlan,
    policy: Policy,
    ledger: Ledger,
) -> Generator[Finding, None, Cleaned | None]:
    if path is None:
        yield Finding("data", "skipped", "No file was given.", "Give --data FILE.")
        return None
    by_author = policy.unit == "author" and not policy.public
    try:
        rows = SiteRows(folder, ledger, SiteSettings.of(folder).labels, by_author)
        cleaned = clean(rows.read(path, columns, store=False), by_author)
        if not cleaned.examples:
            raise UpstanderError(f"{path}: {cleaned.summary}.")
    except UpstanderError as error:
        yield Finding("data", "failed", str(error), "upstander data check shows how it is read.")
        return None
    looked_for = plan.model.looked_for(list(cleaned.labels))
    lacking = ", ".join(label for label in plan.model.labels if label not in looked_for)
    note = (
        f" None is labelled {lacking}. Take any that nobody looked for out of site.toml."
        if lacking
        else ""
    )
    if one_sided := _one_sided(cleaned, plan.model):
        detail = " ".join([f"{cleaned.summary}. {one_sided[0]}", *rows.problems])
        yield Finding("data", "warning", detail, one_sided[1])
    elif rows.problems:
        detail = " ".join([f"{cleaned.summary}.", *rows.problems])
        yield Finding("data", "warning", detail, "Mend those rows, or they are not trained on.")
    else:
        yield Finding("data", "ok", f"{cleaned.summary}.{note}")
    if not policy.public:
        tags = {ledger.tag(example.unit) for example in cleaned.examples}
        able = len(Budget(ledger, policy).admitted(plan, tags))
        detail = f"{able:,} of {len(tags):,} {policy.unit}s can afford this run."
        fix = "" if able == len(tags) else "Add new messages, or raise epsilon in the policy."
        yield Finding("budget", "ok" if not fix else "warning" if able else "failed", detail, fix)
    return cleaned


def _one_sided(cleaned: Cleaned, model: Model) -> tuple[str, str] | None:
    """The cause and the fix, if nearly all rows are harmful, or none is."""
    harmless, rows = frozenset(model.harmless_labels), len(cleaned.examples)
    known = (e.labels for e in cleaned.examples if e.labels <= {*model.known_labels})
    meanings = [model.meaning(labels).labels for labels in known]
    fine = sum(labels <= harmless for labels in meanings)
    harmful = sum(labels.isdisjoint(harmless) for labels in meanings)
    if not harmless or (harmful and fine >= _FEW_HARMLESS * (fine + harmful)) or not fine + harmful:
        return None
    if harmful:
        share = (
            f"Only {fine:,} of {rows:,} rows are" if fine else "Every row is harmful and none is"
        )
        cause, wanted = f"{share} harmless, as in a log of reports", "everyday, harmless"
    else:
        cause, wanted = "Every row is harmless and none is harmful", "abusive"
    return (
        f"{cause}, so this site cannot teach or check where abuse starts.",
        f"Add {wanted} messages to the file.",
    )


def _members(plan: ResolvedPlan, cleaned: Cleaned | None) -> Generator[Finding, None, Needs | None]:
    try:
        recipe = compile_recipe(plan)
    except UpstanderError as error:
        fix = "Without access to the hub, carry them here with upstander download."
        yield Finding("members", "failed", str(error), fix)
        return None
    try:
        probe = Probe(recipe)
    except UpstanderError as error:
        yield Finding("members", "failed", str(error), "Then run this again.")
        return None
    yield Finding("members", "ok", f"Loaded {', '.join(m.name for m in recipe.ensemble.members)}.")
    usable = recipe.usable(cleaned.examples if cleaned else ())
    return trial(plan, recipe, probe, usable) if usable else None


def _resources(folder: Path, plan: ResolvedPlan, needs: Needs | None) -> Iterator[Finding]:
    amount = "about" if needs else "at least"
    cached = sum(path.stat().st_size for path in (folder / "cache").glob("*"))
    free_memory = psutil.virtual_memory().available + psutil.Process().memory_info().rss
    for check, needed, free, fix in (
        (
            "disk",
            max((needs.disk_bytes if needs else 0) - cached, 0) + _LEAST_DISK,
            shutil.disk_usage(folder).free if os.access(folder, os.W_OK) else 0,
            f"Make {folder} writable and free some space, or move it to a larger disk.",
        ),
        (
            "memory",
            needs.memory_bytes if needs else psutil.Process().memory_info().rss,
            free_memory,
            "Close other programs, or train on fewer rows.",
        ),
    ):
        detail = f"It needs {amount} {needed / 1e9:.1f} GB, and {free / 1e9:.1f} GB is free."
        yield (
            Finding(check, "ok", detail)
            if needed <= free
            else Finding(check, "failed", detail, fix)
        )
    if needs is None:
        yield Finding("time", "skipped", "It is measured on the site's data, with the members.")
        return
    rounds = " and ".join(
        f"{_about(s)} for the {phase}" for phase, s in needs.round_seconds.items()
    )
    detail = f"Preparing takes {_about(needs.preparing_seconds)}. A round takes {rounds}."
    federation = plan.federation
    if max(needs.round_seconds.values()) > federation.deadline:
        fix = f"The deadline is {federation.deadline:g} s. Use fewer rows, or ask for a longer one."
        yield Finding("time", "failed", detail, fix)
    elif needs.preparing_seconds > federation.prepare_timeout:
        fix = "The run will start without this site. Ask for a longer federation.prepare_timeout."
        yield Finding("time", "warning", detail, fix)
    else:
        yield Finding("time", "ok", detail)


def _about(seconds: float) -> str:
    return f"about {seconds:,.0f} s" if seconds >= 1 else "under a second"
