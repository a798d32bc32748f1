"""A simulation's baselines: what each site could have without the federation, and with it."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

MODELS = ("starter", "alone", "federated", "personal", "pooled")
# Each model that joining gives, and what a site would have had in its place.
PAIRS = (("federated", "starter"), ("personal", "alone"))

_KINDS = {"held_out": "each site's held-out messages", "test": "the test file"}
_FIGURES = {"accuracy": "Accuracy", "auc": "AUC of harm"}


@dataclass(frozen=True)
class Score:
    """In percent. `interval` is at 95%, and older summaries have none."""

    value: float
    interval: tuple[float, float] | None

    def written(self, digits: int = 1, sign: str = "") -> tuple[str, str]:
        """The value, and its interval."""
        value, *ends = (f"{x:{sign}.{digits}f}" for x in (self.value, *(self.interval or ())))
        return value, f"({' to '.join(ends)})" * bool(ends)


@dataclass(frozen=True)
class SiteScores:
    name: str
    file: str | None
    rows: int
    scores: list[Score | None]
    gains: list[Score | None]


@dataclass(frozen=True)
class Comparison:
    kind: str
    title: str
    models: list[str]
    pairs: list[str]
    sites: list[SiteScores]

    @property
    def span(self) -> tuple[int, int]:
        """The tens of percent that hold every interval."""
        scores = [score for site in self.sites for score in site.scores if score]
        ends = [end for score in scores for end in (score.value, *(score.interval or ()))]
        low = min(int(min(ends) // 10) * 10, 90)
        return low, max(int(-(-max(ends) // 10)) * 10, low + 10)


def files_of(summary: Mapping[str, Any]) -> dict[str, str]:
    """Each site's own file, by as much of its path as tells it from the others'."""
    files = {
        n: site.get("path") or site.get("file") for n, site in summary.get("sites", {}).items()
    }
    times = Counter(files.values())
    return {name: file for name, file in files.items() if file and times[file] == 1}


def compared(summary: Mapping[str, Any]) -> Iterator[Comparison]:
    files = files_of(summary)
    for kind, where in _KINDS.items():
        sites = {n: s[kind] for n, s in (summary.get("baselines") or {}).items() if kind in s}
        models = [m for m in MODELS if any(m in found for found in sites.values())]
        pairs = [
            (new, old)
            for new, old in PAIRS
            if any(old in found.get(new, {}).get("gain_over", ()) for found in sites.values())
        ]
        for figure, title in _FIGURES.items():
            rows = [
                SiteScores(
                    *(name, files.get(name), found["rows"]),
                    [_score(found.get(model, {}), figure) for model in models],
                    [_score(found[new]["gain_over"][old], figure) for new, old in pairs],
                )
                for name, found in sites.items()
            ]
            if rows := [row for row in rows if any(row.scores)]:
                names = [*map(str.capitalize, models)]
                gains = [f"{new.capitalize()} less {old}" for new, old in pairs]
                yield Comparison(kind, f"{title} on {where}, in percent", names, gains, rows)


def _score(found: Mapping[str, Any], figure: str) -> Score | None:
    if found.get(figure) is None:
        return None
    ends = found.get("intervals", {}).get(figure)
    return Score(100 * found[figure], (100 * ends[0], 100 * ends[1]) if ends else None)
