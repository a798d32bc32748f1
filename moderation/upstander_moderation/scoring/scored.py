"""All that the models say of a message on its way to the queue."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from upstander_detector.detector import Verdict


@dataclass(frozen=True)
class Scored:
    verdict: Verdict
    public: Verdict | None = None
    """A shipped starter's, at its own thresholds, so that nothing of the site's has shaped it."""

    @property
    def unread(self) -> bool:
        """It is allowed only because no model here reads its language."""
        return self.verdict.action == "allow" and not self.verdict.in_language


def with_second_reading(first: Verdict, second: Verdict, harmless: Collection[str]) -> Verdict:
    """The verdict of a model that reads the language, in the first model's labels."""
    if second.action == "allow":
        return replace(first, in_language=second.in_language)
    scores: dict[str, float] = {}
    for is_harmless, total in ((True, 1 - second.harm), (False, second.harm)):
        side = {n: s + 1e-12 for n, s in first.scores.items() if (n in harmless) == is_harmless}
        scores |= {name: total * score / sum(side.values()) for name, score in side.items()}
    label = max(scores, key=scores.__getitem__)
    in_order = {name: scores[name] for name in first.scores}
    return replace(second, label=label, scores=in_order, confidence=scores[label])
