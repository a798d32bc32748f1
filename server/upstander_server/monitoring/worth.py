"""Whether a run was worth it, from the best evidence that its folder holds."""

import math
from dataclasses import replace

import numpy as np

from upstander_common.pages import counted
from upstander_common.pages.worth import TOO_FEW, Answer, Estimate, Flagged, Worth
from upstander_server.lifecycle.retraining import rows_worth_a_run
from upstander_server.monitoring.history import History
from upstander_server.rounds.evaluation import flags_in
from upstander_server.rounds.record import with_interval

_AT_THE_SITES = (
    "Each site has its own exact figures, beside the starter's: upstander report SITE gives them."
)
# The noise in an accuracy that is worth reading.
_TELLING_NOISE = 0.025


def answer(history: History) -> Answer | None:
    """None until the run has a model."""
    progress = history.progress
    if progress.stage not in ("delivering", "complete"):
        return None
    found = _simulated(history) or _on_public_data(history) or _without_exact_figures(history)
    if progress.promoted:
        return found
    why = progress.objection or "it was worse than the last one"
    sentence = f"It was not worth it: the model was rejected, because {why}."
    return replace(found, tone="no", sentence=sentence)


def _simulated(history: History) -> Answer | None:
    summary = history.summary or {}
    if worth := summary.get("worth"):
        return _with_advice(history, Worth.model_validate(worth).answer(worth["where"]))
    if test := summary.get("test"):
        harmless = np.isin(test["labels"], history.plan.model.harmless_labels)
        return _of_flags(flags_in(np.array(test["confusion"]), harmless)).answer("the test file")
    return None


def _on_public_data(history: History) -> Answer | None:
    progress = history.progress
    found, before = progress.latest.get("validation"), progress.baseline.get("validation")
    if not (found and found.flags):
        return None
    start = "the last model" if history.plan.resolved.parent else "the starter"
    worth = _of_flags(list(found.flags), list(before.flags) if before and before.flags else None)
    return _with_advice(history, worth.answer("the public site's data", start))


def _of_flags(flags: list[int], before: list[int] | None = None) -> Worth:
    """A start that gives every message one verdict is an untrained model, and no rival."""
    harmful, harmless = sum(flags[:2]), sum(flags[2:])
    shared = Flagged(caught=flags[0], false_alarms=flags[2])
    worth = Worth(harmful=harmful, harmless=harmless, shared=shared)
    same_rows = before and (sum(before[:2]), sum(before[2:])) == (harmful, harmless)
    if not (
        before and same_rows and harmful and harmless and any(before[::2]) and any(before[1::2])
    ):
        return worth
    caught, alarms = (
        Estimate.of_share(flags[place], rows).less(Estimate.of_share(before[place], rows))
        for place, rows in ((0, harmful), (2, harmless))
    )
    gain = Estimate(**{end: value / 2 for end, value in caught.less(alarms)})
    start = Flagged(caught=before[0], false_alarms=before[2])
    return worth.model_copy(update={"start": start, "gain": gain})


def _without_exact_figures(history: History) -> Answer:
    progress, plan = history.progress, history.plan
    notes, sentence = (
        [],
        "The server cannot tell whether it was worth it, since it sees no message.",
    )
    if stale := progress.accuracy.get("validation"):
        notes.append(
            f"The public site last answered in round {history.measured_in(stale)} of "
            f"{progress.round}, so the final model was not measured there."
        )
    if held_out := progress.latest.get("held-out"):
        notes.append(
            f"The sites say that it is right on {with_interval(vars(held_out))} of about "
            f"{counted(round(held_out.rows), 'held-out message')}. That alone says little, because "
            "where abuse is rare a model that flags nothing is nearly always right."
        )
    elif progress.scored:
        sentence = TOO_FEW
        notes.append(_hidden_by_noise(history))
    elif not (stale or plan.evaluation.holdout):
        notes.append(
            "No message was held out, and no public site answered. Set evaluation.holdout, or "
            "enrol a site with public data."
        )
    notes += [_AT_THE_SITES] * bool(plan.evaluation.holdout)
    return _with_advice(history, Answer("unclear", sentence, notes))


def _hidden_by_noise(history: History) -> str:
    plan, sites = history.plan, len(history.progress.joined.weights)
    share, noise = plan.evaluation.holdout, plan.resolved.noise.evaluation * math.sqrt(sites)
    if not noise:
        return "The sites were asked to score the model on held-out messages, and none did."
    return (
        f"Each site scored the model on the {share:.0%} of its messages that it held out, and sent "
        f"its counts of right and wrong with noise. That noise, of about {noise:,.0f} messages in "
        f"each total, hid the result. About {math.ceil(noise / _TELLING_NOISE / 10) * 10:,} "
        "held-out messages would show it, and so would a site with public data."
    )


def _with_advice(history: History, found: Answer) -> Answer:
    rows, needed = sum(site.rows or 0 for site in history.trainers), rows_worth_a_run(history.plan)
    if found.tone == "yes" or rows >= needed or not history.plan.resolved.noise.count:
        return found
    advice = (
        f"To learn through its noise this plan needs about {needed:,} messages, and the sites had "
        f"{'' if history.summary else 'about '}{rows:,.0f}. More messages or sites would help, "
        "and upstander privacy --rows N shows what else would."
    )
    return replace(found, notes=[*found.notes, advice])
