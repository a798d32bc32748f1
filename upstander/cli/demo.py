"""`demo`: a small private federation on the bundled sentences."""

import itertools
import shlex
import sys
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from upstander.cli import options
from upstander.cli.detect import show_verdict
from upstander.cli.explanations import show_finding
from upstander.cli.federate import simulation_defaults
from upstander.cli.output import stderr, stdout
from upstander.cli.summary import show_summary

_NEW_MESSAGES = (
    "Thanks for the lift home, see you at practice on Thursday!",
    "Our neighbours invited us over for Eid and the food was wonderful.",
    "Women are too stupid for this job, go back to the kitchen.",
    "Shut up grandpa, you are too old to have an opinion.",
    "Your religion is a disease and everyone who prays is a brainwashed freak.",
    "Go back to your own country, we don't want dirty foreigners here.",
)
_EXPLAINED = _NEW_MESSAGES[2]


def demo(
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A new folder. runs/demo if unset.")
    ] = None,
    device: options.Device = None,
) -> None:
    """Train on a small bundled corpus, then show verdicts and an explanation."""
    from upstander import Detector
    from upstander.provision.draft import Draft
    from upstander.reports.explanation import Finding
    from upstander.simulation.corpus import Corpus
    from upstander.simulation.demo import SETTINGS, write_corpus
    from upstander.simulation.run import simulate
    from upstander_common.formats.files import check_unused, is_unused
    from upstander_detector.sentences.bundled import bundled_examples

    folders = (Path("runs", "demo" if n == 1 else f"demo-{n}") for n in itertools.count(1))
    out = out or next(filter(is_unused, folders))
    check_unused(out)
    examples = bundled_examples()
    stdout.print(f"Three sites will train together on {len(examples)} model-written messages.")
    with tempfile.TemporaryDirectory() as scratch:
        train, test = write_corpus(Path(scratch))
        corpus = Corpus.read([train], test=test)
        defaults = simulation_defaults(corpus.labels, validated=True)
        plan = Draft.load(overrides=SETTINGS).with_defaults(defaults).plan()
        summary = simulate(corpus, plan, out, stderr, quiet=True, compare=True)
    show_summary(summary, out)
    stdout.print(
        "\nThe starter knows harm, but not these sites' five labels. The federation learns them, "
        "and each site then fits a personal model. These figures are no benchmark: the corpus is "
        "small and model-written, and the starter has seen it."
    )
    detector = Detector.load(out / "model")
    stdout.print("\nVerdicts on messages that it has not seen:")
    for text, verdict in zip(_NEW_MESSAGES, detector.predict(_NEW_MESSAGES), strict=True):
        show_verdict(text, verdict)
    stdout.print("\nWhy:")
    show_finding(_EXPLAINED, Finding.of(detector, _EXPLAINED, detector.explain(_EXPLAINED)))
    program = shlex.quote(sys.argv[0]) if sys.argv[0].startswith(".") else "upstander"
    model = shlex.quote(str(out / "model"))
    stdout.print(
        f'\nNext, try your own message:\n  {program} explain --model {model} "a message"'
        f"\nor get real tweets to train on:\n  {program} data fetch sosnet"
    )
