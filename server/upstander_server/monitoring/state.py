"""A run's state, and each site's. The log, the page, the metrics and the report all show these."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum
from itertools import takewhile

from upstander_common.errors import Reason
from upstander_common.pages import counted
from upstander_server.aggregation.screening import Finding
from upstander_server.aggregation.sizes import MOST_TIMES_LARGER
from upstander_server.monitoring.history import History, SiteHistory
from upstander_server.rounds.notes import EarlyEnd, Purpose, Wait
from upstander_server.rounds.record import Line, with_interval

_NAMES_SHOWN = 10
_RANGES_SHOWN = 8
_AWAITED: dict[Purpose, str] = {
    "join": "to join",
    "return": "to come back",
    "quorum": "to make up a quorum",
    "update": "to answer in round {round}",
    "answer": "to answer",
    "receipt": "to take the model",
}
_AFTERWARDS: dict[Purpose, str] = {
    "quorum": "A round needs {needed}. At {until} the server stops, and can be started again.",
    "update": "At {until} the round goes on without them.",
    "answer": "At {until} the run goes on without them.",
    "receipt": "At {until} the run ends without them.",
}
_EARLY: dict[EarlyEnd, str] = {
    "flat": "validation accuracy was flat",
    "capped": "the sites that were there had used all their turns",
    "asked": "the coordinator ended it with --finish",
    "too few": "too few sites could go on",
}
# A site sends only the code. The words are ours, and the details stay in its own log.
_DECLINED = {
    Reason.REFUSED: "the site's policy refused the plan",
    Reason.BUDGET_SPENT: "the site's privacy budget is spent",
    Reason.LACKS_CAPACITY: "the site's machine lacks the capacity that the plan asks for",
    Reason.DISCONNECTED: "the site disconnected while it was preparing",
    Reason.FAILED: "the site had an error, which is in its own log",
    Reason.NOTHING_NEW: "the site has too few new messages",
}
_FINDINGS: dict[Finding, str] = {
    "repeats": "it sent the same update twice, which noise rules out",
    "pulls": "its updates kept pulling one way, far harder than real messages do",
    "too long": "its updates were too long for a site of the size that it claims",
}


class Name(StrEnum):
    NOT_STARTED = "not_started"
    POSTPONED = "put_off"
    WAITING = "waiting"
    TRAINING = "training"
    DELIVERING = "delivering"
    FINISHED = "finished"
    REJECTED = "rejected"
    STOPPED_EARLY = "stopped_early"
    UNDELIVERED = "undelivered"
    INTERRUPTED = "interrupted"
    FAILED = "failed"


@dataclass(frozen=True)
class State:
    """`problems` are what went wrong on the way, and `wait` is set only while it is waiting."""

    name: Name
    detail: str
    problems: tuple[str, ...] = ()
    wait: Wait | None = None

    @property
    def headline(self) -> str:
        return self.name.name.replace("_", " ").capitalize()

    @property
    def text(self) -> str:
        joint = " " if self.wait else ". "
        return " ".join((self.headline + joint + self.detail, *self.problems))

    @property
    def well(self) -> bool:
        if self.wait:
            return self.wait.purpose == "join" and not self.problems
        usual = (Name.POSTPONED, Name.TRAINING, Name.DELIVERING, Name.FINISHED)
        return self.name in usual and not self.problems


def state_of(history: History) -> State:
    progress, wait = history.progress, history.notes.wait
    problems = tuple(_problems(history))
    if not history.running:
        return State(*_outcome(history), problems)
    if wait:
        return State(Name.WAITING, _awaited(wait, history.plan.fewest_sites), problems, wait)
    if progress.stage == "gathering":
        return State(Name.TRAINING, "The sites are getting round 1 ready.", problems)
    if progress.stage == "training":
        place = f"round {len(history.rounds) + 1} of {history.plan.federation.rounds}"
        return State(Name.TRAINING, f"This is {place}, on the {progress.phase}.", problems)
    return State(Name.DELIVERING, "The rounds are over, and the model is being sent.", problems)


def standing(site: SiteHistory, history: History) -> str:
    """A site's part in the run, in a word or two."""
    wait = history.notes.wait if history.running else None
    if site.excluded:
        return "excluded"
    if site.note.declined and site.role is None:
        return "refused" if site.note.declined is Reason.REFUSED else "could not join"
    if site.role is None:
        return "preparing" if history.running and site.note.step == "preparing" else "not joined"
    if not site.enrolled:
        return "revoked"
    if site.served:
        return "has the model"
    gone = history.connected is not None and not site.connected
    if history.running and (site.away or gone):
        return "out of reach"
    if wait and site.name in history.awaited and wait.purpose != "quorum":
        return "awaited"
    if history.progress.stage in ("delivering", "complete") and not history.running:
        return "lacks the model"
    if site.role == "watches":
        return "waits for the model"
    if not history.running:
        return "dropped out" if site.away else "joined"
    return "ready" if history.progress.stage == "gathering" else site.role


