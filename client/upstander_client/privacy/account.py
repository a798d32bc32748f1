"""One run's part of a site's ledger: which units may take part, and the booking of each release."""

from logging import Logger
from typing import Protocol

from upstander_client.data.clean import Cleaned
from upstander_client.data.split import position
from upstander_client.privacy.budget import Budget
from upstander_client.privacy.ledger import Ledger
from upstander_client.privacy.policy import Policy
from upstander_common.plan import Release, ResolvedPlan

ROLES = ("trained", "held out")


class Books(Protocol):
    may_be_spent: bool

    def book(
        self, kind: Release, secret: bool, question: str = "", answer: bytes = b""
    ) -> None: ...

    def answer(self, question: str) -> bytes | None: ...

    def keep_update(self, task: str, data: bytes) -> None: ...

    def last_update(self) -> tuple[str, bytes]:
        """The task and the bytes of this run's last update. Both are empty before the first."""


class Account:
    def __init__(
        self, ledger: Ledger, policy: Policy, plan: ResolvedPlan, data: Cleaned, log: Logger
    ) -> None:
        self._ledger, self._plan, self._run = ledger, plan, plan.digest
        budget = Budget(ledger, policy)
        budget.open_run(plan)
        self.may_be_spent = budget.may_be_spent(plan)
        # A message with conflicting labels is booked though unused. Otherwise one added label
        # could change how much budget another row has left.
        units = {e.unit: ledger.tag(e.unit) for e in data.examples + data.conflicting}
        admitted = budget.admitted(plan, units.values())
        if len(admitted) < len(units):
            spent = f"{len(units) - len(admitted):,} of {len(units):,} {plan.privacy.unit}s"
            log.warning("%s have too little budget left for this run, and sit it out.", spent)
        self.roles = {
            unit: ROLES[position(unit) < plan.evaluation.holdout]
            for unit, tag in units.items()
            if tag in admitted
        }
        self._cohorts = {
            role: ledger.cohort(
                self._run, [units[u] for u, r in self.roles.items() if r == role], role
            )
            for role in ROLES
        }

    def book(self, kind: Release, secret: bool, question: str = "", answer: bytes = b"") -> None:
        cohort = self._cohorts[ROLES[kind == "evaluation"]]
        self._ledger.book(self._plan, kind, cohort, secret, question, answer)

    def answer(self, question: str) -> bytes | None:
        return self._ledger.answer(self._run, question)

    def keep_update(self, task: str, data: bytes) -> None:
        self._ledger.keep_update(f"{self._run} {task}", data)

    def last_update(self) -> tuple[str, bytes]:
        request, data = self._ledger.last_update()
        run, _, task = request.partition(" ")
        return (task, data) if run == self._run else ("", b"")
