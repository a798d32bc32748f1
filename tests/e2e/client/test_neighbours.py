"""Two copies of a site, one with a message more, across two runs with `serve` in between.

They share their key, their noise and their moderators. So the second run's sums may differ by that
message alone, whatever it did to the site's own model.
"""

import shutil

import numpy as np

from tests.e2e.client.test_hostile_server import Repeating
from tests.harness import Asker, edited
from tests.moderating import serving
from tests.tiny import messages
from upstander.sites.opening import open_for_fitting
from upstander.sites.personal import after_run
from upstander_client.protocol.app import SiteApp
from upstander_client.protocol.responder import Responder
from upstander_common.wire.messages import Ask

SETTINGS = ("model.labels=none,rude,gender", "model.tuning=none", "training.public_examples=false")
SETTINGS += ("federation.clients=1", "federation.strategy=fedsgd", "privacy.noise_multiplier=2")
STREAM = messages(200)
FILE = [
    (text, "gender" if label == "rude" and n % 2 else label)
    for n, (text, label) in enumerate(STREAM[:60])
]
ADDED = ("you are so ugly and stupid", "gender")
SUGGESTED = [text for text, label in STREAM[60:120] if label == "rude"]
POSTED = dict(STREAM[120:])


def test_what_one_message_does_to_the_personal_model_does_not_reach_the_next_run(
    federation, tiny_starter
):
    fed = federation(f"model.members=['{tiny_starter}']", *SETTINGS)
    fed.set_policy(epsilon=100)
    shutil.copytree(fed.out / "site-01", fed.out / "more")
    second = edited(fed.plan, resolved={"run": "2" * 16})

    def train(name, rows, plan):
        """The noised sum, in clips."""
        with fed.open(name, rows) as site:
            ask = Asker(SiteApp(Responder(site, Repeating(), hold=False)), plan)
            counts, update = ask(Ask.JOIN), ask(Ask.TRAIN)
            ask(Ask.FINISH)
            trained = {example.unit: example.labels for example in site.data.examples}
        size = max(counts.sum(), 3 * plan.resolved.noise.count * 3**0.5)
        return update.astype(float) * size / plan.privacy.clip, trained

    def moderate(name):
        """Returns the answering model's scores, and how many decisions were made."""
        with serving(
            fed.out / f"{name}.log", "--model", fed.out / name / "model", "--sample", "0"
        ) as (_, http):
            for text in SUGGESTED:
                scores = {"TOXICITY": {"summaryScore": {"value": 1}}}
                body = {"comment": {"text": text}, "attributeScores": scores}
                http.post("/v1alpha1/comments:suggestscore", json=body).raise_for_status()
            answers = [http.post("/v1/messages", json={"text": text}).json() for text in POSTED]
            items = http.get("/v1/queue", params={"status": "any"}).json()["items"]
            for item in items:
                # A moderator who agrees that it is abuse takes the kind that was suggested.
                scores = item["verdict"]["scores"]
                kind = max(("rude", "gender"), key=scores.get)
                label = kind if POSTED[item["text"]] == "rude" else "none"
                http.post(
                    f"/v1/queue/{item['id']}/decision", json={"label": label}
                ).raise_for_status()
        return [answer["verdict"]["scores"] for answer in answers], len(items)

    found = []
    for name, rows in (("site-01", FILE), ("more", [ADDED, *FILE])):
        train(name, rows, fed.plan)
        with open_for_fitting(fed.out / name, fed.out / f"{name}.csv") as site:
            after_run(site, fed.plan.resolved.run)
        found.append((*moderate(name), *train(name, rows, second)))
    (scores, decided, total, trained), (other_scores, _, other_total, other_trained) = found

    assert scores != other_scores, "the added message should have changed the model that answers"
    assert len(FILE) + len(SUGGESTED) < len(trained) < len(FILE) + len(SUGGESTED) + decided
    assert {trained[text] for text in SUGGESTED} == {frozenset({"rude", "gender"})}
    assert other_trained == trained | {ADDED[0]: {ADDED[1]}}
    # Rounding to the noise's grid can add half a step to each value that the message moved.
    assert 0 < np.linalg.norm((np.abs(other_total - total) - 2 / 64).clip(0)) <= 1
