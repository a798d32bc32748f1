"""What the tests of moderation share: databases, verdicts made to order, and a real `serve`."""

import json
import re
import subprocess
import time
from contextlib import contextmanager

import httpx
import psycopg
import pytest
from sqlalchemy import select

from tests import postgres
from tests.harness import UPSTANDER, until
from upstander_detector.detector import Verdict
from upstander_moderation.feedback import Feedback
from upstander_moderation.queue import intake, listing, retention
from upstander_moderation.queue.decisions import Moderator
from upstander_moderation.queue.items import load_one
from upstander_moderation.queue.sent import Sent, identity_of
from upstander_moderation.scoring.scored import Scored
from upstander_moderation.store.accounts import Caller
from upstander_moderation.store.moving import relocate
from upstander_moderation.store.options import choose
from upstander_moderation.store.tables import deliveries, messages, metadata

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


LABELS = ("none", "rude", "gender")


@pytest.fixture(scope="session", params=["sqlite", "postgresql"])
def standing_team(request, tmp_path_factory):
    """Making a database, and compiling its statements, take longer than most tests do."""
    folder = tmp_path_factory.mktemp("team")
    if request.param == "postgresql":
        server = request.getfixturevalue("postgres_server")
        with psycopg.connect(f"{server}postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {folder.name}")
        relocate(folder, f"{server}{folder.name}")
    return Team(folder)


@pytest.fixture
def team(standing_team):
    """With an empty queue, in each kind of database."""
    with standing_team.database.write() as connection:
        for table in reversed(metadata.sorted_tables):
            connection.execute(table.delete())
        choose(connection, sample=0)
    return standing_team


def verdict(harm, in_language=True, **dangers):
    scores = {"none": 1 - harm, "rude": 0.6 * harm, "gender": 0.4 * harm}
    label = max(("none", "rude"), key=scores.get)
    action = "flag" if harm >= 0.5 else "review" if harm >= 0.25 or dangers else "allow"
    accuses = action != "allow" and not dangers.keys() & {"self_harm", "at_risk"}
    about = action == "flag", scores[label], action, in_language
    return Verdict(label, scores, harm, *about, dangers, dangers, accuses)


class Team:
    """Ann and Bob moderate, and Lee leads. The model's verdicts are made to order."""

    def __init__(self, folder, sample=0):
        self.feedback = Feedback(folder)
        self.database, self.store = self.feedback.database, self.feedback.store
        self.ann, self.bob, self.lee = (
            Moderator(
                self.database,
                Caller(name, "moderator", name == "lee"),
                ["none"],
                lambda _: "",
            )
            for name in ("ann", "bob", "lee")
        )
        with self.database.write() as connection:
            choose(connection, sample=sample)

    def send(self, text, harm=0.9, dangers=None, public=None, joined=0, **sent):
        """`public` is the public model's harm, and `joined` is that of a run which this ends."""
        identity = identity_of(sent["external_id"]) if "external_id" in sent else None
        batch = [Sent(text, identity=identity, space=sent.get("source", ""), **sent)]
        scored = Scored(verdict(harm, **dangers or {}), None if public is None else verdict(public))
        (taken,) = intake.take(self.database, batch, [scored], ["none"])
        if taken.run:
            return intake.take_runs(self.database, [taken.run], [verdict(joined)], ["none"])[0]
        return taken.item

    def send_all(self, batch, harm=0.9, **dangers):
        scores = [Scored(verdict(harm, **dangers))] * len(batch)
        return [taken.item for taken in intake.take(self.database, batch, scores, ["none"])]

    def item(self, number):
        return self.ask(load_one, number)

    def expire(self, days):
        return retention.expire(self.database, time.time() + days * retention.DAY)

    def stored(self):
        return set(self.ask(lambda c: c.scalars(select(messages.c.text)).all()))

    def reports(self):
        bodies = self.ask(lambda c: c.scalars(select(deliveries.c.body).order_by("id")).all())
        return [(r["type"], r["data"]["external_id"]) for r in map(json.loads, bodies)]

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
