from datetime import timedelta

import pytest

from tests.harness import edited
from tests.tiny import messages, save_encoder
from upstander_client.privacy import consent
from upstander_client.privacy.consent import objection
from upstander_client.privacy.policy import Policy
from upstander_common.errors import Reason
from upstander_common.plan import Noise
from upstander_common.wire.messages import Ask

SHARED = "privacy.mode=distributed"


def less_noise(plan):
    noise = plan.resolved.noise.model_copy(update={"heads": plan.resolved.noise.heads / 2})
    return edited(plan, resolved={"noise": noise})


def no_count_noise(plan):
    return edited(plan, resolved={"noise": plan.resolved.noise.model_copy(update={"count": 0})})


DEMANDS = {
    "less noise": (less_noise, "the plan claims 1"),
    "less noise, admitted": (
        lambda p: edited(less_noise(p), privacy={"epsilon": 2.9}, resolved={"epsilon": 2.9}),
        "run_epsilon is 1",
    ),
    "an exact count": (no_count_noise, "no bound"),
    "more rounds": (lambda p: edited(p, federation={"rounds": 50}), "the plan claims 1"),
    "no privacy": (
        lambda p: edited(p, privacy={"mode": "off", "epsilon": None}, resolved={"noise": Noise()}),
        "modes",
    ),
    "another unit": (lambda p: edited(p, privacy={"unit": "author"}), "unit"),
    "a smaller sum": (lambda p: edited(p, federation={"threshold": 6}), "min_sites is 7"),
    "no curious peer": (lambda p: edited(p, privacy={"curious_peers": 0}), "curious_peers is 1"),
    "a rare label's rows": (
        lambda p: edited(p, model={"labels": ("rude", "other"), "harmless": ("other",)}),
        "leaves out this site's label none",
    ),
    "many labels": (
        lambda p: edited(p, model={"labels": (*p.model.labels, *"abcdefghijklmnopqrst")}),
        "max_labels is 20",
    ),
    "another encoder": (
        lambda p: edited(p, model={"members": ("evil/model",), "revisions": {"evil/model": "1"}}),
        "evil/model",
    ),
    "another revision": (
        lambda p: edited(p, model={"revisions": dict.fromkeys(p.model.members, "main")}),
        "@main",
    ),
}


@pytest.mark.parametrize("demand", DEMANDS)
def test_a_server_that_asks_for_more_is_refused_and_the_operator_is_told(federation, demand):
    fed, (change, cause) = federation(SHARED, "federation.clients=10"), DEMANDS[demand]
    with fed.site(messages(20)) as ask:
        assert ask(Ask.JOIN, change(fed.plan)) is Reason.REFUSED
        assert cause in str(ask.app.fatal)
        assert "policy.toml" in str(ask.app.fatal)
    assert fed.privacy()["events"] == []
    assert [item["kind"] for item in fed.privacy()["sent"]] == ["error code: refused"]


def stored_by_an_older_release(fed):
    path = fed.out / "site-01" / "policy.toml"
    newer = ("curious_peers", "max_labels", "max_passes", "max_runs_per_day")
    lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join(line for line in lines if not line.startswith(newer)))


def test_an_older_policy_bounds_the_work_of_a_new_run_and_lets_one_under_way_finish(federation):
    fed = federation("federation.strategy=fedavg", "training.heads.local_steps=150")
    with fed.site([]) as ask:
        assert ask(Ask.JOIN).shape == (2,)
    stored_by_an_older_release(fed)
    with fed.site([]) as ask:
        assert ask(Ask.JOIN).shape == (2,)
        assert ask(Ask.JOIN, edited(fed.plan, resolved={"run": "0" * 16})) is Reason.REFUSED
        assert "150 passes over the data, and max_passes is 20" in str(ask.app.fatal)


def test_changed_plans_and_bare_models_all_count_as_runs_until_a_day_has_passed(
    federation, monkeypatch
):
    fed = federation()
    fed.set_policy(max_runs_per_day=3)
    reseeded = fed.plan.model_copy(update={"seed": 1})
    bare, extra = (edited(fed.plan, resolved={"run": digit * 16}) for digit in "12")
    with fed.site([]) as ask:
        ask(Ask.JOIN), ask(Ask.JOIN, reseeded), ask(Ask.FINISH, bare), ask(Ask.TRAIN)
        assert ask.app.fatal is None
        assert ask(Ask.JOIN, extra) is ask(Ask.FINISH, extra) is Reason.REFUSED
        assert "max_runs_per_day is 3" in str(ask.app.fatal)
        monkeypatch.setattr(consent, "timedelta", lambda days: timedelta(minutes=-1))
        assert ask(Ask.FINISH, extra) is None


def test_a_policy_that_pins_an_earlier_starter_is_told_what_to_add(make_plan):
    def naming(name, revision):
        return edited(make_plan(), model={"members": (name,), "revisions": {name: revision}})

    old, new = "89be2016" + "0" * 56, "f" * 64
    policy = Policy(encoders=[f"starter@{old}"])
    assert f'add "starter@{new}" to the list encoders' in objection(policy, naming("starter", new))
    assert objection(policy, naming("starter-1", old)) is None
    assert objection(policy, naming("starter-1", new))
    policy = Policy(encoders=[f"starter@{old}", f"starter@{new}"])
    assert not any(objection(policy, naming("starter", revision)) for revision in (old, new))


