"""A site in a run: it checks the plan, prepares its data, answers, and keeps the model."""

from contextlib import nullcontext

from flwr.app import RecordDict

from upstander_client.privacy.consent import encoder_objection, objection
from upstander_client.privacy.randomness import Randomness
from upstander_client.privacy.timing import Timer
from upstander_client.protocol.answers import answer, read_weights
from upstander_client.protocol.participant import Participant, SiteParticipant
from upstander_client.protocol.summation import Summation
from upstander_client.protocol.validator import Validator
from upstander_client.site.capacity import shortfall
from upstander_client.site.folder import Site
from upstander_common.errors import Reason, Rejected, UpstanderError
from upstander_common.formats import choice, versions
from upstander_common.formats.folders import MODEL, POLICY
from upstander_common.plan import ResolvedPlan
from upstander_common.plan.layout import Vector
from upstander_common.wire import messages
from upstander_common.wire.messages import Ask

# Storing a model takes a little longer or shorter with what the site chose before.
_STORING_SECONDS = 0.25


class Responder:
    """`Rejected` turns one request down. `UpstanderError` means that the client must stop."""

    def __init__(self, site: Site, randomness: Randomness | None = None, hold: bool = True) -> None:
        """Without `hold` a reply leaves when it is ready, which is for a server that is trusted."""
        if not site.sends:
            raise ValueError("this site was opened with decisions that may not enter a run")
        self.site, self._timer = site, Timer() if hold else None
        self.final: tuple[ResolvedPlan, Vector] | None = None
        self._recommended = True
        self._randomness = randomness or Randomness()
        self.summation = Summation(lambda: site.credentials, site.policy.peers)
        self._joined: tuple[ResolvedPlan, Participant | Validator] | None = None

    def answer(self, ask: Ask, content: RecordDict) -> RecordDict:
        plan = messages.read_plan(content)
        self.site.ledger.check_received(messages.read_received(content))
        if ask is Ask.CURRENT:
            if problem := encoder_objection(self.site.policy, plan):
                raise Rejected(Reason.REFUSED, f"the model in use is not kept: {problem}.")
            first = not (self.site.folder / MODEL).exists()
            self._store(plan, read_weights(plan, content), recommended=first)
            return RecordDict()
        if ask is not Ask.FINISH:
            return answer(ask, content, self._role(plan), self.summation)
        task = messages.read_task(content)
        if not versions.version_of(self.site.folder, plan.resolved.run):
            self._consent(plan)
        self._store(plan, weights := read_weights(plan, content), task.promote)
        self.final, self._recommended = (plan, weights), task.promote
        return RecordDict()

    def _store(self, plan: ResolvedPlan, weights: Vector, recommended: bool) -> None:
        timer = self._timer
        with timer.all_private("storing", _STORING_SECONDS) if timer else nullcontext():
            choice.receive(self.site.folder, plan, weights, recommended)

    def _consent(self, plan: ResolvedPlan) -> None:
        site = self.site
        if problem := objection(site.policy, plan, site.ledger, site.settings.labels):
            self.site.ledger.record_refusal(plan.resolved.run, problem)
            raise PlanRefusedError(
                f"this site refuses the plan: {problem}. See {self.site.folder / POLICY}."
            )

    def _role(self, plan: ResolvedPlan) -> Participant | Validator:
        site = self.site
        if self._joined is None or self._joined[0] != plan:
            self._joined = None
            self._consent(plan)
            if not site.policy.public and (problem := shortfall(plan)):
                raise Rejected(Reason.LACKS_CAPACITY, f"{problem}. It stays for the model.")
            site.log.info("Accepted run %s. Preparing the data.", plan.resolved.run)
            if site.policy.public:
                self._joined = plan, Validator.of(site, plan)
            else:
                self._joined = plan, SiteParticipant(site, plan, self._randomness, self._timer)
        return self._joined[1]

    def wrap_up(self) -> None:
        """Tells the operator how the run ended. Whether its model is used is decided elsewhere."""
        if self.final is None:
            return
        run, log = self.final[0].resolved.run, self.site.log
        if self._joined and self._joined[0].resolved.parent == run:
            log.info("The server has postponed this run, until more messages are new.")
        else:
            log.info("The run is complete. Its model is %s.", run)
        if not self._recommended:
            log.warning("The server found that model worse than the last one.")


class PlanRefusedError(UpstanderError):
    """The plan breaks the site's policy."""
