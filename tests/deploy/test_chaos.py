from benchmarks import chaos, namespaces
from tests.tiny import messages, write_rows
from upstander.simulation.corpus import Corpus


def test_a_run_outlasts_loss_a_partition_and_kills_and_forgets_no_spending(
    require, members, tmp_path
):
    require(namespaces.available(), "root and iproute2, to make namespaces")
    rows = messages(2400)
    train, test = tmp_path / "train.csv", tmp_path / "test.csv"
    corpus = Corpus.read([write_rows(train, rows[400:])], test=write_rows(test, rows[:400]))
    settings = ["federation.clients=2", "federation.rounds=30", "privacy.epsilon=8"]
    plan = chaos.planned(corpus, [f"model.members={members}", "federation.alpha=50", *settings])
    calm, rough = (chaos.run(plan, corpus, tmp_path / str(n), bool(n)) for n in (0, 1))
    assert rough["faults"] == 4
    assert rough["packets_lost"] > 0
    assert rough["updates_dropped"] > 0
    assert rough["each_round_once"]
    assert not rough["spending_forgotten"]
    assert rough["highest_epsilon"] <= 8
    assert rough["accuracy"] >= calm["accuracy"] - 0.01 > 0.9