def test_a_sum_of_one_is_refused_in_the_plan_and_in_the_round(federation):
    fed = federation(SHARED)
    with fed.site(messages(20)) as ask:
        assert ask(Ask.JOIN, edited(fed.plan, federation={"threshold": 1})) is Reason.REFUSED
        own = ask(Ask.ADVERTISE, parcel={})
        assert ask(Ask.SHARE, parcel=own) is Reason.REFUSED
        assert ask(Ask.MASK, parcel={}) is Reason.REFUSED
    assert fed.privacy()["events"] == []


def test_a_share_of_the_noise_never_leaves_unmasked(federation):
    with federation(SHARED).site(messages(20)) as ask:
        assert ask(Ask.TRAIN) is Reason.REFUSED


def test_only_the_sites_own_policy_makes_its_data_public(federation):
    fed = federation(public_site=True)
    with fed.site(messages(20)) as private, fed.site(messages(20), "public-site") as public:
        assert private(Ask.VALIDATE) is Reason.REFUSED
        assert public(Ask.VALIDATE)[:-1].sum() == 20
        assert public(Ask.TRAIN) is Reason.REFUSED
    assert fed.privacy("public-site")["epsilon"] is None


def test_a_private_sites_centre_does_not_depend_on_its_data(federation):
    fed = federation()
    with fed.site(messages(20)) as one, fed.site(messages(5, seed=1), "site-02") as two:
        assert (one(Ask.CENTRE) == two(Ask.CENTRE)).all()


def test_a_policy_with_no_settings_accepts_only_local_noise_up_to_three(
    make_plan, members, tmp_path
):
    policy = Policy(encoders=members)
    assert objection(policy, make_plan("privacy.epsilon=3")) is None
    assert "lifetime epsilon is 3" in objection(policy, make_plan("privacy.epsilon=3.2"))
    assert "modes" in objection(policy, make_plan(SHARED))
    other = save_encoder(tmp_path / "other", "roberta")
    assert "encoders" in objection(policy, make_plan(f"model.members={other}"))


def test_a_looser_delta_does_not_hide_a_larger_cost(make_plan, members):
    plan = make_plan("privacy.epsilon=2.5", "privacy.delta=0.01")
    assert "δ = 1e-05" in objection(Policy(encoders=members), plan)


def test_a_site_can_insist_on_tolerating_colluders(make_plan, members):
    policy = Policy(encoders=members, modes=("distributed",), colluders=1)
    assert "colluders" in objection(policy, make_plan(SHARED, "federation.clients=6"))
    assert not objection(policy, make_plan(SHARED, "federation.clients=6", "privacy.colluders=1"))


def test_vanishing_noise_is_refused_before_the_accountant_sees_it(federation):
    fed = federation()
    noise = fed.plan.resolved.noise.model_copy(update={"adapters": 1e-155})
    with fed.site([]) as ask:
        assert ask(Ask.JOIN, edited(fed.plan, resolved={"noise": noise})) is Reason.REFUSED


@pytest.mark.parametrize("difference", [{"round_weight": 1e9}, {"step_size": 1e-9}, {"start": "x"}])
def test_sites_given_different_tasks_do_not_join_one_sum(federation, difference):
    fed = federation("federation.secure_sum=true")
    with fed.site([]) as one, fed.site([], "site-02") as two:
        alike = one(Ask.ADVERTISE, parcel={}) | two(Ask.ADVERTISE, parcel={})
        assert set(one(Ask.SHARE, parcel=alike)) == {"site-02"}
        unlike = one(Ask.ADVERTISE, parcel={}) | two(Ask.ADVERTISE, parcel={}, **difference)
        assert one(Ask.SHARE, parcel=unlike) is Reason.REFUSED


def test_a_plan_with_privacy_off_cannot_claim_noise(federation):
    fed = federation("privacy.mode=off", "training.optimiser=adamw")
    noise = dict.fromkeys(("count", "heads", "adapters", "evaluation"), 1000)
    plan = edited(fed.plan, resolved={"noise": fed.plan.resolved.noise.model_copy(update=noise)})
    with fed.site(messages(20)) as ask:
        assert ask(Ask.TRAIN, plan) is Reason.REFUSED
        assert ask(Ask.TRAIN).any()
    assert fed.privacy()["epsilon"] is None


def test_a_policy_caps_what_is_uploaded_in_the_plan_and_at_the_door(federation, monkeypatch):
    fed = federation()
    fed.set_policy(max_upload_bytes=1000)
    with fed.site(messages(20)) as ask:
        assert ask(Ask.JOIN) is Reason.REFUSED
        assert "max_upload_bytes is 1,000" in str(ask.app.fatal)
    monkeypatch.setattr("upstander_client.privacy.consent._largest_reply", lambda _: 0)
    with fed.site(messages(20)) as ask:
        assert ask(Ask.TRAIN, phase="adapters") is Reason.TOO_LARGE
