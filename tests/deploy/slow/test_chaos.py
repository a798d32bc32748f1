from statistics import fmean

from benchmarks import chaos, namespaces
from tests.harness import Federation
from tests.tiny import messages, write_rows
from upstander import Detector
from upstander.simulation.corpus import Corpus


def truths_score(federation, rows):
    """Unlike accuracy, this does not jump when the noise tips a few close verdicts."""
    verdicts = Detector.load(federation / "server" / "model").predict(text for text, _ in rows)
    return fmean(v.scores[label] for v, (_, label) in zip(verdicts, rows, strict=True))


def test_a_run_outlasts_loss_a_partition_and_kills_and_forgets_no_spending(
    require, members, tmp_path
):
    require(namespaces.available(), "root and iproute2, to make namespaces")
    rows = messages(2400)
    train, test = tmp_path / "train.csv", tmp_path / "test.csv"
    corpus = Corpus.read([write_rows(train, rows[400:])], test=write_rows(test, rows[:400]))
    settings = ["federation.clients=2", "federation.rounds=30", "privacy.epsilon=8"]
    # With long steps on batches of a few rows, the noise would decide the accuracy.
    settings += ["federation.alpha=50", "training.adapters.step_size=1"]
    plan = chaos.planned(corpus, [f"model.members={members[0]}", *settings])
    shards = corpus.deal(plan, lambda line: None)
    calm = Federation(tmp_path / "calm", plan)
    calm.run([[(example.row.text, example.label) for example in shard] for shard in shards])

    # Each kill alone is in test_resuming.py and test_kills.py, and each costs a start of PyTorch.
    rough = chaos.run(plan, corpus, tmp_path / "rough", ["partition", "kill both"])

    assert rough["faults"] == 2
    assert rough["packets_lost"] > 0
    assert rough["updates_dropped"] > 0
    assert rough["each_round_once"]
    assert not rough["spending_forgotten"]
    assert rough["highest_epsilon"] <= 8
    assert rough["accuracy"] > 0.9
    ours, theirs = (truths_score(tmp_path / name, rows[:400]) for name in ("rough", "calm"))
    assert ours >= theirs - 0.02 > 0.9
