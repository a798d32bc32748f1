"""Explanations as HTML pages that need no other file and run no script."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from upstander_common.pages import templates
from upstander_detector.detector import Detector, Explanation, Verdict
from upstander_detector.explain.drivers import Drivers
from upstander_detector.explain.words import Span, Word, term

_TEMPLATES = templates(__package__)
_POOR_FIT = 0.6
# A message up to this long is shown whole, whichever part of it is explained.
_SHOWN_WHOLE = 300
_PARTS = {
    "passage": "The message is long, and only the passage that gave the verdict is explained.",
    "quotation": "The quotation is scored apart from the reply, and its words are explained.",
    "reply": "The quotation is scored apart. Only the author's own words are explained.",
}
_ACTIONS = {"allow": "Allowed", "review": "For review", "flag": "Flagged"}


@dataclass(frozen=True)
class Finding:
    """A verdict and its explanation, as a person should read them.

    A message can be flagged though its likeliest label is a harmless one, because its harm is
    spread over several labels. So the headline is the action, and the weights of a harmless label
    are turned round: a positive weight always makes a message look worse.
    """

    verdict: Verdict
    explanation: Explanation
    harmless: Sequence[str]
    of_attribute: bool = False

    @classmethod
    def of(
        cls, detector: Detector, text: str, explanation: Explanation, of_attribute: bool = False
    ) -> "Finding":
        return cls(detector.predict([text])[0], explanation, detector.harmless, of_attribute)

    @property
    def headline(self) -> str:
        verdict, action = self.verdict, _ACTIONS[self.verdict.action]
        harmful = {k: score for k, score in verdict.scores.items() if k not in self.harmless}
        if verdict.action == "allow" or not harmful:
            return action
        if verdict.by_quotation and not verdict.flagged:
            return f"{action}: what it quotes may be {'a danger' if verdict.dangers else 'abuse'}"
        if self.accuses_nobody:
            return f"{action}: someone may be at risk"
        if "threat" in verdict.dangers and not verdict.flagged:
            return f"{action}: it may be a threat"
        return f"{action}: {max(harmful, key=harmful.__getitem__)}"

    @property
    def words(self) -> list[Word]:
        """Those that raised the harm come first, unless the message is allowed."""
        sign = -1 if self._turned else 1
        words = [replace(word, weight=sign * word.weight) for word in self.explanation.words]
        if self.verdict.action == "allow" and not self.of_attribute:
            return words
        slight = max((abs(word.weight) for word in words), default=0) / 20
        return sorted(words, key=lambda word: word.weight <= slight)

    @property
    def attributes(self) -> dict[str, float]:
        """The likely ones, and the one explained. Toxicity mostly repeats the harm."""
        name, scores = self.explanation.label, self.verdict.attributes
        return self.verdict.likely | ({name: scores[name]} if self.of_attribute else {})

    @property
    def weighed(self) -> str:
        """What a positive weight raises."""
        label = self.explanation.label
        if not self._turned:
            return f"the score of {label}"
        return "the harm" if len(self.harmless) == 1 else f"the odds against {label}"

    @property
    def scope(self) -> str:
        """Which part is explained, unless it is all of the message."""
        return _PARTS.get(self.explanation.part, "")

    @property
    def advice(self) -> str:
        """The words behind a danger need not be those behind the harm."""
        dangers = self.verdict.dangers
        if self.of_attribute or not (dangers and self.verdict.attributes):
            return ""
        name = max(dangers, key=dangers.__getitem__)
        return f"To see the words behind {name}, explain it with --attribute {name}."

    @property
    def _turned(self) -> bool:
        return not self.of_attribute and self.explanation.label in self.harmless

    @property
    def accuses_nobody(self) -> bool:
        return self.verdict.action == "review" and not self.verdict.accuses


def verdict_page(text: str, finding: Finding) -> bytes:
    words = finding.words
    return _render(
        finding=finding,
        pieces=_pieces(text, words),
        largest=max((abs(word.weight) for word in words), default=0) or 1,
    )


def drivers_page(table: Mapping[str, Drivers], harmless: Sequence[str]) -> bytes:
    largest = max((word.weight for row in table.values() for word in row.words), default=1)
    rows = sum(row.messages for row in table.values())
    return _render(table=table, largest=largest, rows=rows, harmless=harmless)


def quality(explanation: Explanation) -> str:
    """How far the weights can be trusted."""
    terms = {term(word.word) for word in explanation.words}
    if not terms:
        return "The message has no words to weigh."
    if (error := explanation.completeness_error) is not None:
        return f"Integrated Gradients: completeness error {error:.3f}."
    if len(terms) == 1:
        return "One word is too few to measure LIME's fit."
    warning = " The words act together, so the weights are a rough guide."
    return f"LIME's fit: R² = {explanation.r2:.2f}." + warning * (explanation.r2 < _POOR_FIT)


def explained_part(text: str, explanation: Explanation) -> Span:
    """All of the text, unless it is long and only a part of it is explained."""
    if explanation.part == "message" or len(text) <= _SHOWN_WHOLE or not explanation.words:
        return 0, len(text)
    return min(w.start for w in explanation.words), max(w.end for w in explanation.words)


def _pieces(text: str, words: Sequence[Word]) -> Iterator[tuple[str, Word | None]]:
    done = 0
    for word in sorted(words, key=lambda word: word.start):
        yield text[done : word.start], None
        # One character, such as ½, can be normalised into parts of two words.
        yield text[max(word.start, done) : word.end], word
        done = word.end
    yield text[done:], None


def _render(**values: object) -> bytes:
    page = _TEMPLATES.get_template("page.html").render(values, quality=quality)
    return page.encode(errors="replace")
