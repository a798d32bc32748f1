"""A site in a run: it checks the plan, prepares its data, answers, and keeps the model."""

import json

from flwr.app import RecordDict

from upstander_client.privacy.consent import encoder_objection, objection
from upstander_client.privacy.randomness import Randomness
from upstander_client.protocol.answers import answer, read_weights
from upstander_client.protocol.participant import Participant
from upstander_client.protocol.summation import Summation
from upstander_client.protocol.validator import Validator
from upstander_client.site.capacity import shortfall
from upstander_client.site.folder import Site
from upstander_client.site.traces import FIGURES
from upstander_common.errors import Reason, Rejected, UpstanderError
from upstander_common.formats import choice, versions
from upstander_common.formats.folders import MODEL, POLICY
from upstander_common.plan import ResolvedPlan
from upstander_common.plan.layout import Vector
from upstander_common.wire import messages
from upstander_common.wire.messages import Ask
from upstander_detector.evaluation.metrics import evaluation
from upstander_detector.local.comparison import judge_new_model


class Responder:
    """`Rejected` turns one request down. `UpstanderError` means that the client must stop."""

    def __init__(self, site: Site, randomness: Randomness | None = None) -> None:
        self.site = site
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
            choice.receive(self.site.folder, plan, read_weights(plan, content), recommended=False)
            return RecordDict()
        if ask is not Ask.FINISH:
            return answer(ask, content, self._role(plan), self.summation)
        task = messages.read_task(content)
        if not versions.version_of(self.site.folder, plan.resolved.run):
            self._consent(plan)
        choice.receive(self.site.folder, plan, weights := read_weights(plan, content), task.promote)
        self.final, self._recommended = (plan, weights), task.promote
        return RecordDict()

    def _consent(self, plan: ResolvedPlan) -> None:
        if problem := objection(self.site.policy, plan):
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
                self._joined = plan, Participant.of(site, plan, self._randomness)
        return self._joined[1]

    def wrap_up(self) -> None:
        """Judge the model, and work out the site's exact figures. This comes after the last reply,
        so that nothing in it can reach the server.
        """
        if self.final is None:
            return
        (plan, weights), site = self.final, self.site
        if put_off := bool(self._joined and self._joined[0].resolved.parent == plan.resolved.run):
            site.log.info("The server has put this run off, until more messages are new.")
        else:
            site.log.info("The run is complete. Its model is %s.", plan.resolved.run)
        if not self._recommended:
            site.log.warning("The server found that model worse than the last one.")
        judge_new_model(site)
        if used := versions.in_use(site.folder):
            site.log.info("The model in use is %s, in %s.", used.id, site.folder / MODEL)
        took_part = plan.digest in site.ledger.runs and not objection(site.policy, plan)
        if put_off or not (plan.evaluation.holdout and took_part) or shortfall(plan):
            return
        role = self._role(plan)
        if not isinstance(role, Participant):
            return
        with role.recipe.ensemble.lock:
            scores = (held_out := role.held_out(weights)).scores()
        if len(scores):
            figures = evaluation(held_out.nearest_truths(scores), scores, plan.model.labels)
            path = site.folder / "evaluation.json"
            FIGURES.offer(path, json.dumps(figures, indent=2).encode())
            site.log.info(
                "Accuracy on this site's %s held-out rows: %.1f%%. Details stay here, in %s.",
                *(len(scores), 100 * figures["accuracy"], path),
            )


class PlanRefusedError(UpstanderError):
    """The plan breaks the site's policy."""
