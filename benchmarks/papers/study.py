"""Runs of a table's lines. Each is kept when it ends, so a table can be stopped and resumed."""

import hashlib
import json
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, f1_score, log_loss, roc_auc_score
from sklearn.pipeline import make_pipeline

from benchmarks.papers.cell import Cell
from benchmarks.papers.corpora import Examples, Split, oversampled, targets
from upstander.provision.draft import Draft
from upstander.simulation.experiment import Experiment, centralised
from upstander_client.privacy.accountant import plan_epsilon
from upstander_client.training.cache import FeatureCache
from upstander_common.disk import write_atomically
from upstander_common.plan import Plan
from upstander_common.plan.layout import Vector
from upstander_detector.evaluation.bias import KINDS, bias
from upstander_detector.files.split import shards

Result = dict[str, Any]
Scored = tuple[NDArray[np.int64], NDArray[np.float64]]

_CURVE_ROWS = 500


@dataclass
class Study:
    data: Path
    out: Path
    cache: FeatureCache
    full: bool = False
    overrides: Sequence[str] = ()
    on_validation: bool = False
    _experiment: tuple[object, Experiment] | None = field(default=None, init=False)

    def runs(self, cell: Cell, seed: int, folds: int | None) -> Iterator[Result]:
        splits = {data.name: data.read(self.data, self.full) for data in cell.data}
        plan = self._plan(cell, splits, seed)
        for fold, parts in enumerate(_folded(cell, splits, folds, seed)):
            what = (cell.data, cell.kind, cell.only, cell.validated, cell.oversampling, cell.curves)
            key = f"{what} {self.full} {self.on_validation} {folds} {fold} {plan.model_dump_json()}"
            path = self.out / "runs" / f"{hashlib.sha256(key.encode()).hexdigest()[:20]}.json"
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                write_atomically(path, json.dumps(self._run(cell, plan, parts)).encode())
            yield json.loads(path.read_bytes()) | {"seed": seed, "fold": fold}

    def _plan(self, cell: Cell, splits: dict[str, Split], seed: int) -> Plan:
        small = () if self.full else cell.small
        settings = ("training.public_examples=false", *cell.settings, *small, *self.overrides)
        labels = sorted({e.label for split in splits.values() for e in split.train})
        draft = Draft.load(cell.preset, overrides=(*settings, f"seed={seed}"))
        if len(splits) > 1:
            draft = draft.with_sites(len(splits), "one site for each corpus")
        plan = draft.with_defaults({"model.labels": labels, "evaluation.holdout": 0}).plan()
        return plan if cell.kind == "federated" else centralised(plan)

    def _run(self, cell: Cell, plan: Plan, splits: dict[str, Split]) -> Result:
        started = time.monotonic()
        sites = [split.train for name, split in splits.items() if cell.only in (None, name)]
        pooled = [example for site in sites for example in site]
        tests = {n: s.val if self.on_validation else s.test for n, s in splits.items()}
        if cell.kind == "tfidf":
            about, scored = {}, _tfidf(plan, pooled, tests)
        else:
            if len(sites) != plan.federation.clients:
                sites = shards(pooled, plan.federation.clients, plan.federation.alpha, plan.seed)
            val = [e for split in splits.values() for e in split.val] if cell.validated else []
            about, scored = self._federate(cell, plan, sites, val, tests)
        seen = {example.identity for example in pooled}
        figures = {name: self._figures(name, tests[name], *scored[name], seen) for name in tests}
        return about | {
            "rows": len(pooled),
            "seconds": time.monotonic() - started,
            "tests": figures,
        }

    def _federate(
        self,
        cell: Cell,
        plan: Plan,
        sites: list[Examples],
        val: Examples,
        tests: dict[str, Examples],
    ) -> tuple[Result, dict[str, Scored]]:
        if self._experiment is None or self._experiment[0] != cell.data:
            splits = [data.read(self.data, self.full) for data in cell.data]
            corpus = [e for s in splits for part in (s.train, s.val, s.test) for e in part]
            self._experiment = cell.data, Experiment(corpus, self.cache)
        experiment, curve = self._experiment[1], []
        pooled = [example for site in sites for example in site]
        sample = pooled[:: max(len(pooled) // _CURVE_ROWS, 1)]

        def watch(line: dict[str, Any], weights: Vector) -> None:
            if accuracy := line["accuracy"]:
                truth, scores = experiment.scores(plan, weights, sample)
                trained = log_loss(truth, scores, labels=range(scores.shape[1]))
                curve.append(
                    {"round": line["round"], "training": trained, "validation": accuracy["loss"]}
                )

        outcome = experiment.run(plan, sites, val, watch if cell.curves else None)
        resolved, last = outcome.plan, outcome.rounds[-1]["accuracy"]
        about = {
            "members": resolved.model.members,
            "epsilon": plan_epsilon(resolved, resolved.resolved.noise, plan.privacy.delta),
            "largest_update_bytes": max(line["largest_update_bytes"] for line in outcome.rounds),
            "validation_accuracy": last and last["value"],
            "losses": curve,
        }
        return about, {
            n: experiment.scores(plan, outcome.weights, rows) for n, rows in tests.items()
        }

    def _figures(
        self,
        name: str,
        rows: Examples,
        truth: NDArray[np.int64],
        scores: NDArray[np.float64],
        seen: set[str],
    ) -> Result:
        verdicts = scores.argmax(1)
        figures = {
            "accuracy": accuracy_score(truth, verdicts),
            "macro_f1": f1_score(truth, verdicts, average="macro"),
            "also_trained_on": np.mean([example.identity in seen for example in rows]),
        }
        if scores.shape[1] == 2:
            figures["auc"] = roc_auc_score(truth, scores[:, 1])
        if name == "hatexplain" and scores.shape[1] == 2:
            found = bias(truth == 0, scores[:, 0], targets(self.data, rows))
            figures |= {kind: found[kind] for kind in KINDS if found[kind] is not None}
        messages = hashlib.sha256("\n".join(example.text for example in rows).encode()).hexdigest()
        return {
            "figures": figures,
            "messages": messages,
            "truth": truth.tolist(),
            "verdicts": verdicts.tolist(),
        }


def _folded(
    cell: Cell, splits: dict[str, Split], folds: int | None, seed: int
) -> Iterator[dict[str, Split]]:
    def parts(split: Split) -> Iterator[Split]:
        if cell.oversampling == "before the split":
            split = Split(oversampled(split.train + split.test, seed), split.val, [])
        for part in split.folds(folds, seed) if folds else [split]:
            after = cell.oversampling == "after the split"
            yield replace(part, train=oversampled(part.train, seed)) if after else part

    return (
        dict(zip(splits, each, strict=True))
        for each in zip(*map(parts, splits.values()), strict=True)
    )


def _tfidf(plan: Plan, train: Examples, tests: dict[str, Examples]) -> dict[str, Scored]:
    """Words and pairs of words in the raw text, and logistic regression."""
    model = make_pipeline(
        TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True),
        LogisticRegression(C=10, max_iter=1000),
    )

    def numbers(rows: Examples) -> NDArray[np.int64]:
        return np.array([plan.model.labels.index(example.label) for example in rows])

    model.fit([example.row.text for example in train], numbers(train))
    return {
        n: (numbers(rows), model.predict_proba([e.row.text for e in rows]))
        for n, rows in tests.items()
    }
