import json

import numpy as np
import pytest

from tests.harness import Federation, edited
from tests.tiny import examples, messages
from upstander.simulation.experiment import Experiment
from upstander.sites.personal import review
from upstander_client.training.cache import FeatureCache
from upstander_common.formats import choice, versions
from upstander_common.wire.messages import Ask

ROWS = messages(150)
A, B, C, D = (letter * 16 for letter in "abcd")


@pytest.fixture(scope="module")
def trained(make_plan):
    """A plan, weights that have learnt the labels, and the same with the labels swapped."""
    settings = ("privacy.mode=off", "federation.clients=1", "training.adapters.share_of_rounds=0")
    plan, data = make_plan(*settings, "evaluation.holdout=0.2"), examples(ROWS)
    outcome = Experiment(data, FeatureCache(None)).run(plan, [data], [])
    return plan, outcome.weights


@pytest.fixture
def school(trained, tmp_path, cli):
    plan, good = trained
    fed = Federation(tmp_path / "f", plan)
    bad = np.where(np.arange(len(good)) < fed.layout.trained("heads"), -good, good)

    class School:
        folder = fed.out / "site-01"

        def receive(self, run, worse=False, rows=ROWS, judge=True, **model):
            """Returns all that left the site."""
            with fed.site(rows) as ask:
                ask(
                    Ask.FINISH,
                    edited(plan, resolved={"run": run}, model=model),
                    bad if worse else good,
                )
                if judge:
                    review(ask.app.responder.site, run)
                return [
                    (s.body["kind"], s.body["bytes"]) for s in ask.app.responder.site.ledger.sent
                ]

        def models(self, *options):
            status, output, error = cli("models", self.folder, *options, "--json")
            listed = json.loads(output) if status == 0 else ()
            states = ("in_use", "pinned", "waiting", "deleted")
            return {state: m["id"] for m in listed for state in states if m[state]} or error

    return School()


def test_a_worse_model_waits_for_approval_and_the_server_cannot_tell(school, caplog):
    school.receive(A), school.receive(B)
    assert school.models() == {"in_use": B}
    sent = school.receive(C, worse=True)
    assert school.models() == {"in_use": B, "waiting": C}
    assert f"Model {C} is waiting for approval: it is worse on 100 of" in caplog.text
    assert sent == [sent[0]] * 3
    assert "--reject first" in school.models("--delete", C)
    assert school.models("--approve") == {"in_use": C}
    assert "no model" in school.models("--approve")
    assert school.models("--roll-back") == {"in_use": B, "pinned": B}


@pytest.mark.parametrize(
    "change",
    [{"harmless": ("rude",)}, {"labels": ("none", "mean"), "meanings": {"rude": ("mean",)}}],
)
def test_no_comparison_chooses_the_labels_that_moderators_give(school, change):
    school.receive(A), school.receive(B, **change)
    assert school.models() == {"in_use": A, "waiting": B}
    assert "labels or their meanings differ" in choice.choice(school.folder).notice
    assert school.models("--approve") == {"in_use": B}


def test_a_rollback_lasts_until_it_is_lifted(school):
    school.receive(A), school.receive(B)
    school.models("--roll-back")
    school.receive(B), school.receive(C)
    assert school.models() == {"in_use": A, "pinned": A, "waiting": C}
    assert "pinned" in choice.choice(school.folder).notice
    assert school.models("--unpin") == {"in_use": C}
    school.models("--pin")
    school.receive(D, worse=True)
    assert school.models("--unpin") == {"in_use": C, "waiting": D}
    assert school.models("--reject") == {"in_use": C}


def test_a_rollback_from_before_there_were_pins_is_one(school):
    school.receive(A), school.receive(B)
    (school.folder / "models" / "choice.toml").unlink()
    versions.roll_back(school.folder)
    school.receive(C)
    assert school.models() == {"in_use": A, "pinned": A, "waiting": C}


def test_a_model_that_was_never_compared_does_not_go_live(school):
    school.receive(A), school.receive(B, judge=False)
    assert school.models() == {"in_use": A, "waiting": B}
    school.receive(C, rows=[])
    assert "cannot be compared" in choice.choice(school.folder).notice


def test_a_deleted_model_is_not_taken_again_or_rolled_back_to(school):
    school.receive(A), school.receive(B)
    assert "is in use" in school.models("--delete", A, "--delete", B[:6])
    assert school.models("--delete", 1) == {"deleted": A, "in_use": B}
    school.receive(A)
    assert not list(school.folder.glob("models/0001/*.safetensors"))
    assert "no earlier model" in school.models("--roll-back")
    assert "was deleted" in school.models("--use", A)
