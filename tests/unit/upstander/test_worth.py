from pathlib import Path

import numpy as np
import pytest
from scipy.stats import binomtest, norm
from sklearn.metrics import f1_score, roc_auc_score

from upstander.cli.summary import show_comparison
from upstander.reports.site import releases
from upstander.reports.worth import compare
from upstander.simulation.corpus import distinct_endings
from upstander_common.pages.worth import TOO_FEW
from upstander_common.plan.learning import Model
from upstander_detector.evaluation import intervals
from upstander_server.monitoring.baselines import compared

MODEL = Model(members=("m",), labels=("none", "rude"))


def test_two_rows_that_are_both_right_leave_every_interval_wide():
    truth = np.array([0, 1])
    found = [
        intervals.accuracy(np.array([True, True])).estimate,
        intervals.auc(np.array([0.1, 0.9]), truth == 1).estimate,
        intervals.macro_f1(truth, truth),
    ]
    assert [(x.value, x.high, x.low < 0.4) for x in found] == [(1, 1, True)] * 3


def test_the_figures_are_scikit_learns_and_a_shares_interval_is_scipys():
    dice = np.random.default_rng(0)
    truth, given, harm = *dice.integers(3, size=(2, 60)), dice.integers(9, size=60) / 9
    assert intervals.macro_f1(truth, given).value == pytest.approx(
        f1_score(truth, given, average="macro")
    )
    assert intervals.auc(harm, truth > 0).estimate.value == pytest.approx(
        roc_auc_score(truth > 0, harm)
    )
    found = intervals.accuracy(truth == given).estimate
    expected = binomtest(int((truth == given).sum()), 60).proportion_ci(method="wilson")
    assert (found.low, found.high) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("rows", [6, 30, 300])
def test_intervals_hold_the_truth_however_few_the_rows_and_pairing_narrows_them(rows):
    dice, harmful, held, widths = np.random.default_rng(0), np.arange(rows) % 3 == 0, [], []
    areas, shares = norm.cdf(np.array([1.8, 1.5]) / 2**0.5), norm.cdf([0.9, 0.75])
    for _ in range(250):
        noise = 0.95 * dice.normal(size=rows) + (1 - 0.95**2) ** 0.5 * dice.normal(size=(2, rows))
        scores = noise + np.outer([1.8, 1.5], harmful)
        new, old = (intervals.auc(harm, harmful) for harm in scores)
        right = [intervals.accuracy(x) for x in (scores > [[0.9], [0.75]]) == harmful]
        found = (new.estimate, new.less(old), right[0].less(right[1]))
        truths = (areas[0], areas[0] - areas[1], shares[0] - shares[1])
        held.append([x.low <= true <= x.high for x, true in zip(found, truths, strict=True)])
        unpaired = new.estimate.less(old.estimate)
        widths.append((found[1].high - found[1].low) / (unpaired.high - unpaired.low))
    assert np.mean(held, 0).min() > 0.92
    assert np.mean(widths) < (0.5 if rows == 300 else 1)


@pytest.mark.parametrize(
    ("rows", "gain", "opening"),
    [
        (2000, 1, "It was worth it"),
        (2000, -1, "It was not worth it"),
        (2000, 0, "It made no clear difference"),
        (30, 5, TOO_FEW),
    ],
)
def test_a_report_opens_with_the_answer_that_the_messages_bear_out(rows, gain, opening):
    harmful, noise = np.arange(rows) % 10 == 0, np.random.default_rng(0).normal(size=rows)
    start, harm = (norm.cdf(noise + (2 + more) * harmful - 1) for more in (0, gain))
    worth = compare(MODEL, np.c_[~harmful, harmful], *(np.c_[1 - x, x] for x in (harm, start)))
    assert worth.answer("a file").sentence.startswith(opening)
    assert (worth.shared.caught, worth.start.false_alarms) == (
        (harm[harmful] >= 0.5).sum(),
        (start[~harmful] >= 0.5).sum(),
    )


def test_three_files_of_one_name_are_shown_as_three_sites(capsys):
    files = {f"site-0{n}": Path(place, "x", "export.csv") for n, place in enumerate("abc", 1)}
    paths = distinct_endings(files)
    assert [*paths.values()] == [f"{place}/x/export.csv" for place in "abc"]
    figures = {"accuracy": 1.0, "intervals": {"accuracy": [0.342, 1.0]}}
    summary = {
        "sites": {name: {"file": "export.csv", "path": path} for name, path in paths.items()},
        "baselines": {name: {"held_out": {"rows": 2, "federated": figures}} for name in files},
    }
    show_comparison(*compared(summary))
    printed = capsys.readouterr().out
    assert all(word in printed for word in (*files, *paths.values(), "(34-100)"))
    assert "±" not in printed


def test_every_kind_of_release_that_a_client_records_is_explained():
    from upstander_client.protocol.app import _CONTENTS, _PUBLIC_CONTENTS

    kinds = [*_CONTENTS.values(), *_PUBLIC_CONTENTS.values(), "certificate", "error code: late"]
    found = releases.meanings([{"kind": kind} for kind in [*kinds, "odd"]], noised=True)
    assert [kind for kind, words in found.items() if "does not know" in words] == ["odd"]
