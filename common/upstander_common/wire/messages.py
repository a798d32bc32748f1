"""What the server asks of a site, and the codec for vectors in both directions."""

import hashlib
from collections.abc import Mapping
from enum import StrEnum
from functools import lru_cache

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from numpy.typing import ArrayLike
from pydantic import Field, ValidationError

from upstander_common.errors import Reason, Rejected
from upstander_common.plan import Federation, PhaseName, ResolvedPlan
from upstander_common.plan.layout import Vector
from upstander_common.settings import MAX_SETTINGS_BYTES, Settings, first_problem, unstored_default
from upstander_common.wire.compression import compress, expand

# Far above any honest value, and low enough that sums and momentum cannot overflow.
MAX_MAGNITUDE = 1e9


class Ask(StrEnum):
    """The Flower message types."""

    INTRODUCE = "query.introduce"
    JOIN = "query.join"
    CENTRE = "query.centre"
    CURRENT = "query.current"
    FINISH = "query.finish"
    VALIDATE = "evaluate.public"
    CALIBRATE = "evaluate.temperature"
    FUSE = "evaluate.fusion"
    SELECT = "evaluate.features"
    SCORE = "evaluate.held_out"
    TRAIN = "train.plain"
    ADVERTISE = "train.advertise"
    SHARE = "train.share"
    MASK = "train.mask"
    CONFIRM = "train.confirm"
    UNMASK = "train.unmask"


SECURE_STAGES = (Ask.ADVERTISE, Ask.SHARE, Ask.MASK, Ask.CONFIRM, Ask.UNMASK)


def stages_of(plan: ResolvedPlan) -> tuple[Ask, ...]:
    """What a site is asked in a round."""
    return SECURE_STAGES if plan.secure else (Ask.TRAIN,)


class Task(Settings):
    """The server's choices for one round. None of them bears on the privacy guarantee."""

    round: int = Field(default=0, ge=0, le=10**6)
    attempt: int = Field(default=0, ge=0, le=10)
    phase: PhaseName = "heads"
    step_size: float = Field(default=1.0, gt=0, le=1e4)
    proximal_mu: float = Field(default=0.0, ge=0, le=1000)
    round_weight: float = Field(default=1.0, ge=1)
    """In a secure sum, the selected sites' total size, by which each scales its own."""
    rows: float = unstored_default(0.0, ge=0, le=1e13)
    """In a public basis, the noised size of a usual round, from which the step follows."""
    start: str = Field(default="", max_length=64)
    """In a secure sum, the digest of the weights that every site starts from."""
    promote: bool = True
    """With the final model, whether it should replace the one in use."""


def vector_record(values: ArrayLike) -> ArrayRecord:
    """One flat array of little-endian float32, with no header to trust."""
    flat = np.asarray(values, "<f4")
    return ArrayRecord({"v": Array("float32", flat.shape, "raw", flat.tobytes())})


def digest(vector: Vector) -> str:
    return hashlib.sha256(vector.astype("<f4").tobytes()).hexdigest()


def read_vector(record: object, size: int) -> Vector:
    array = record.get("v") if isinstance(record, ArrayRecord) else None
    if array is None or (array.dtype, tuple(array.shape)) != ("float32", (size,)):
        raise Rejected(Reason.MISSHAPEN)
    if len(array.data) != 4 * size:
        raise Rejected(Reason.MISSHAPEN)
    values: Vector = np.frombuffer(array.data, "<f4").astype(np.float32)
    if not np.isfinite(values).all():
        raise Rejected(Reason.NOT_FINITE)
    if np.abs(values).max() > MAX_MAGNITUDE:
        raise Rejected(Reason.OUT_OF_RANGE)
    return values


def update_record(federation: Federation, update: ArrayLike) -> ArrayRecord:
    if not federation.compresses:
        return vector_record(update)
    data = compress(federation, np.asarray(update, np.float32))
    return ArrayRecord({"v": Array("uint8", (len(data),), "raw", data)})


def read_update(federation: Federation, record: object, size: int) -> Vector:
    if federation.compresses:
        array = record.get("v") if isinstance(record, ArrayRecord) else None
        record = vector_record(expand(federation, array.data if array is not None else b"", size))
    return read_vector(record, size)


def request(
    plan: ResolvedPlan,
    task: Task | None = None,
    vector: ArrayRecord | None = None,
    parcel: Mapping[str, bytes] | None = None,
) -> RecordDict:
    """Every request carries the plan, so a site that restarts has nothing to catch up on."""
    # An unset key is left out, so that an older site can read a plan that does not use it.
    content = RecordDict({"plan": ConfigRecord({"json": plan.model_dump_json(exclude_none=True)})})
    content["task"] = ConfigRecord((task or Task()).model_dump())
    if vector is not None:
        content["vector"] = vector
    if parcel is not None:
        content["parcel"] = ConfigRecord(dict(parcel))
    return content


def read_plan(content: RecordDict) -> ResolvedPlan:
    text = content.config_records.get("plan", ConfigRecord()).get("json")
    if not isinstance(text, str) or len(text) > MAX_SETTINGS_BYTES:
        raise Rejected(Reason.REFUSED, "the server sent no plan, or one over the size limit.")
    return parse_plan(text)


@lru_cache(maxsize=1)
def parse_plan(text: str) -> ResolvedPlan:
    try:
        return ResolvedPlan.model_validate_json(text)
    except ValidationError as error:
        unknown = error.errors()[0]["type"] in ("extra_forbidden", "literal_error")
        advice = " If the server runs a newer Upstander, upgrade this site." * unknown
        problem = f"the plan is not valid: {first_problem(error)}{advice}"
        raise Rejected(Reason.REFUSED, problem) from None


def read_task(content: RecordDict) -> Task:
    try:
        return Task.model_validate(dict(content.config_records.get("task", {})))
    except ValidationError as error:
        raise Rejected(Reason.MISSHAPEN, first_problem(error)) from None


def with_received(content: RecordDict, updates: int) -> RecordDict:
    """Tells a site how many of its updates the server has ever used, to check its ledger by."""
    return RecordDict({**content, "received": ConfigRecord({"updates": updates})})


def read_received(content: RecordDict) -> int:
    updates = content.config_records.get("received", ConfigRecord()).get("updates")
    return updates if isinstance(updates, int) else 0


def read_parcel(content: RecordDict) -> dict[str, bytes]:
    record = content.config_records.get("parcel")
    parcel = {key: value for key, value in (record or {}).items() if isinstance(value, bytes)}
    if record is None or len(parcel) != len(record):
        raise Rejected(Reason.MISSHAPEN)
    return parcel


def size_of(reply: RecordDict) -> int:
    """Its bytes on the wire, which the server's grid has noted in it."""
    size = reply.metric_records.get("wire", MetricRecord()).get("bytes")
    return size if isinstance(size, int) else 0


def content_of(reply: Message) -> RecordDict:
    if reply.has_error():
        raise Rejected(Reason.of(reply.error.code))
    return reply.content
