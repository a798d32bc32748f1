"""Each of the papers' systems learns over gRPC, and its model scores, explains and exports."""

import numpy as np
import pytest

from tests.tiny import RUDE, messages
from upstander import Detector
from upstander_common.errors import Reason
from upstander_common.wire.messages import Ask
from upstander_detector.export.write import export

ROWS = messages(500)
SHARDS = {"site-01": ROWS[:150], "site-02": ROWS[150:300], "public-site": ROWS[300:400]}
OFF, ROOMY = "privacy.mode=off", "federation.max_update_bytes=9000000"
GBLS = ("model.head=gbls", ROOMY)
WHOLE = "training.adapters.sample_rate=1"
RECIPES = {
    "stacking": (OFF, WHOLE, "model.fusion=stacking", "model.preprocess=letters,stop_words,lemmas"),
    "vote": (OFF, WHOLE, "model.fusion=vote", "federation.bits=8", "federation.top_k=0.2"),
    "gbls": (OFF, *GBLS, "model.tuning=full"),
    "full": (
        *(OFF, ROOMY, "model.head=cls", "model.tuning=full", "training.balance=true"),
        *("training.adapters.share_of_rounds=1", "training.adapters.learning_rate=0.003"),
        "training.adapters.epochs=2",
    ),
    "server adam": (
        *(OFF, "training.optimiser=adam", "federation.strategy=fedsgd", "model.tuning=none"),
        *("training.heads.learning_rate=0.1", "federation.rounds=20", "model.fusion=weighted"),
    ),
}


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_recipe_learns_explains_and_exports(federation, tmp_path, recipe):
    fed = federation(
        "federation.clients=2", "federation.rounds=6", *RECIPES[recipe], public_site=True
    )
    assert not any(line["dropped"] or line["shortened"] for line in fed.run(SHARDS))
    model, (texts, labels) = fed.out / "site-01" / "model", zip(*ROWS[400:], strict=True)
    detector = Detector.load(model)
    assert np.mean([v.label for v in detector.predict(texts)] == np.array(labels)) > 0.85
    assert detector.explain("you are so stupid today").words[0].word in RUDE
    if recipe != "vote":
        gradients = detector.explain("you are so stupid today", "ig")
        assert gradients.completeness_error < 0.1
        assert next(word for word in gradients.words if word.word in RUDE).weight > 0
    if recipe in ("stacking", "gbls"):
        assert export(model, tmp_path / "onnx", False, False).largest_gap < 1e-3
    if recipe == "gbls":
        assert [line["phase"] for line in fed.rounds()] == ["adapters"] + ["heads"] * 5
        assert fed.layout.split(fed.model())["bert.dropped"].sum() == 3


@pytest.mark.parametrize("public", [False, True])
def test_a_private_gbls_selects_features_on_public_data_or_not_at_all(federation, public):
    fed = federation(
        *GBLS,
        "federation.clients=2",
        "privacy.noise_multiplier=3",
        "federation.rounds=2",
        public_site=public,
    )
    fed.run({name: rows for name, rows in SHARDS.items() if public or name != "public-site"})
    assert fed.layout.split(fed.model())["bert.dropped"].sum() == 3 * public
    assert fed.privacy()["epsilon"] <= fed.plan.resolved.epsilon
    with fed.site(ROWS[:150]) as ask:
        assert ask(Ask.SELECT) is ask(Ask.FUSE) is Reason.REFUSED
