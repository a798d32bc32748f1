"""What earlier releases stored, from a run of the demo. These files are never made again."""

import json
import shutil
from pathlib import Path

import pytest

from upstander import Detector
from upstander_client.privacy.statement import statement
from upstander_common.formats.folders import SiteSettings

pytestmark = pytest.mark.parametrize(
    "stored", sorted(Path(__file__).parent.glob("format-*")), ids=lambda path: path.name
)


def test_a_stored_model_gives_the_scores_that_it_gave(stored):
    expected = json.loads((stored / "expected.json").read_text())["scores"]
    verdicts = Detector.load(stored / "model").predict(expected)
    for verdict, scores in zip(verdicts, expected.values(), strict=True):
        assert verdict.scores == pytest.approx(scores, abs=1e-3)


def test_a_stored_site_remembers_all_that_it_spent(stored, tmp_path):
    expected = json.loads((stored / "expected.json").read_text())
    site = shutil.copytree(stored / "site", tmp_path / "site")
    found = statement(site)
    assert (found["events"], len(found["sent"])) == (expected["events"], expected["sent"])
    assert found["epsilon"] == pytest.approx(expected["epsilon"], rel=1e-3)
    assert SiteSettings.read(site / "site.toml").name == "site-01"
