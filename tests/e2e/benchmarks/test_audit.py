import pytest

from benchmarks.audit import ROUNDS, audit, lower_bound, make_canaries
from benchmarks.curious_server import CuriousServer


def test_the_bound_is_the_binomial_one_when_delta_is_zero():
    # All of 100 guesses are right with chance p**100, which is 5% at p = 0.9705.
    assert lower_bound(100, 100, 100, 0) == pytest.approx(3.493, abs=0.001)
    assert lower_bound(1000, 100, 100, 1e-4) < 3.4
    assert lower_bound(1000, 100, 55, 1e-5) == 0


@pytest.mark.parametrize("mode", [[], ["privacy.mode=distributed", "federation.clients=3"]])
def test_the_audit_passes_the_default_plan_and_catches_a_client_with_too_little_noise(
    tmp_path_factory, mode
):
    """The members are the real ones. Both modes share their features."""
    settings = [f"federation.rounds={ROUNDS}", "training.public_examples=false", *mode]
    server = CuriousServer(settings, tmp_path_factory.getbasetemp() / "audit")
    assert "starter" in server.plan.model.members
    canaries = make_canaries(server, 160)
    honest, faulty = (audit(server, canaries, 3, share)[2] for share in (1, 0.01))
    assert honest < server.printed_epsilon <= 1 < faulty
