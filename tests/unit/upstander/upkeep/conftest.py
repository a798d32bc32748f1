import copy
import json
import shutil
from functools import cache

import numpy as np
import pytest

from tests.harness import Federation, edited
from tests.tiny import messages, write_rows
from upstander.sites import personal
from upstander.sites.moderation import feedback_of
from upstander.sites.opening import open_for_fitting
from upstander_common.formats import versions

HEADS_ONLY = "training.adapters.share_of_rounds=0"


@pytest.fixture(scope="package")
def plans(make_plan):
    return cache(lambda *settings: make_plan(HEADS_ONLY, "federation.clients=2", *settings))


@pytest.fixture
def fresh(plans, tmp_path):
    return lambda *settings: Federation(tmp_path / "world" / "f", plans(*settings))


@pytest.fixture
def fed(fresh):
    return fresh()


@pytest.fixture
def run(cli):
    """A command's JSON, or its error."""

    def command(*arguments):
        status, output, error = cli(*arguments, "--json")
        return json.loads(output) if status == 0 else error

    return command


@pytest.fixture(scope="package")
def _lived_in(plans, tiny_starter, tmp_path_factory):
    plan = plans(f"model.members={tiny_starter}", "training.public_examples=false")
    fed = Federation(tmp_path_factory.mktemp("lived-in") / "f", plan)
    site, rows = (
        fed.out / "site-01",
        [(*row, f"pupil{n % 6}") for n, row in enumerate(messages(80))],
    )
    rows += [("quokka one", "rude", "Zoë"), ("quokka two", "none", "Zoë")]
    data = write_rows(fed.out / "site-01.csv", rows, ("text", "label", "author"))
    for name in ("a" * 16, "b" * 16):
        vector = np.zeros(fed.layout.size, np.float32)
        versions.keep(site, edited(plan, resolved={"run": name}), vector, promote=True)
    feedback_of(site).add("quokka corrected", ["rude"], "Zoë")
    feedback_of(site).add("someone else's", ["none"], "pupil1")
    with open_for_fitting(site, data) as opened:
        personal.refresh(opened)
    assert (site / "personal").is_dir()
    return fed


@pytest.fixture
def lived_in(_lived_in, tmp_path, monkeypatch):
    """A site with two models, a personal one, and corrections. A test fits a model only once."""
    fed, fits, fit = copy.copy(_lived_in), [], personal.fitted
    fed.out = shutil.copytree(fed.out, tmp_path / "world" / "f")

    def once(*arguments, **options):
        fits[:] = fits or [fit(*arguments, **options)]
        return fits[0]

    monkeypatch.setattr(personal, "fitted", once)
    return fed