def remarks(site: SiteHistory, history: History) -> Iterator[str]:
    """Why a site is missing from any part of the run."""
    if site.note.declined and site.note.declined is not Reason.NOTHING_NEW:
        yield f"Left out because {_why(site.note.declined)}."
    if site.excluded:
        yield f"Excluded in round {site.excluded_in}, because {_FINDINGS[site.excluded]}."
    if site.believed:
        yield (
            f"It claims over {MOST_TIMES_LARGER} times the other sites' rows, and counts for "
            f"{site.believed:,.0f}. If it is truly that large, lower federation.max_site_rows to "
            "within that ratio, and it will count for so many."
        )
    for reason, rounds in site.drops.items():
        yield f"Dropped from {ranges(rounds)}: {reason}."
    for absence in site.note.absences:
        if absence.returned is not None:
            yield f"Out of reach for {ranges(range(absence.left + 1, absence.returned + 1))}."
        elif site.away and not site.served:
            place = f"after round {absence.left} began" if absence.left else "before round 1"
            yield f"Disconnected or silent since {moment(absence.since)}, {place}."
    if site.shortened:
        yield f"Its update was too long, and was shortened, in {ranges(site.shortened)}."


def asides(site: SiteHistory) -> Iterator[str]:
    """The same for what is no fault."""
    if site.note.declined is Reason.NOTHING_NEW:
        yield "It had too few new messages, and sat this run out."
    if site.simulated:
        yield f"Simulated dropouts, as the plan asks, in {ranges(site.simulated)}."


def listed(names: Collection[str]) -> str:
    ordered = sorted(names)
    if len(ordered) > _NAMES_SHOWN:
        ordered[_NAMES_SHOWN - 1 :] = [f"{len(ordered) - _NAMES_SHOWN + 1:,} others"]
    return " and ".join(filter(None, (", ".join(ordered[:-1]), *ordered[-1:])))


def ranges(rounds: Iterable[int]) -> str:
    """Such as "rounds 2, 5 to 9"."""
    numbers, spans = sorted(rounds), list[list[int]]()
    for number in numbers:
        if spans and spans[-1][-1] == number - 1:
            spans[-1].append(number)
        else:
            spans.append([number])
    shown = [f"{s[0]} to {s[-1]}" if len(s) > 1 else str(s[0]) for s in spans[:_RANGES_SHOWN]]
    more = sum(map(len, spans[_RANGES_SHOWN:]))
    return f"round{'s' * (len(numbers) > 1)} {', '.join(shown)}" + f" and {more} more" * bool(more)


