"""Each function gives a table's header, and then its rows."""

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from benchmarks.evasion import DISGUISES
from benchmarks.quality import corpora
from upstander import Detector
from upstander.starter import calibrate, mixture, teacher
from upstander.starter import written as sentences
from upstander.starter.corpora import read
from upstander.starter.sources import SOURCES
from upstander_detector.detector import Verdict
from upstander_detector.evaluation.bootstrap import Ranking, intervals
from upstander_detector.evaluation.identities import named_groups
from upstander_detector.evaluation.reliability import BINS
from upstander_detector.model.starters import ATTRIBUTES
from upstander_detector.torch.device import best_device

Table = Iterator[Sequence[str]]

_FEWEST = 10
_HARMLESS_ROWS = 300
_ATTRIBUTE_ROWS = 200
_DISGUISED_ROWS = 30


@dataclass
class Run:
    detector: Detector
    data: Path
    part: str
    rows: int
    cache: Path | None
    _verdicts: dict[str, Verdict] = field(default_factory=dict)

    @property
    def models(self) -> list[str]:
        return ["Ours", "Detoxify"] if self.cache else ["Ours"]

    def verdicts(self, texts: Sequence[str]) -> list[Verdict]:
        new = list(set(texts) - self._verdicts.keys())
        self._verdicts |= zip(new, self.detector.predict(new), strict=True)
        return [self._verdicts[text] for text in texts]

    def scores(self, sample: corpora.Sample) -> tuple[np.ndarray, list[np.ndarray]]:
        """The truth, and each model's harm. Detoxify reads the text as given, in float32."""
        texts = [text for text, _ in sample]
        harms = [np.array([verdict.harm for verdict in self.verdicts(texts)])]
        if self.cache:
            harms.append(expit(teacher.logits(texts, self.cache, best_device())[:, 0]))
        return np.array([harmful for _, harmful in sample]), harms


def by_corpus(run: Run) -> Table:
    yield (
        "Corpus",
        "Rows",
        *(f"AUC: {model}" for model in run.models),
        *["Lead, 95% interval"] * bool(run.cache),
    )
    every = []
    for name, sample in corpora.english(run.data, run.part, run.rows).items():
        truth, harms = run.scores(sample)
        every.append([roc_auc_score(truth, harm) for harm in harms])
        lead = [_lead(truth, *harms)] if run.cache else []
        yield name, f"{len(sample):,}", *(f"{auc:.3f}" for auc in every[-1]), *lead
    yield "Mean", "", *(f"{auc:.3f}" for auc in np.mean(every, 0)), *[""] * bool(run.cache)


def false_alarms(run: Run) -> Table:
    yield "Harmless messages", "Rows", *(f"Flagged: {model}" for model in run.models)
    for name, sample in corpora.harmless(run.data, run.part, _HARMLESS_ROWS).items():
        yield name, f"{len(sample):,}", *(f"{(h >= 0.5).mean():.1%}" for h in run.scores(sample)[1])


def by_group(run: Run) -> Table:
    """Over the four corpora together, among the messages that name each group."""
    yield (
        "Group named",
        "Harmful",
        "Harmless",
        *(f"{what}: {model}" for what in ("AUC", "Harmless flagged") for model in run.models),
    )
    groups = defaultdict(list)
    for sample in corpora.english(run.data, run.part, run.rows).values():
        for row in sample:
            for group in named_groups(row[0]):
                groups[group].append(row)
    for group, sample in sorted(groups.items()):
        truth, harms = run.scores(sample)
        if min(truth.sum(), (~truth).sum()) >= _FEWEST:
            aucs = (f"{roc_auc_score(truth, harm):.2f}" for harm in harms)
            alarms = (f"{(harm[~truth] >= 0.5).mean():.0%}" for harm in harms)
            yield group, str(truth.sum()), str((~truth).sum()), *aucs, *alarms


def attributes(run: Run) -> Table:
    """On held-out rows of the training corpora, since only those were asked these questions."""
    yield "Attribute", "Rows", "Yes", "AUC", "Calibration error"
    rows = []
    for name in sorted(SOURCES.keys() - {"de_germeval", "goemotions"}):
        held_out = read(run.data / "public", name, run.part)
        rows += random.Random(0).sample(held_out, min(len(held_out), _ATTRIBUTE_ROWS))
    verdicts = run.verdicts([row.text for row in rows])
    for name in ATTRIBUTES:
        truth = calibrate.answers(rows, name)
        known = ~np.isnan(truth)
        truth, scores = truth[known], np.array([v.attributes[name] for v in verdicts])[known]
        yes = truth >= 0.5
        auc = f"{roc_auc_score(yes, scores):.3f}" if yes.any() else "-"
        gaps = np.bincount(np.minimum(scores * BINS, BINS - 1).astype(int), scores - truth)
        error = f"{np.abs(gaps).sum() / len(truth):.3f}" if len(truth) else "-"
        yield f"`{name}`", f"{len(truth):,}", f"{yes.sum():,}", auc, error


def disguises(run: Run) -> Table:
    """A disguise that made every message an alarm would score well, hence the last column."""
    yield "Disguise", "Caught abuse that is still caught", "Harmless messages newly flagged"
    caught, passed, dice = [], [], random.Random(0)
    for sample in corpora.english(run.data, run.part, 5 * _DISGUISED_ROWS).values():
        judged = list(zip(sample, run.verdicts([text for text, _ in sample]), strict=True))
        short = [(text, harmful, v.flagged) for (text, harmful), v in judged if len(text) <= 160]
        caught += [text for text, *both in short if all(both)][:_DISGUISED_ROWS]
        passed += [text for text, *both in short if not any(both)][: _DISGUISED_ROWS // 2]
    every = []
    for name, disguise in DISGUISES.items():
        verdicts = (run.verdicts([disguise(t, dice) for t in texts]) for texts in (caught, passed))
        every.append([np.mean([v.flagged for v in each]) for each in verdicts])
        yield name, *(f"{share:.1%}" for share in every[-1])
    yield (
        f"Mean, over {len(caught)} and {len(passed)} messages",
        *(f"{share:.1%}" for share in np.mean(every, 0)),
    )


def written(run: Run) -> Table:
    """They share an author with the training sentences, so this flatters our model."""
    yield "Model-written school messages", "Rows", *(f"AUC: {model}" for model in run.models)
    held_out = filter(mixture.is_held_out, sentences.sentences())
    sample = [(s.filled(random.Random(0)), s.answers["harmful"] >= 0.5) for s in held_out]
    truth, harms = run.scores(sample)
    yield "Held out", str(len(sample)), *(f"{roc_auc_score(truth, harm):.3f}" for harm in harms)


def languages(run: Run) -> Table:
    """Detoxify's model knows only English, so it is left out."""
    yield "Corpus", "Rows", "AUC"
    every = []
    for name, sample in corpora.foreign(run.data, run.part, run.rows).items():
        harm = [verdict.harm for verdict in run.verdicts([text for text, _ in sample])]
        every.append(roc_auc_score([harmful for _, harmful in sample], harm))
        yield f"`{name}`", f"{len(sample):,}", f"{every[-1]:.3f}"
    yield "Mean", "", f"{np.mean(every):.3f}"


def _lead(truth: np.ndarray, ours: np.ndarray, peers: np.ndarray) -> str:
    one, other = Ranking(ours, truth, ~truth), Ranking(peers, truth, ~truth)
    found = intervals(lambda weights: {"lead": one.auc(weights) - other.auc(weights)}, len(truth))
    return "{:+.3f} to {:+.3f}".format(*found["lead"])
