import numpy as np
import pytest
from scipy.stats import trim_mean

from upstander.provision.draft import Draft
from upstander_common.errors import UpstanderError
from upstander_server.aggregation.updates import Total, medoid


@pytest.mark.parametrize("sites", [5, 10, 20])
def test_each_aggregator_is_its_statistic_of_the_weighted_changes(sites):
    random = np.random.default_rng(sites)
    changes, weights = random.normal(size=(sites, 20_000)).astype("f4"), random.uniform(0, 9, sites)
    products = changes * weights[:, None]
    for name, expected in (
        ("mean", products.mean(0)),
        ("median", np.median(products, 0)),
        ("trimmed_mean", trim_mean(products, 0.2)),
    ):
        total = Total(Draft.load(overrides=[f"federation.aggregator={name}"]).plan(), 20_000)
        for change, weight in zip(changes, weights, strict=True):
            total.add(change, weight)
        assert np.allclose(total.result() / sites, expected, atol=1e-5)


@pytest.mark.parametrize("setting", ["aggregator=median", "max_update_norm=1"])
def test_a_secure_sum_rules_out_what_needs_single_updates(setting):
    with pytest.raises(UpstanderError, match="hides single updates"):
        Draft.load(overrides=["privacy.mode=distributed", f"federation.{setting}"]).plan()


def test_a_minority_cannot_choose_the_centres():
    honest = [np.full(4, value, np.float32) for value in (1.0, 1.1, 0.9)]
    poisoned = [np.full(4, 1e9, np.float32)] * 2
    assert medoid([*poisoned, *honest])[0] == pytest.approx(1, abs=0.11)
