"""A few of a site's own messages, explained with the model that it has just received."""

import json
from dataclasses import asdict

from upstander.reports.explanation import Finding, verdict_page
from upstander_client.site.folder import Site
from upstander_client.site.traces import PAGE, PAGES
from upstander_common.formats.folders import MODEL
from upstander_common.unit import open_position
from upstander_detector.detector import Detector


def explain_samples(site: Site, count: int) -> None:
    """Each label in turn, so that the samples differ. They hold text, and stay in the folder."""
    ranks: dict[str, int] = {}
    ranked = []
    for example in sorted(site.data.examples, key=lambda example: open_position(example.identity)):
        ranks[example.label] = ranks.get(example.label, 0) + 1
        ranked.append((ranks[example.label], example.row.text))
    if not (texts := [text for _, text in sorted(ranked, key=lambda pair: pair[0])[:count]]):
        return
    detector = Detector.load(site.folder / MODEL)
    found = []
    for number, text in enumerate(texts, 1):
        explanation = detector.explain(text)
        found.append({"text": text} | asdict(explanation))
        page = verdict_page(text, Finding.of(detector, text, explanation))
        PAGE.offer(site.folder / f"explanation-{number}.html", page)
    path = site.folder / "explanations.json"
    if PAGES.offer(path, json.dumps(found, indent=1).encode()):
        site.log.info("Explained %s of this site's messages, in %s.", len(found), path)
