import json

import numpy as np
import pytest
from scipy import stats

from benchmarks.papers.__main__ import main
from benchmarks.papers.comparison import difference
from benchmarks.papers.study import Study
from benchmarks.papers.tables import TABLES
from tests.tiny import messages, write_rows
from upstander.provision.draft import Draft


@pytest.fixture
def table(tmp_path, members):
    rows = [(t, "not_cyberbullying" if x == "none" else "age") for t, x in messages(600)]
    rows = [row for n, row in enumerate(rows) if row[1] != "age" or n % 2]
    (tmp_path / "sosnet").mkdir()
    for name, part in (("train", rows[:300]), ("val", rows[300:350]), ("test", rows[350:])):
        write_rows(tmp_path / "sosnet" / f"{name}.csv", part)

    def run(name, *options):
        small = (f"model.members={members}", "federation.rounds=4", "federation.clients=3")
        main([str(tmp_path), str(tmp_path / "out"), name, *options, *(f"--set={s}" for s in small)])
        assert (tmp_path / "out" / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        return json.loads((tmp_path / "out" / f"{name}.json").read_text())["lines"]

    return run


@pytest.mark.parametrize("name", TABLES)
def test_every_line_of_a_table_is_a_valid_plan_with_a_line_to_compare_with(name):
    cells = TABLES[name]().cells
    names = [cell.name for cell in cells]
    assert len(set(names)) == len(names)
    for cell in cells:
        assert cell.against in (None, *names)
        for extra in ((), cell.small):
            assert Draft.load(cell.preset, overrides=(*cell.settings, *extra)).plan().phases


def test_a_table_resumes_without_repeating_a_run(table, monkeypatch):
    first = table("compression", "--seeds", "42", "123")
    assert first[1]["largest_update_bytes"] < first[0]["largest_update_bytes"] / 3
    assert [run["seed"] for run in first[0]["runs"]] == [42, 123]
    monkeypatch.setattr(Study, "_run", None)
    assert table("compression", "--seeds", "42", "123") == first


def test_oversampling_before_the_split_leaks_and_after_it_does_not(table):
    after, before, *_ = (
        line["tests"]["sosnet"] for line in table("leakage", "--seeds", "42", "--folds", "2")
    )
    assert after["also_trained_on"]["mean"] == 0
    assert before["also_trained_on"]["mean"] > 0.15


def test_the_paired_bootstrap_agrees_with_scipys():
    random = np.random.default_rng(0)
    truth = random.integers(2, size=500)
    ours, theirs = (np.where(random.random(500) < p, truth, 1 - truth) for p in (0.9, 0.8))
    runs = [
        [{"messages": "ab" * 8, "truth": truth.tolist(), "verdicts": v.tolist()}]
        for v in (ours, theirs)
    ]
    gaps = (ours == truth) * 1.0 - (theirs == truth)
    expected = stats.bootstrap([gaps], np.mean, method="percentile", rng=1).confidence_interval
    found = difference(*runs, "accuracy")
    assert found["mean"] == pytest.approx(gaps.mean())
    assert found["interval"] == pytest.approx(list(expected), abs=0.004)
    assert difference(runs[0], [runs[1][0] | {"messages": "cd" * 8}], "accuracy") is None
