"""What the tests of moderation share: databases, verdicts made to order, and a real `serve`."""

import re
import subprocess
from contextlib import contextmanager

import httpx
import psycopg
import pytest

from tests import postgres
from tests.harness import UPSTANDER, until
from upstander_detector.detector import Verdict
from upstander_moderation.feedback import Feedback
from upstander_moderation.queue import intake, listing
from upstander_moderation.queue.decisions import Desk
from upstander_moderation.store.moving import relocate
from upstander_moderation.store.options import choose

SETTINGS = ("model.labels=none,rude,gender", "privacy.mode=off", "federation.clients=2")
SETTINGS += ("training.adapters.share_of_rounds=0",)


@pytest.fixture
def site(federation):
    """A federation that has not run yet, with the model's labels."""
    return lambda *overrides, **options: federation(*SETTINGS, *overrides, **options)


@pytest.fixture(scope="session")
def postgres_server(require):
    require(postgres.programs(), "PostgreSQL's server")
    with postgres.postgres("fsync=off") as url:
        yield url


@pytest.fixture
def postgres_url(postgres_server):
    """An empty database."""
    with psycopg.connect(url := f"{postgres_server}postgres") as connection:
        connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    return url


@pytest.fixture(params=["sqlite", "postgresql"])
def folder(request, tmp_path):
    """A folder to store in, with each kind of database."""
    if request.param == "postgresql":
        relocate(tmp_path, request.getfixturevalue("postgres_url"))
    return tmp_path


def verdict(harm, **attributes):
    scores = {"none": 1 - harm, "rude": 0.6 * harm, "gender": 0.4 * harm}
    label = max(("none", "rude"), key=scores.get)
    action = "flag" if harm >= 0.5 else "review" if harm >= 0.25 else "allow"
    return Verdict(label, scores, harm, action == "flag", scores[label], action, True, attributes)


class Team:
    def __init__(self, folder, sample=0):
        self.feedback = Feedback(folder)
        self.database, self.store = self.feedback.database, self.feedback.store
        self.ann, self.bob = (
            Desk(self.database, name, ["none"], lambda _: "") for name in ("ann", "bob")
        )
        with self.database.write() as connection:
            choose(connection, sample=sample)

    def send(self, text, harm=0.9, attributes=None, **sent):
        identity = intake.identity_of(sent["external_id"]) if "external_id" in sent else None
        batch = [intake.Sent(text, identity=identity, **sent)]
        return intake.take(self.database, batch, [verdict(harm, **attributes or {})], ["none"])[0]

    def ask(self, question, *arguments):
        with self.database.read() as connection:
            return question(connection, *arguments)

    def listed(self, **wanted):
        found = self.ask(listing.listing, listing.Filter(**wanted), 1000)
        assert found.total == len(found.items)
        return [item.id for item in found.items]

    def corrections(self):
        return [(correction.text, correction.label) for correction in self.store]


@contextmanager
def serving(log, *options):
    command = [*UPSTANDER, "serve", "--port", "0", *options]
    with log.open("w") as file:
        process = subprocess.Popen(command, stdout=file, stderr=file, start_new_session=True)
    try:
        until(lambda: "/docs" in log.read_text() or process.poll() is not None, 240)
        url = re.search(r"http://127\.0\.0\.1:\d+", log.read_text())
        assert url, log.read_text()
        with httpx.Client(base_url=url[0], timeout=120, trust_env=False) as http:
            yield process, http
    finally:
        process.kill()
        process.wait()
