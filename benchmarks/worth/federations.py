"""The study's federations, with the default plan, and each judged site's AUC of harm."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.papers.corpora import Data, Examples
from upstander.provision.draft import Draft
from upstander.simulation.baselines import Rivals, Scorer, SiteData
from upstander.simulation.experiment import Experiment
from upstander_client.training.cache import FeatureCache
from upstander_common.unit import open_position
from upstander_detector.files.clean import Example

CORPORA = ("davidson", "hatexplain", "mendeley")
MODELS = ("starter", "alone", "federated", "personal", "pooled")

_NAMES = {
    "davidson": {"0": "hate", "1": "offensive", "2": "none"},
    "hatexplain": {"hatespeech": "hate", "offensive": "abusive", "normal": "none"},
    "mendeley": {"0": "none", "1": "insult"},
}
_DEALT, _MOST_WORDS = 5400, 70
# As at a real site, though here the held-out rows are not scored.
_HELD_OUT = 0.1


@dataclass(frozen=True)
class Cell:
    """With `abuse`, the sites' messages are thinned until that percentage is harmful."""

    sites: int
    rows: int
    mode: str
    abuse: int
    seed: int


class Corpus:
    """Each seed deals the same rows anew, so that they are encoded once."""

    def __init__(self, name: str, data: Path, cache: FeatureCache, tested: int) -> None:
        split, parts = Data(name).read(data, whole=True), (Examples(), Examples())
        for example in split.train + split.val + split.test:
            if example.text.count(" ") < _MOST_WORDS:
                row = example.row.relabelled(*(_NAMES[name][n] for n in sorted(example.labels)))
                # No setting was chosen on the second part.
                parts[open_position(example.identity) >= 0.85].append(Example(row, example.text, 1))
        shuffled = (sorted(part, key=lambda e: open_position(f"{name} {e.unit}")) for part in parts)
        self._train, self._test = (
            part[:n] for part, n in zip(shuffled, (_DEALT, tested), strict=True)
        )
        self._labels = tuple(sorted(set(_NAMES[name].values())))
        self._experiment = Experiment([*self._train, *self._test], cache)
        self._rivals: Rivals | None = None

    def measure(self, cell: Cell, judged: int, settings: Sequence[str]) -> list[dict[str, float]]:
        rows, sites = self._dealt(cell), list[SiteData]()
        for part in np.array_split(np.arange(len(rows)), cell.sites):
            sites.append(SiteData([rows[i] for i in part], [], self._labels))
        chosen = f"privacy.mode={cell.mode}", f"seed={cell.seed}", f"model.labels={[*self._labels]}"
        plan = Draft.load(overrides=(*chosen, *settings)).with_sites(cell.sites, "the study").plan()
        outcome = self._experiment.run(plan, [site.trained for site in sites], [])
        rivals = self._rivals = Rivals(self._experiment, outcome.plan, like=self._rivals)

        def auc(scorer: Scorer | None) -> float:
            assert scorer is not None
            return float(rivals.figures(scorer(self._test), rivals.targets(self._test))["auc"])

        shared = {"starter": auc(rivals.starter()), "pooled": auc(rivals.alone(sites))}
        shared["federated"] = auc(rivals.federated(outcome.weights))
        return [
            shared
            | {"alone": auc(rivals.alone([site]))}
            | {"personal": auc(rivals.personal(site, outcome.weights))}
            for site in sites[:judged]
        ]

    def _dealt(self, cell: Cell) -> Examples:
        dice, count = (
            np.random.default_rng(cell.seed),
            round(cell.sites * cell.rows * (1 - _HELD_OUT)),
        )
        rows = [self._train[i] for i in dice.permutation(len(self._train))]
        if cell.abuse:
            harmful = round(count * cell.abuse / 100)
            calm, others = (
                [e for e in rows if (e.label == "none") == side] for side in (True, False)
            )
            rows = others[:harmful] + calm[: count - harmful]
            rows = [rows[i] for i in dice.permutation(len(rows))]
        if len(rows) < count:
            raise SystemExit(f"A corpus has too few rows for {cell}.")
        return rows[:count]
