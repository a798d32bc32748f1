"""The report and the status page: one HTML file that loads nothing."""

import base64
import hashlib
from collections import defaultdict
from collections.abc import Callable
from importlib.resources import files
from pathlib import Path

from upstander_common.formats.files import RUN_REPORT
from upstander_common.formats.model_folder import round_up
from upstander_common.pages import counted, templates
from upstander_server.monitoring import charts, figures, worth
from upstander_server.monitoring.baselines import compared, files_of
from upstander_server.monitoring.history import History
from upstander_server.monitoring.state import asides, moment, remarks, standing, state_of
from upstander_server.rounds.notes import Ancestor
from upstander_server.rounds.record import interval, used_in, with_interval

_SCRIPT = files(__package__).joinpath("page.js").read_text("utf-8")
_SCRIPT_HASH = base64.b64encode(hashlib.sha256(_SCRIPT.encode()).digest()).decode()

_TEMPLATES = templates(__package__)
_TEMPLATES.filters |= {
    "moment": moment,
    "epsilon": lambda value: "unbounded" if value is None else f"{round_up(value):g}",
    "with_interval": with_interval,
}


def render(current: History) -> str:
    """While a run is postponed, the last real one is shown under the news of that."""
    history = current.last_run or current
    summary = history.summary or {}
    shards = summary.get("sites", {})
    return _TEMPLATES.get_template("page.html").render(
        current=current,
        history=history,
        plan=history.plan,
        state=state_of(current),
        last_state=state_of(history) if current.last_run else None,
        worth=worth.answer(history),
        privacy=figures.privacy(history),
        quality=figures.quality(history),
        noised=not summary and history.plan.privacy.mode != "off",
        files=files_of(summary),
        known=sorted({label for site in shards.values() for label in site["labels"]}),
        shapers=_shapers(history),
        drawn=_charts(history),
        comparisons=list(compared(summary)),
        box=charts,
        standing=standing,
        remarks=remarks,
        asides=asides,
        size=_size,
        script=_SCRIPT if current.connected is not None else None,
        script_hash=_SCRIPT_HASH,
    )


def write_report(history: History, path: Path) -> None:
    RUN_REPORT.write(path, render(history).encode())


def _charts(history: History) -> dict[str, charts.Chart]:
    lines, scored, allowed = history.rounds, history.scored, history.plan.resolved.epsilon
    axis = charts.Rounds(
        max(history.plan.federation.rounds, len(lines)),
        next((line["round"] - 1 for line in lines if line["phase"] != lines[0]["phase"]), None),
        frozenset(line["round"] for line in lines if not line["applied"]),
    )
    percent = "{:.0%}".format
    series: dict[str, tuple[list[tuple[int, float]], Callable[[float], str]]] = {
        "loss": (
            [(x["round"], loss) for x in scored if (loss := x["accuracy"].get("loss"))],
            "{:.3g}".format,
        ),
        "epsilon": ([(x["round"], x["epsilon"] / allowed) for x in lines if allowed], percent),
        "answers": (
            [(x["round"], len(used_in(x))) for x in lines],
            lambda value: f"{value:g}" * (value == round(value)),
        ),
        "bytes": ([(x["round"], x["bytes"]) for x in lines], _size),
    }
    drawn = {
        name: charts.by_round([(n, value, value, value) for n, value in points], axis, label)
        for name, (points, label) in series.items()
        if points
    }
    if curve := [(x["round"], x["accuracy"]["value"], *interval(x["accuracy"])) for x in scored]:
        drawn["accuracy"] = charts.by_round(curve, axis, percent, ceiling=1)
    return drawn


def _shapers(history: History) -> list[tuple[str, bool, list[tuple[str, str]]]]:
    """Each site whose data is in the model, whether it is enrolled, and its part in each run."""
    updates = {site.name: site.used for site in history.sites if site.used}
    public = tuple(site.name for site in history.sites if site.role == "validates")
    parts = defaultdict(list)
    for run in (*history.ancestors, Ancestor(run=history.model, updates=updates, public=public)):
        for name, count in (run.updates or {}).items():
            parts[name].append((run.run, counted(count, "update")))
        for name in run.public:
            parts[name].append((run.run, "public data"))
    enrolled = {site.name for site in history.sites if site.enrolled}
    return [(name, name in enrolled, parts[name]) for name in sorted(parts)]


def _size(count: float) -> str:
    for unit, name in ((1e9, "GB"), (1e6, "MB"), (1e3, "kB")):
        if count >= unit:
            return f"{count / unit:.3g} {name}" if count < 999.5 * unit else f"1000 {name}"
    return f"{count:.0f} B"
