"""One run's part of a site's ledger: which units take part, and what each release is booked to."""

from collections import Counter
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Literal, Protocol

from upstander_client.privacy.budget import Budget
from upstander_client.privacy.ledger import Ledger
from upstander_client.privacy.policy import Policy
from upstander_common.plan import Release, ResolvedPlan
from upstander_common.plan.events import Event
from upstander_common.unit import check_definition

Units = Callable[[], Iterable[str]]
Role = Literal["trained", "held out"]
_ROLES: tuple[Role, Role] = ("trained", "held out")


class Books(Protocol):
    may_be_spent: bool

    def role(self, unit: str) -> Role | None:
        """None for a unit that sits the run out."""

    def covers(self, kind: Release, units: Iterable[str]) -> bool: ...

    def released(self, kind: Release) -> int: ...

    def book(self, kind: Release, event: Event, question: str, answer: bytes) -> None: ...

    def answer(self, question: str) -> bytes | None: ...

    def keep_update(self, task: str, data: bytes) -> None: ...

    def last_update(self) -> tuple[str, bytes]:
        """The task and the bytes of this run's last update. Both are empty before the first."""


class Account:
    """Guarantee: a unit's role depends on that unit and its own history alone. No unit is looked
    at, and nothing is written, until a release has been allowed.
    """

    def __init__(
        self, ledger: Ledger, policy: Policy, plan: ResolvedPlan, units: Units, secret: bool
    ) -> None:
        check_definition()
        self._ledger, self._plan, self._run, self._units = ledger, plan, plan.digest, units
        self._budget, self._secret = Budget(ledger, policy), secret
        self.may_be_spent = self._budget.may_be_spent(plan)
        self._cohorts: dict[Role, str] = {}

    @cached_property
    def _roles(self) -> dict[str, Role]:
        ledger = self._ledger
        ledger.open_run(self._budget.run_of(self._plan, keyed_hold_out=self._secret))
        tags = {unit: ledger.tag(unit) for unit in self._units()}
        admitted = self._budget.admitted(self._plan, tags.values())
        return {
            unit: _ROLES[ledger.position(self._run, unit) < self._plan.evaluation.holdout]
            for unit, tag in tags.items()
            if tag in admitted
        }

    def role(self, unit: str) -> Role | None:
        return self._roles.get(unit)

    def covers(self, kind: Release, units: Iterable[str]) -> bool:
        return set(map(self._roles.get, units)) <= {_role_in(kind)}

    def released(self, kind: Release) -> int:
        return self._ledger.released(self._run, kind)

    def book(self, kind: Release, event: Event, question: str, answer: bytes) -> None:
        if (role := _role_in(kind)) not in self._cohorts:
            tags = [self._ledger.tag(unit) for unit, own in self._roles.items() if own == role]
            self._cohorts[role] = self._ledger.cohort(self._run, tags, role)
        self._ledger.book(self._run, kind, event, self._cohorts[role], question, answer)

    def answer(self, question: str) -> bytes | None:
        return self._ledger.answer(self._run, question)

    def keep_update(self, task: str, data: bytes) -> None:
        self._ledger.keep_update(f"{self._run} {task}", data)

    def last_update(self) -> tuple[str, bytes]:
        request, data = self._ledger.last_update()
        run, _, task = request.partition(" ")
        return (task, data) if run == self._run else ("", b"")


def _role_in(kind: Release) -> Role:
    return "held out" if kind == "evaluation" else "trained"


class Unbooked:
    """For an experiment in one process, from which nothing leaves. Every unit is trained on."""

    may_be_spent = False

    def __init__(self) -> None:
        self._released, self._answers, self._last = Counter[str](), dict[str, bytes](), ("", b"")

    def role(self, unit: str) -> Role:
        return "trained"

    def covers(self, kind: Release, units: Iterable[str]) -> bool:
        return True

    def released(self, kind: Release) -> int:
        return self._released[kind]

    def book(self, kind: Release, event: Event, question: str, answer: bytes) -> None:
        self._released[kind] += 1
        self._answers[question] = answer

    def answer(self, question: str) -> bytes | None:
        return self._answers.get(question)

    def keep_update(self, task: str, data: bytes) -> None:
        self._last = task, data

    def last_update(self) -> tuple[str, bytes]:
        return self._last
