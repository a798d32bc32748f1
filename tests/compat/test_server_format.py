"""A server's folder without its keys, and a calibrated model with a judge. Never made again."""

import json
import shutil
from pathlib import Path

import pytest

from upstander import Detector
from upstander_common.formats.folders import PLAN, ROUNDS
from upstander_common.formats.versions import versions
from upstander_common.plan import ResolvedPlan
from upstander_server.lifecycle.checkpoint import Checkpoint
from upstander_server.rounds.record import read_rounds

pytestmark = pytest.mark.parametrize(
    "stored", sorted(Path(__file__).parent.glob("server-*")), ids=lambda path: path.name
)


def test_a_stored_checkpoint_resumes_with_its_rounds_and_its_optimiser(stored, tmp_path):
    folder = shutil.copytree(stored, tmp_path / "server")
    checkpoint = Checkpoint.resume(folder, ResolvedPlan.read(folder / PLAN))
    assert (checkpoint.progress.stage, checkpoint.progress.round) == ("complete", 10)
    assert checkpoint.optimiser.tensors()["velocity"].any()
    assert read_rounds(folder / ROUNDS) == read_rounds(stored / ROUNDS)


def test_a_stored_version_gives_the_calibrated_verdicts_that_it_gave(stored):
    (version,) = versions(stored)
    expected = json.loads((stored / "expected.json").read_text())
    verdicts = Detector.load(version.folder).predict(expected)
    for verdict, then in zip(verdicts, expected.values(), strict=True):
        assert verdict.harm == pytest.approx(then["harm"], abs=1e-3)
        assert verdict.action == then["action"]
