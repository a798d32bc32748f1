"""A site in a run: it checks the plan, prepares its data, answers, and keeps the model."""

import json

from flwr.app import RecordDict

from upstander_client.answers import answer, read_weights
from upstander_client.capacity import shortfall
from upstander_client.model.metrics import evaluation
from upstander_client.privacy.consent import objection
from upstander_client.privacy.noise import Randomness
from upstander_client.releases import Releases
from upstander_client.site import Site
from upstander_client.summation import Summation
from upstander_client.training.workshop import Workshop
from upstander_client.validator import Validator
from upstander_common import messages, versions
from upstander_common.errors import Reason, Rejected, UpstanderError
from upstander_common.files import write_atomically
from upstander_common.folders import MODEL, POLICY
from upstander_common.layout import Vector
from upstander_common.messages import Ask
from upstander_common.plan import ResolvedPlan


class Responder:
    """`Rejected` turns one request down. `UpstanderError` means that the client must stop."""

    def __init__(self, site: Site, randomness: Randomness | None = None) -> None:
        self.site = site
        self.final: tuple[ResolvedPlan, Vector] | None = None
        self._randomness = randomness or Randomness()
        self.summation = Summation(lambda: site.credentials, site.policy.peers)
        self._joined: tuple[ResolvedPlan, Releases | Validator] | None = None

    def answer(self, ask: Ask, content: RecordDict) -> RecordDict:
        plan = messages.read_plan(content)
        if ask is not Ask.FINISH:
            role = self._role(plan)
            return answer(ask, content, role, Workshop.of(plan), self.summation)
        task = messages.read_task(content)
        self._consent(plan)
        versions.keep(self.site.folder, plan, weights := read_weights(plan, content), task.promote)
        self.final = plan, weights
        return RecordDict()

    def _consent(self, plan: ResolvedPlan) -> None:
        if problem := objection(self.site.policy, plan):
            raise PlanRefusedError(
                f"this site refuses the plan: {problem}. See {self.site.folder / POLICY}."
            )

    def _role(self, plan: ResolvedPlan) -> Releases | Validator:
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
                self._joined = plan, Releases.of(site, plan, self._randomness)
        return self._joined[1]

    def wrap_up(self) -> None:
        """Work out the site's own exact figures. This comes after the last reply, so that nothing
        in it can reach the server.
        """
        if self.final is None:
            return
        (plan, weights), site = self.final, self.site
        kept, used = (
            versions.version_of(site.folder, plan.resolved.run),
            versions.in_use(site.folder),
        )
        if kept and kept != used:
            site.log.warning("The run is complete. Its model is in %s, not in use.", kept.folder)
        else:
            site.log.info("The run is complete. The model is in %s.", site.folder / MODEL)
        if not (plan.evaluation.holdout and plan.digest in site.ledger.runs) or shortfall(plan):
            return
        role = self._role(plan)
        if isinstance(role, Releases) and len(scores := role.held_out_scores(weights)):
            figures = evaluation(role.held_out.labels, scores, plan.model.labels)
            path = site.folder / "evaluation.json"
            write_atomically(path, json.dumps(figures, indent=2).encode(), 0o600)
            site.log.info(
                "Accuracy on this site's %s held-out rows: %.1f%%. Details stay here, in %s.",
                *(len(scores), 100 * figures["accuracy"], path),
            )


class PlanRefusedError(UpstanderError):
    """The plan breaks the site's policy."""
