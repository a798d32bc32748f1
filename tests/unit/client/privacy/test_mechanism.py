"""Whatever function it is handed, the mechanism keeps to what it books."""

import ast
from pathlib import Path

import numpy as np
import pytest

import upstander_client
from tests.tiny import messages
from upstander_client.privacy.clip import clipped_sum
from upstander_client.privacy.mechanism import Mechanism, Released, declared_public
from upstander_client.privacy.query import Contributions, Query
from upstander_client.privacy.randomness import Randomness
from upstander_common.errors import Rejected


def query_of(rows, units=None, names=None, weights=None):
    rows = np.asarray(rows, np.float32)
    found = [Contributions.of_rows(range(len(rows)) if units is None else units, rows)]
    return Query(names or [*map(str, range(len(rows)))], rows.shape[1], lambda _: found, weights)


def test_a_vector_that_is_not_finite_counts_as_zero():
    query = query_of([[3, 4], [np.nan, 1], [np.inf, 0], [0, 0], [0.1, 0], [3e38, 0]])
    assert clipped_sum(query, np.arange(6), 1.0) == pytest.approx([1.7, 0.8])


def test_a_weight_cannot_lengthen_a_vector():
    query = query_of([[3, 4], [3, 4], [1, 0]], weights=np.array([9, -9, np.nan]))
    assert clipped_sum(query, np.arange(3), 1.0) == pytest.approx([0.6, 0.8])


def test_a_very_long_vector_is_clipped_to_the_clip():
    total = clipped_sum(query_of(np.full((1, 5_000_000), 0.1)), np.arange(1), 1.0)
    assert np.linalg.norm(total) == pytest.approx(1, abs=1e-9)


def test_a_unit_that_raises_counts_as_zero_and_the_others_count_in_full():
    def contributions(batch):
        for unit in batch:
            yield Contributions.of_rows([unit], np.array([[1 / int(unit - 1)]]))

    query = Query([*"abcd"], 1, contributions)
    assert clipped_sum(query, np.arange(4), 9.0, lambda error: None) == [-1 + 1 + 0.5]
    with pytest.raises(ZeroDivisionError):
        clipped_sum(query, np.arange(4), 9.0)


@pytest.mark.parametrize(("units", "batch"), [([0, 0], [0, 1]), ([0, 1], [0])])
def test_a_unit_contributes_once_and_only_if_it_was_sampled(units, batch):
    with pytest.raises(ValueError, match="twice, or is not in the batch"):
        clipped_sum(query_of([[1], [1]], units), np.array(batch), 1.0)


def test_nothing_is_released_about_a_unit_that_the_booking_does_not_cover(federation):
    fed = federation("evaluation.holdout=0.5")
    with fed.open("site-01", messages(60)) as site:
        mechanism = Mechanism.at_site(
            fed.plan, site.ledger, site.policy, lambda: site.units, Randomness()
        )
        by_role = {mechanism.role(unit): unit for unit in site.units}
        for names in (["a stranger"], [by_role["held out"]], [by_role["trained"]] * 2):
            query = query_of([[1]] * len(names), names=names)
            with pytest.raises(ValueError, match="is not booked"):
                mechanism.count("count", "count", lambda query=query: query)
        with pytest.raises(Rejected, match="only with privacy off"):
            mechanism.exact_scores(lambda: np.ones(1))
        with pytest.raises(Rejected, match="not public"):
            declared_public(site.policy, [1])
    with pytest.raises(TypeError, match="only the mechanism"):
        Released(object(), [1])


@pytest.mark.parametrize(
    ("name", "callers"),
    [
        ("book", {"mechanism.py", "account.py", "recovery.py"}),
        ("Released", {"mechanism.py"}),
        ("vector_record", {"answers.py"}),
        ("update_record", {"answers.py"}),
        ("from_bundled_text", {"answers.py"}),
        ("to_be_masked", {"summation.py"}),
        ("for_experiment", set()),
    ],
)
def test_each_way_out_is_called_only_where_the_architecture_says(name, callers):
    found = {
        path.name
        for path in Path(upstander_client.__file__).parent.rglob("*.py")
        if name in (source := path.read_text("utf-8"))
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] == name
    }
    assert found == callers
