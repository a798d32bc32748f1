from pathlib import Path

import pytest

from tests.tiny import messages, write_rows
from upstander.provision.draft import Draft
from upstander.simulation import folder
from upstander.simulation.corpus import Corpus
from upstander.simulation.progress import seconds_left
from upstander_common.errors import UpstanderError

SITES = ("site-01", "site-02")


def test_a_split_and_its_shards_hold_each_message_once(tmp_path):
    rows = messages(400)
    corpus = Corpus.read([write_rows(tmp_path / "all.csv", rows)]).split((70, 10, 20), tmp_path)
    plan = Draft.load(overrides=["model.labels=none,rude", "federation.clients=4"]).plan()
    parts = [*corpus.deal(plan, print), corpus.examples(corpus.val), corpus.examples(corpus.test)]
    assert sorted(e.row.text for part in parts for e in part) == sorted(text for text, _ in rows)
    assert [len(part) for part in parts[4:]] == pytest.approx([40, 80], abs=20)


def test_a_training_file_that_is_all_tested_on_is_refused(tmp_path):
    corpus = Corpus.read([path := write_rows(tmp_path / "all.csv", messages(9))], test=path)
    with pytest.raises(UpstanderError, match="every training message also occurs"):
        corpus.deal(Draft.load(overrides=["model.labels=none,rude"]).plan(), print)


def test_the_time_left_follows_the_pace_of_the_current_phase():
    plan = Draft.load(
        overrides=["federation.rounds=100", "training.adapters.share_of_rounds=0.2"]
    ).plan()
    rounds = [{"phase": "heads", "seconds": 1}] * 80 + [{"phase": "adapters", "seconds": 10}] * 5
    assert seconds_left(plan, 500, 1, rounds) == 150
    assert seconds_left(plan, 60, 0.25, []) > 180
    assert seconds_left(plan, 5, 0, []) is None


@pytest.mark.parametrize("moved", [None, 0, 1, 2])
def test_a_stop_while_the_folders_are_written_leaves_all_of_them_or_none(
    tmp_path, monkeypatch, moved
):
    origin, rename, moves = folder.Origin(settings={}, data=""), Path.rename, []

    def interrupted(path, target):
        if len(moves) == moved:
            raise KeyboardInterrupt
        moves.append(rename(path, target))

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "rename", interrupted)
        with folder.staging(tmp_path, origin) as new:
            for name in SITES:
                (new / name).mkdir(parents=True)
                (new / name / "ledger").touch()
            if moved is None:
                raise KeyboardInterrupt
    whole = moved is not None
    assert folder.begun(tmp_path) == (origin if whole else None)
    assert [(tmp_path / name / "ledger").exists() for name in SITES] == [whole] * 2
