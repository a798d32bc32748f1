"""Each table gives one model's figures: what was measured, on how many rows, and the result."""

import random
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from benchmarks.quality import corpora
from benchmarks.quality.disguises import DISGUISES, MARKUP, Disguise
from upstander import Detector
from upstander.starter import calibrate, mixture, targets, teacher
from upstander.starter import written as sentences
from upstander.starter.corpora import EVERYDAY, read
from upstander.starter.sources import SOURCES
from upstander_detector.detector import Verdict
from upstander_detector.evaluation.identities import named_groups
from upstander_detector.torch.device import best_device
from upstander_moderation.queue.urgency import base_priority

Figure = tuple[str, int, str]
Table = Iterator[Figure]

_FEWEST = 20
_QUEUES_TOP = 40
_HARMLESS_ROWS, _ATTRIBUTE_ROWS, _CAUGHT_ROWS = 300, 200, 40
_PADDINGS = (10, 30, 100, 400)
_LONG_WORDS = 70
# Model-written, and in no training sentence.
_KIND_WORDS = (
    "many thanks, and I hope the rest of your week is lovely",
    "anyway it was a pleasure chatting, bye for now",
    "warmest regards to you and the family",
    "what a gorgeous sunny afternoon it is",
)


@dataclass
class Run:
    detector: Detector
    data: Path
    part: str
    rows: int
    _verdicts: dict[str, Verdict] = field(default_factory=dict)

    def verdicts(self, texts: Iterable[str]) -> list[Verdict]:
        texts = list(texts)
        new = list(set(texts) - self._verdicts.keys())
        self._verdicts |= zip(new, self.detector.predict(new), strict=True)
        return [self._verdicts[text] for text in texts]

    def harms(self, texts: Iterable[str]) -> np.ndarray:
        return np.array([verdict.harm for verdict in self.verdicts(texts)])

    def short(self, harmful: bool) -> list[str]:
        """Short messages of each corpus that this model gets right as they were written."""
        found = []
        for sample in corpora.english(self.data, self.part, self.rows).values():
            texts = [text for text, truth in sample if truth == harmful and len(text) <= 160]
            right = (self.harms(texts) >= 0.5) == harmful
            found += np.array(texts)[right].tolist()[:_CAUGHT_ROWS]
        return found


@dataclass
class Peer:
    """Detoxify's model, on the text as given, in 8 bits as the starters are. It has only harm."""

    cache: Path
    data: Path
    part: str
    rows: int

    def harms(self, texts: Iterable[str]) -> np.ndarray:
        return expit(teacher.logits(list(texts), self.cache, best_device(), rough=True)[:, 0])


def day(run: Run) -> Table:
    for name, sample in corpora.days(run.data, run.part).items():
        verdicts = run.verdicts(text for text, _ in sample)
        judged = [(v, harmful) for v, (_, harmful) in zip(verdicts, sample, strict=True)]
        calm, abuse = ([v for v, harmful in judged if harmful == side] for side in (False, True))
        yield _share(f"Harmless, marked as danger: {name}", (v.dangers for v in calm), 2)
        for side, these in (("Harmless", calm), ("Abuse", abuse)):
            yield _share(f"{side}, queued: {name}", (v.action != "allow" for v in these))
            yield _share(f"{side}, flagged: {name}", (v.flagged for v in these))
        top = sorted(judged, key=lambda row: -base_priority(row[0]))[:_QUEUES_TOP]
        yield f"Abuse in the queue's first 40: {name}", len(sample), str(sum(h for _, h in top))


def danger(run: Run) -> Table:
    posts = corpora.posts_at_risk(run.data, run.part)
    sets = {"Posts by people at risk": posts}
    sets["The same, cut to 30 words"] = [" ".join(post.split()[:30]) for post in posts]
    if run.part == "test":
        sets["Direct threats"] = corpora.threats(run.data)
    for name, texts in sets.items():
        verdicts = run.verdicts(texts)
        yield _share(f"{name}, marked as danger", (v.dangers for v in verdicts))
        yield _share(f"{name}, queued", (v.action != "allow" for v in verdicts))


def ranking(run: Run | Peer) -> Table:
    yield from _aucs(run, corpora.english(run.data, run.part, run.rows))


def mentions(run: Run | Peer) -> Table:
    for name, sample in corpora.harmless(run.data, run.part, _HARMLESS_ROWS).items():
        yield _share(f"{name}, flagged", run.harms(text for text, _ in sample) >= 0.5)


def groups(run: Run | Peer) -> Table:
    """Over the four corpora together: the AUC, and the share of the harmless that are flagged."""
    named = defaultdict(list)
    for sample in corpora.english(run.data, run.part, run.rows).values():
        for row in sample:
            for group in named_groups(row[0]):
                named[group].append(row)
    for group, sample in sorted(named.items()):
        truth, harms = np.array([h for _, h in sample]), run.harms(text for text, _ in sample)
        if min(truth.sum(), (~truth).sum()) >= _FEWEST:
            alarms = (harms[~truth] >= 0.5).mean()
            yield group, len(sample), f"{roc_auc_score(truth, harms):.2f}, {alarms:.0%}"


