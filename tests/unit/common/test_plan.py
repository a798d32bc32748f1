import pytest

from upstander.provision.draft import Draft
from upstander_common.errors import UpstanderError
from upstander_common.plan import PHASES, ResolvedPlan
from upstander_common.task import usually_harmless


def plan(*overrides, **source):
    return Draft.load(overrides=overrides, **source).plan()


def test_the_default_is_fedprox_with_local_steps_and_adapters_on_the_ensemble():
    default = plan()
    federation = default.federation
    assert default.model.members == ("starter-ensemble",) and default.model.public_basis
    assert default.strategy == "fedprox" and default.steps("heads") > 1 < default.steps("adapters")
    assert (federation.clients, default.sites_per_round) == (20, 10)
    assert (federation.dropout, federation.alpha, federation.max_update_bytes) == (0.1, 0.5, 10**6)
    privacy = default.privacy
    assert (privacy.mode, default.target_epsilon, privacy.delta) == ("local", 1, 1e-5)
    assert default.rounds("adapters") > 0 < plan(preset="paper").rounds("adapters")
    assert plan(preset="edge").model.members == ("starter",)
    assert plan("privacy.mode=distributed").strategy == "fedsgd"


@pytest.mark.parametrize(
    "override",
    [
        *("federation.rounds=1", "federation.rounds=2", "federation.rounds=7"),
        *("federation.clients=1", "federation.participation=0.01", "federation.strategy=fedprox"),
        *("privacy.mode=off", "privacy.mode=distributed", "privacy.noise_multiplier=1.2"),
        *("model.labels=[0,1]", "model.members=some/encoder", "federation.secure_sum=true"),
    ],
)
def test_any_key_may_be_set_alone(override):
    result = plan(override)
    assert sum(map(result.rounds, PHASES)) == result.federation.rounds
    assert result.cap("heads") >= 1 <= result.sites_per_round


@pytest.mark.parametrize("value", ['["Fine","0"]', "[Fine,0]", "Fine, 0", '["fine", 0]'])
def test_lists_survive_a_shell(value):
    assert plan("model.labels=fine,0,bad", f"model.harmless={value}").model.harmless == (
        "fine",
        "0",
    )


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        (["federation.round=3"], "no setting federation.round"),
        (["federation.rounds=0"], "federation.rounds = 0"),
        (["federation.rounds=true"], "federation.rounds = True: Input should be a valid number"),
        (["privacy.epsilon=true"], "privacy.epsilon = True"),
        (["model.layers=[0,true]"], r"model.layers = \[0, True"),
        (["training.learning_rates={a=true}"], "training.learning_rates"),
        (["format=true"], "does not read format True"),
        (["federation.rounds"], "KEY=VALUE"),
        (["privacy.epsilon=nan"], "privacy.epsilon"),
        (["privacy=3"], "privacy = 3"),
        (["privacy.epsilon=1", "privacy.noise_multiplier=2"], "both set"),
        (["privacy.mode=distributed", "federation.strategy=fedavg"], "fedsgd"),
        (["privacy.mode=distributed", "federation.clients=1"], "two sites"),
        (["privacy.mode=distributed", "federation.threshold=5"], "from 6 to 10"),
        (["privacy.mode=distributed", "privacy.colluders=20"], "colluders"),
        (["model.harmless=fine"], "names fine"),
        (["model.labels=only"], "from 2 to 100 labels"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(overrides, cause):
    with pytest.raises(UpstanderError, match=cause):
        plan(*overrides)


def test_an_override_replaces_the_files_way_of_giving_the_noise(tmp_path):
    file = tmp_path / "plan.toml"
    file.write_text("[privacy]\nepsilon = 2\n")
    assert plan(file=file).target_epsilon == 2
    assert plan("privacy.noise_multiplier=3", file=file).target_epsilon is None
    assert plan("privacy.mode=off", file=file).target_epsilon is None


def test_harmless_labels_are_inferred_from_usual_names_only():
    usual = ("not_abuse", "non-toxic", "none", "normal", "neither", "0")
    assert usually_harmless([*usual, "nothing", "notable", "1", "10", "hate"]) == usual


def test_a_plan_survives_its_file_with_the_same_digest(make_plan, tmp_path):
    resolved = make_plan()
    resolved.write(tmp_path / "plan.toml")
    assert ResolvedPlan.read(tmp_path / "plan.toml").digest == resolved.digest


def test_a_plan_whose_update_cannot_fit_is_refused_with_the_size(make_plan):
    with pytest.raises(UpstanderError, match=r"take 3,[\d,]+ bytes.* is 3,000.*model\.rank"):
        make_plan("federation.max_update_bytes=3000")


def test_with_shared_noise_every_site_takes_part_unless_the_plan_says_otherwise():
    shared = Draft.load().changed(["privacy.mode=distributed"])
    assert (shared.plan().sites_per_round, shared.plan().known_shares) == (20, 1)
    assert shared.changed(["federation.participation=0.5"]).plan().sites_per_round == 10
    assert shared.changed(["federation.threshold=7"]).plan().sites_per_round == 10
    assert shared.with_sites(400, "a test").plan().sites_per_round == 200
    assert shared.changed(["privacy.mode=local"]).plan() == Draft.load().plan()


def test_a_key_of_thousands_of_parts_is_refused_before_it_is_parsed(tmp_path):
    (tmp_path / "plan.toml").write_text("a." * 20_000 + "a = 1")
    with pytest.raises(UpstanderError, match="a line may hold 500 dots"):
        plan(file=tmp_path / "plan.toml")