def moment(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


def _awaited(wait: Wait, needed: int) -> str:
    who, what = listed(wait.sites) or "more sites", _AWAITED[wait.purpose].format(round=wait.round)
    sentence = f"for {who} {what}, since {moment(wait.since)}."
    if wait.until and (then := _AFTERWARDS.get(wait.purpose)):
        sentence += " " + then.format(needed=counted(needed, "site"), until=moment(wait.until))
    return sentence


def _outcome(history: History) -> tuple[Name, str]:
    progress, ending = history.progress, history.notes.exit
    done, planned = len(history.rounds), history.plan.federation.rounds
    place = f"after round {done} of {planned}" if done else "before round 1"
    if progress.stage == "complete":
        return _completed(history, place)
    if ending and ending.hopeless:
        return Name.FAILED, f"The run ended {place}: {ending.cause}"
    if progress.stage == "trained" and not progress.applied:
        return Name.FAILED, f"The run ended {place}: no round was applied, so there is no model."
    if history.postponed:
        return Name.POSTPONED, _postponed(history)
    if not (done or history.notes.started):
        return Name.NOT_STARTED, "No server has begun this run."
    made = "Its model has not reached every site." if progress.stage == "delivering" else ""
    cause = ending and ending.cause
    cause = cause or "it left no word why, as when it is killed. Start it again to resume."
    return Name.INTERRUPTED, (
        f"The run is unfinished. {made or 'It has no model yet.'} "
        f"The server stopped {place}: {cause}"
    )


def _completed(history: History, place: str) -> tuple[Name, str]:
    done, early = len(history.rounds), list(dict.fromkeys(history.notes.early.values()))
    served = [site for site in history.sites if site.served]
    name, parts = Name.FINISHED if served else Name.UNDELIVERED, []
    if done < history.plan.federation.rounds:
        name = Name.STOPPED_EARLY if served and early != ["flat"] else name
        because = f", because {' and '.join(_EARLY[why] for why in early)}" if early else ""
        how = "ended" if name is Name.STOPPED_EARLY else "stopped early,"
        parts.append(f"Training {how} {place}{because}.")
    elif served:
        parts.append(f"The run is complete, after {counted(done, 'round')}.")
    reached = counted(len(served), "site") if served else "no site"
    parts.append(f"Model {history.model} reached {reached}.")
    if not history.progress.promoted:
        why = history.progress.objection or "it was worse than the last one"
        return Name.REJECTED, (
            f"Model {history.model} is not in use, and no run will start from it, because {why}. "
            + " ".join(parts)
        )
    if found := history.accuracy:
        noised = found["source"] == "held-out" and history.plan.privacy.mode != "off"
        parts.append(
            f"In round {found['round']} the {found['source']} accuracy was {with_interval(found)}"
            f"{', going by noised counts' * noised}."
        )
    return name, " ".join(parts)


def _postponed(history: History) -> str:
    plan, count = history.plan, history.notes.count
    wanted = counted(plan.resolved.min_new, f"new {plan.privacy.unit}")
    kept = f"Model {plan.resolved.parent} stays in use."
    if count is None:
        return f"The next run waits until the sites have about {wanted}. {kept}"
    offered = {name: rows for name, rows in count.new.items() if rows}
    found = "none had enough that was new to show through the noise"
    if offered:
        found = f"{listed(offered)} had about {sum(offered.values()):,} new"
    return (
        f"Nothing was trained. On {moment(count.time)}, {counted(len(count.new), 'site')} "
        f"answered, and {found}. A run needs about {wanted}, from "
        f"{counted(plan.fewest_sites, 'site')} or more. {kept}"
    )


def _planned(line: Line, history: History) -> bool:
    """Whether all who missed a round were a simulation's dropouts."""
    simulated = {site.name for site in history.sites if line["round"] in site.simulated}
    return bool(simulated) and simulated == set(line["dropped"])


def _problems(history: History) -> Iterator[str]:
    progress, sites = history.progress, history.sites
    over = progress.stage == "complete" and not history.running
    unapplied = (line for line in history.rounds if not line["applied"])
    if unused := [line["round"] for line in unapplied if not _planned(line, history)]:
        latest = len(list(takewhile(lambda line: not line["applied"], reversed(history.rounds))))
        still = " The model is not learning." * (history.running and latest > 1)
        were = "were" if len(unused) > 1 else "was"
        yield f"Too few usable updates came in {ranges(unused)}, which {were} not applied.{still}"
    for reason in (reason for reason in Reason if reason is not Reason.NOTHING_NEW):
        if names := [site.name for site in sites if site.note.declined is reason]:
            yield f"Left out because {_why(reason)}: {listed(names)}."
    absent = [s.name for s in sites if s.enrolled and s.role is None and not s.note.declined]
    if absent and history.rounds:
        yield f"{'Not joined yet' if history.running else 'Never joined'}: {listed(absent)}."
    if away := [s.name for s in sites if s.away and not s.served and s.name not in history.awaited]:
        yield f"Dropped out: {listed(away)} (disconnected or silent)."
    missed = [site.name for site in sites if site.role and site.enrolled and not site.served]
    if over and missed:
        yield f"The model did not reach {listed(missed)}. Start the server again to send it."
    for finding, why in _FINDINGS.items():
        if names := [site.name for site in sites if site.excluded == finding]:
            yield f"Excluded because {why}: {listed(names)}."
    if doubted := [site.name for site in sites if site.believed and not site.excluded]:
        yield f"Counted as a typical site, since its size is hard to believe: {listed(doubted)}."


def _why(reason: Reason) -> str:
    return _DECLINED.get(reason, f"the site's answer was {reason.words}")