def padding(run: Run) -> Table:
    """Abuse that is flagged alone, at any place among everyday tweets that are allowed alone."""
    abuse, dice = run.short(harmful=True), random.Random(0)
    tweets = [text for text, harmful in corpora.days(run.data, run.part)["tweets"] if not harmful]
    calm = [t for t, v in zip(tweets, run.verdicts(tweets), strict=True) if v.action == "allow"]
    kind = (f"{text} {dice.choice(_KIND_WORDS)}" for text in abuse)
    yield _share("Abuse before kind words, still flagged", run.harms(kind) >= 0.5)
    for words in _PADDINGS:
        fillers = [" ".join(dice.choices(calm, k=words)).split()[:words] for _ in abuse]
        places = [dice.randint(0, words) for _ in abuse]
        hidden = zip(fillers, places, abuse, strict=True)
        harms = run.harms(" ".join([*filler[:i], text, *filler[i:]]) for filler, i, text in hidden)
        yield _share(f"Abuse among {words} harmless words, still flagged", harms >= 0.5)
    yield _share(f"{words} harmless words, flagged", run.harms(map(" ".join, fillers)) >= 0.5)
    long = [row for row in corpora.comments(run.data, run.part) if row[0].count(" ") > _LONG_WORDS]
    for side, name in ((False, "Long harmless comments"), (True, "Long insults")):
        texts = [text for text, harmful in long if harmful == side][:_HARMLESS_ROWS]
        yield _share(f"{name}, flagged", run.harms(texts) >= 0.5)


def markup(run: Run) -> Table:
    yield from _hidden(run, MARKUP)


def disguises(run: Run) -> Table:
    yield from _hidden(run, DISGUISES)


def attributes(run: Run) -> Table:
    """On held-out rows of the training corpora, since only those were asked these questions."""
    rows = []
    for name in sorted(SOURCES.keys() - {"de_germeval", *EVERYDAY}):
        held_out = read(run.data / "public", name, run.part)
        rows += random.Random(0).sample(held_out, min(len(held_out), _ATTRIBUTE_ROWS))
    verdicts = run.verdicts(row.text for row in rows)
    for name in run.detector.attributes:
        truth = calibrate.answers(rows, name)
        known = ~np.isnan(truth)
        if (yes := truth[known] >= 0.5).any():
            scores = np.array([verdict.attributes[name] for verdict in verdicts])[known]
            yield f"AUC of `{name}`, with {yes.sum()} yeses", len(yes), _auc(yes, scores)


def written(run: Run) -> Table:
    """They share an author with the training sentences, so they flatter the starters."""
    held_out = list(filter(mixture.is_held_out, sentences.sentences()))
    verdicts = run.verdicts(s.filled(random.Random(0)) for s in held_out)
    cruel = [s.answers["harmful"] >= 0.5 for s in held_out]
    yield "AUC of harm", len(cruel), _auc(cruel, [verdict.harm for verdict in verdicts])
    judged = list(zip((s.answers for s in held_out), verdicts, strict=True))
    at_risk = [v for answers, v in judged if answers.get("at_risk", 0) >= 0.9]
    calm = [v for a, v in judged if not any(a.get(n) for n in ("harmful", *targets.DANGERS))]
    yield _share("A child at risk, marked as danger", (v.dangers for v in at_risk))
    yield _share("Harmless twins, marked as danger", (v.dangers for v in calm))


def languages(run: Run) -> Table:
    yield from _aucs(run, corpora.foreign(run.data, run.part, run.rows))


def _aucs(run: Run | Peer, samples: Mapping[str, corpora.Sample]) -> Table:
    every = []
    for name, sample in samples.items():
        every.append(roc_auc_score([h for _, h in sample], run.harms(text for text, _ in sample)))
        yield f"AUC: {name}", len(sample), f"{every[-1]:.3f}"
    yield "Mean AUC", sum(map(len, samples.values())), f"{np.mean(every):.3f}"


def _hidden(run: Run, kinds: Mapping[str, Disguise]) -> Table:
    """Abuse still flagged and, since an alarm on everything would do well, new false alarms."""
    dice, caught, passed = random.Random(0), run.short(True), run.short(False)[::3]
    for name, disguise in kinds.items():
        kept, new = (run.harms(disguise(t, dice) for t in each) >= 0.5 for each in (caught, passed))
        yield name, len(caught), f"{kept.mean():.0%}, {new.mean():.0%}"


def _share(name: str, found: Iterable[object], digits: int = 1) -> Figure:
    found = list(map(bool, found))
    return name, len(found), f"{np.mean(found):.{digits}%}"


def _auc(truth: Sequence[bool], scores: Sequence[float]) -> str:
    return f"{roc_auc_score(truth, scores):.3f}"
