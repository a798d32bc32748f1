import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.tiny import messages as rows
from upstander_common.errors import Reason, Rejected, UpstanderError
from upstander_common.plan import Federation
from upstander_common.plan.sizes import compressed_bytes
from upstander_common.wire import messages
from upstander_common.wire.compression import compress, expand
from upstander_common.wire.messages import Ask

SETTINGS = st.builds(
    Federation, bits=st.sampled_from([8, 32]), top_k=st.sampled_from([0.001, 0.031, 0.3, 1.0])
)


@given(SETTINGS, st.integers(1, 3000))
def test_the_largest_values_arrive_within_half_a_step_in_the_promised_bytes(federation, size):
    update = np.random.default_rng(size).normal(size=size).astype(np.float32)
    data = compress(federation, update)
    assert len(data) == compressed_bytes(federation, size)
    kept = np.abs(update) >= np.sort(np.abs(update))[-int(np.ceil(federation.top_k * size))]
    step = np.abs(update).max() / 127 * (federation.bits == 8)
    assert np.abs(expand(federation, data, size) - update * kept).max() <= 0.5001 * step


@given(SETTINGS.filter(lambda f: f.compresses), st.integers(1, 600), st.integers(0, 99))
def test_any_bytes_give_a_finite_update_or_a_reason(federation, size, seed):
    record = messages.update_record(federation, np.zeros(size))
    record["v"].data = np.random.default_rng(seed).bytes(len(record["v"].data) + (seed < 10))
    try:
        assert np.isfinite(messages.read_update(federation, record, size)).all()
    except Rejected as error:
        assert error.reason in (Reason.MISSHAPEN, Reason.NOT_FINITE, Reason.OUT_OF_RANGE)


def test_what_is_held_back_arrives_later_even_after_a_restart(federation):
    settings = ("privacy.mode=off", "federation.rounds=40", "training.adapters.share_of_rounds=0")
    plain, sparse = federation(*settings), federation(*settings, "federation.top_k=0.2")
    with plain.site(rows(50)) as ask:
        each = ask(Ask.TRAIN, round=1)
    total = np.zeros(len(each))
    for rounds in (range(1, 3), range(3, 41)):
        with sparse.site(rows(50)) as ask:
            for number in rounds:
                data = ask(Ask.TRAIN, round=number).tobytes()
                total += expand(sparse.plan.federation, data, len(each))
            assert ask(Ask.TRAIN, round=number).tobytes() == data
    assert np.linalg.norm(total - 40 * each) < 4 * np.linalg.norm(each)


@pytest.mark.parametrize("setting", ["federation.bits=8", "federation.top_k=0.5"])
def test_a_secure_sum_takes_no_compression(make_plan, setting):
    with pytest.raises(UpstanderError, match="a secure sum adds whole vectors"):
        make_plan("privacy.mode=distributed", setting)
