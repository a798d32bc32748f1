import pytest

from tests.tiny import messages as rows
from upstander_common.errors import UpstanderError
from upstander_common.plan.layout import update_bytes


def test_compression_lets_a_larger_adapter_fit_and_leaves_epsilon_alone(
    federation, make_plan, members
):
    large = (
        f"model.members={members[0]}",
        "model.rank=512",
        "federation.max_update_bytes=50000",
        "federation.rounds=2",
    )
    with pytest.raises(UpstanderError, match=r"federation\.bits = 8"):
        make_plan(*large)
    fed = federation(*large, "federation.bits=8")
    lines = fed.run([rows(20, seed) for seed in range(3)])
    assert not any(line["dropped"] or line["shortened"] for line in lines)
    assert 30_000 < lines[-1]["largest_update_bytes"] <= update_bytes(fed.plan, fed.layout)
    assert 0.97 < fed.privacy()["epsilon"] <= 1
