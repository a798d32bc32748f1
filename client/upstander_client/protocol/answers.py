"""What a site answers to each request of a run."""

from flwr.app import ConfigRecord, RecordDict

from upstander_client.privacy.mechanism import Released, from_bundled_text
from upstander_client.protocol.participant import Participant
from upstander_client.protocol.summation import Summation
from upstander_client.protocol.validator import Validator
from upstander_common.errors import Reason, Rejected
from upstander_common.plan import ResolvedPlan
from upstander_common.plan.layout import Layout, Vector
from upstander_common.wire import messages
from upstander_common.wire.messages import Ask


def answer(
    ask: Ask, content: RecordDict, role: Participant | Validator, summation: Summation
) -> RecordDict:
    """Guarantee: every number in the reply is one that the mechanism released."""
    plan, task = messages.read_plan(content), messages.read_task(content)

    def vector() -> Vector:
        return read_weights(plan, content)

    match ask, role:
        case Ask.JOIN, Validator():
            return RecordDict({"public": ConfigRecord()})
        case Ask.JOIN, Participant() as site:
            return _sent(site.label_counts())
        case Ask.CENTRE, Validator() as validator:
            return _sent(validator.centres())
        case Ask.CENTRE, Participant(recipe=recipe):
            with recipe.ensemble.lock:
                return _sent(from_bundled_text(recipe.centres(None)))
        case Ask.VALIDATE, Validator() as validator:
            score, flags = validator.score(vector())
            return RecordDict({**_sent(score), "flags": _sent(flags)["vector"]})
        case Ask.SCORE, Participant() as site:
            return _sent(site.score(vector(), task))
        case Ask.CALIBRATE, Validator() as validator:
            return _sent(validator.temperature(vector()))
        case Ask.FUSE, Validator() as validator if plan.model.fits_fusion:
            return _sent(validator.fusion_change(vector()))
        case Ask.SELECT, _ if plan.model.head == "gbls":
            return _sent(role.feature_scores(vector()))
        case Ask.TRAIN, Participant() as site if not plan.secure:
            update = site.update(vector(), task).in_the_clear()
            return RecordDict({"vector": messages.update_record(plan.federation, update)})
        case _, Participant() as site if plan.secure and ask in messages.SECURE_STAGES:
            parcel = summation.answer(ask, plan, task, messages.read_parcel(content), site, vector)
            return RecordDict({"parcel": ConfigRecord(dict(parcel))})
    raise Rejected(Reason.REFUSED, f"the plan does not let the server ask this site for {ask}.")


def read_weights(plan: ResolvedPlan, content: RecordDict) -> Vector:
    layout = Layout(plan.resolved.tensors)
    vector = messages.read_vector(content.get("vector"), layout.size)
    # Such a plan caches nothing to run adapters on, so they would cost a site far more than it
    # agreed.
    if not plan.rounds("adapters") and vector[layout.trained("heads") : layout.centres.start].any():
        raise Rejected(Reason.REFUSED, "the plan trains no adapters, but the weights have some.")
    return vector


def _sent(released: Released) -> RecordDict:
    return RecordDict({"vector": messages.vector_record(released.in_the_clear())})
