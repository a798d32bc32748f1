"""What a site answers to each request."""

import json

from flwr.app import ConfigRecord, RecordDict
from numpy.typing import ArrayLike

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
from upstander_common.layout import Layout, Vector
from upstander_common.messages import Ask
from upstander_common.plan import ResolvedPlan


class Responder:
    """`Rejected` turns one request down. `UpstanderError` means that the client must stop."""

    def __init__(self, site: Site, randomness: Randomness | None = None) -> None:
        self.site = site
        self.final: tuple[ResolvedPlan, Vector] | None = None
        self._randomness = randomness or Randomness()
        self.summation = Summation(site)
        self._joined: tuple[ResolvedPlan, Releases | Validator] | None = None

    def answer(self, ask: Ask, content: RecordDict) -> RecordDict:
        plan, task = messages.read_plan(content), messages.read_task(content)

        def vector() -> Vector:
            return _weights(plan, content)

        if ask is Ask.FINISH:
            self._consent(plan)
            versions.keep(self.site.folder, plan, weights := vector(), task.promote)
            self.final = plan, weights
            return RecordDict()
        role = self._role(plan)
        match ask, role:
            case Ask.JOIN, Validator():
                return RecordDict({"public": ConfigRecord()})
            case Ask.JOIN, Releases() as releases:
                return _values(releases.label_counts())
            case Ask.CENTRE, _:
                return _values(self._centres(plan, role))
            case Ask.VALIDATE, Validator() as validator:
                return _values(validator.score(vector()))
            case Ask.SCORE, Releases() as releases:
                return _values(releases.score(vector(), task))
            case Ask.CALIBRATE, Validator() as validator:
                return _values([validator.temperature(vector())])
            case Ask.TRAIN, Releases() as releases if not plan.secure:
                return _values(releases.update(vector(), task))
            case _, Releases() as releases if plan.secure and ask in messages.SECURE_STAGES:
                received = messages.read_parcel(content)
                parcel = self.summation.answer(ask, plan, task, received, releases, vector)
                return RecordDict({"parcel": ConfigRecord(dict(parcel))})
        raise Rejected(Reason.REFUSED, f"the plan does not let the server ask this site for {ask}.")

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
                self._joined = plan, Validator(site, plan)
            else:
                self._joined = plan, Releases(site, plan, self._randomness)
        return self._joined[1]

    def _centres(self, plan: ResolvedPlan, role: Releases | Validator) -> Vector:
        """From public data alone: the bundled sentences, and this site's if it is public."""
        workshop = Workshop.of(plan)
        with workshop.ensemble.lock:
            own = role.shard if isinstance(role, Validator) else None
            return workshop.untrained(own)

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


def _weights(plan: ResolvedPlan, content: RecordDict) -> Vector:
    layout = Layout(plan.resolved.tensors)
    vector = messages.read_vector(content.get("vector"), layout.size)
    # Such a plan caches nothing to run adapters on, and whether that failed would depend on data.
    if not plan.rounds("adapters") and vector[layout.trained("heads") : layout.centres.start].any():
        raise Rejected(Reason.REFUSED, "the plan trains no adapters, but the weights have some.")
    return vector


def _values(values: ArrayLike) -> RecordDict:
    return RecordDict({"vector": messages.vector_record(values)})
