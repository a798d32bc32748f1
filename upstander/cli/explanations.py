"""Explanations in the terminal."""

from typing import TYPE_CHECKING

from rich.text import Text

from upstander.cli.output import print_table, printable, stdout

if TYPE_CHECKING:
    from upstander.reports.explanation import Finding
    from upstander_detector.explain.drivers import Drivers

_WORDS_SHOWN = 8


def show_finding(text: str, finding: "Finding") -> None:
    from upstander.reports.explanation import explained_part, quality

    explanation = finding.explanation
    words = list({w.word.casefold(): w for w in finding.words}.values())[:_WORDS_SHOWN]
    largest = max((abs(word.weight) for word in words), default=0) or 1
    marked = Text(printable(text))
    for word in finding.words:
        if abs(word.weight) >= largest / 5:
            colour = "red" if word.weight > 0 else "blue"
            marked.stylize(f"bold underline {colour}", word.start, word.end)
    start, end = explained_part(text, explanation)
    if finding.scope:
        stdout.print(finding.scope)
    stdout.print(marked[start:end])
    label = explanation.label
    subject = finding.headline
    if finding.of_attribute:
        subject = f"Attribute: {label} {finding.verdict.attributes[label]:.2f}"
    stdout.print(printable(f"{subject}. {quality(explanation)}"))
    rows = [
        (
            w.word,
            ("+" if w.weight > 0 else "-") * round(20 * abs(w.weight) / largest),
            f"{w.weight:+.2f}",
        )
        for w in words
    ]
    if rows:
        print_table(("Word", f"Raises (+) or lowers (-) {finding.weighed}", "Weight"), rows, left=2)
    if finding.advice:
        stdout.print(finding.advice)


def show_drivers(table: dict[str, "Drivers"]) -> None:
    for label, row in table.items():
        if row.words:
            header = (label, f"Messages, of {row.messages:,}", "Mean weight")
            print_table(
                header, ((w.word, f"{w.messages:,}", f"{w.weight:+.2f}") for w in row.words)
            )
            stdout.print()
