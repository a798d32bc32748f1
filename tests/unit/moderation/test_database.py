import json
import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import psycopg
import pytest
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.migration import MigrationContext
from sqlalchemy import MetaData, select

from tests import postgres
from tests.moderating import Team, verdict
from upstander import UpstanderError
from upstander_moderation.queue.sent import identity_of
from upstander_moderation.store import Store, database, tables
from upstander_moderation.store.accounts import Accounts
from upstander_moderation.store.marks import writer_of
from upstander_moderation.store.moving import relocate

FORMAT_1 = Path(__file__).parents[2] / "compat" / "feedback-1"
MARK = writer_of("zebedee")


def test_the_migrations_make_the_schema_that_the_code_uses(folder):
    def ours(_, name, kind, *__):
        """Alembic cannot read the order of a SQLite index, so PostgreSQL speaks for both."""
        unreadable = (kind, connection.dialect.name) == ("index", "sqlite")
        return not unreadable and "search" not in (name or "")

    with Store(folder).database.write() as connection:
        context = MigrationContext.configure(connection, opts={"include_object": ours})
        assert compare_metadata(context, tables.metadata) == []


def test_the_file_is_private_appears_only_when_needed_and_forgets_what_is_deleted(tmp_path):
    store = Store(folder := tmp_path / "new")
    assert (list(store), store.count(), store.delete(1), store.delete_all()) == ([], 0, 0, 0)
    assert not folder.exists()
    store.put("kept", ["none"])
    store.put("a replaced Secret", ["none"])
    store.delete(store.put("a replaced secret", ["rude"]).id)
    assert b"secret" not in store.database.path.read_bytes().lower()
    assert [path.stat().st_mode & 0o777 for path in folder.iterdir()] == [0o600]


def test_a_later_format_is_refused(folder):
    with Store(folder).database.write() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '4'")
        if connection.dialect.name == "sqlite":
            connection.exec_driver_sql("PRAGMA user_version = 4")
    with pytest.raises(UpstanderError, match=r"format 4.* Upgrade"):
        Store(folder).count()


def test_a_migration_that_fails_leaves_the_old_file_whole_and_no_id_is_used_twice(tmp_path):
    shutil.copytree(FORMAT_1, folder := tmp_path / "site")
    with closing(sqlite3.connect(folder / "feedback.sqlite", isolation_level=None)) as file:
        file.execute("DELETE FROM corrections WHERE id = 4")
        file.execute("CREATE TABLE guesses (in_the_way)")
        before = list(file.iterdump())
        with pytest.raises(UpstanderError, match="cannot be used"):
            Store(folder).count()
        assert list(file.iterdump()) == before
        file.execute("DROP TABLE guesses")
    assert Store(folder).put("new", ["none"]).id == 5
    assert [correction.id for correction in Store(folder)] == [5, 3, 1]


def test_a_move_to_postgresql_takes_everything_and_keeps_the_password_private(
    tmp_path, postgres_url
):
    def contents(team):
        with team.database.read() as connection:
            return {
                table.name: connection.execute(select(table).order_by(*table.primary_key)).all()
                for table in tables.metadata.sorted_tables
            }

    team = Team(shutil.copytree(FORMAT_1, folder := tmp_path / "site"))
    first, *_, last = (team.send(f"insult {n}", target="cy", thread="t") for n in range(4))
    team.ann.decide(first, "rude")
    key = Accounts(team.database).add_key("forum")
    before = contents(team)
    relocate(folder, postgres_url)
    relocate(folder, postgres_url.replace("postgresql:", "postgres:"))
    team = Team(folder)
    assert contents(team) == before and len(before["corrections"]) == 4
    assert team.send("one more") == last + 1 and len(team.listed(q="insult")) == 3
    assert team.ann.undo(first).status == "open" and Accounts(team.database).holder(key)
    assert postgres.PASSWORD not in str(team.database)
    modes = {path.name: path.stat().st_mode & 0o777 for path in folder.iterdir()}
    assert modes.keys() == {"database.toml", "feedback.moved.sqlite"}
    assert modes["database.toml"] == 0o600
    team.feedback.erase("anyone")
    assert [path.name for path in folder.iterdir()] == ["database.toml"]


@pytest.mark.parametrize("name", ["what?", "a%20b"])
def test_a_move_takes_the_data_whatever_the_folder_is_called(tmp_path, name):
    Store(folder := tmp_path / name).put("kept", ["rude"])
    relocate(folder, f"sqlite:///{tmp_path / 'other.sqlite'}")
    assert Store(folder).count() == 1 and not (folder / "feedback.sqlite").exists()


def test_a_second_folder_adds_its_corrections_and_never_overwrites_a_queue(tmp_path, postgres_url):
    relocate(first := tmp_path / "first", postgres_url)
    Store(first).put("see you at practice 😀", ["rude"])
    relocate(shutil.copytree(FORMAT_1, tmp_path / "second"), postgres_url)
    assert [correction.label for correction in Store(first)] == ["none", "rude", "rude"]
    Team(third := tmp_path / "third").send("an insult")
    with pytest.raises(UpstanderError, match="cannot be merged"):
        relocate(third, postgres_url)
    assert len(Team(third).listed()) == 1


def test_another_programs_database_is_left_alone(tmp_path, postgres_url):
    with psycopg.connect(postgres_url) as connection:
        connection.execute("CREATE TABLE alembic_version AS SELECT 'ae1027a6acf' AS version_num")
    with pytest.raises(UpstanderError, match="another program's"):
        relocate(tmp_path, postgres_url)


def test_an_old_sqlite_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 31, 1))
    with pytest.raises(UpstanderError, match=r"needs SQLite 3\.35"):
        Store(tmp_path)


def test_postgresql_writers_ignore_the_servers_isolation_and_are_cut_off_if_silent(
    tmp_path, postgres_url
):
    relocate(tmp_path, f"{postgres_url}?options=-cdefault_transaction_isolation%3Dserializable")
    names = ("default_transaction_isolation", "transaction_isolation")
    with Store(tmp_path).database.write() as connection:
        shown = [
            connection.exec_driver_sql(f"SHOW {name}").scalar()
            for name in (*names, "idle_in_transaction_session_timeout")
        ]
    assert shown == ["serializable", "read committed", "30s"]


def as_format_2(folder):
    """One key, one moderator, a thread with an open threat, and a correction of each kind."""
    stored = Store(folder).database
    with stored._engine.begin() as connection:
        if not stored.path:
            connection.exec_driver_sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        config = Config(attributes={"connection": connection})
        config.set_main_option(
            "script_location", str(Path(database.__file__).with_name("migrations"))
        )
        command.upgrade(config, "2")
        (old := MetaData()).reflect(
            connection, only=["messages", "items", "accounts", "corrections"]
        )

        def add(table, **row):
            connection.execute(old.tables[table].insert(), row)

        now = time.time()
        for name, kind in (("ann", "moderator"), ("forum", "key")):
            add("accounts", name=name, kind=kind, hash=name, created=now)
        for number, text in enumerate(("quokka, kindly", "quokka🔫"), 1):
            said = {
                k: v
                for k, v in vars(verdict(0.9, threat=1)).items()
                if k not in ("dangers", "accuses")
            }
            post = {"external_id": str(number), "identity": identity_of(str(number)), "thread": "t"}
            times = {"written": number, "received": now, "kept": True}
            add("messages", text=text, verdict=said, author="Zebedee", writer=MARK, **post, **times)
        ranked = {"base": 101, "priority": 121, "harmful": True, "sampled": False, "changed": now}
        judged = {"status": "open", "verdict": "flag", "suggested": "rude", "label": "rude"}
        add("items", id=2, written=2, author="zebedee", target="cy", thread="t", **ranked, **judged)
        for text, action in (("quokka, directly", None), ("quokka, decided", 1)):
            given = {
                "labels": json.dumps(["rude", "gender"]),
                "message": text.encode(),
                "author": "",
            }
            add(
                "corrections", time="", text=text, writer=MARK, current=True, action=action, **given
            )
        connection.exec_driver_sql("INSERT INTO counts VALUES ('open', 1)")
        connection.exec_driver_sql("PRAGMA user_version = 2" if stored.path else "ANALYZE")


def test_format_2_is_upgraded_whole_and_keeps_no_guessable_mark(folder):
    as_format_2(folder)
    team = Team(folder)
    assert [(c.text, c.writer) for c in team.store.for_training()] == [("quokka, directly", MARK)]
    assert team.store.for_training()[0].labels == ("gender", "rude") and team.store.count() == 2
    assert [(one.name, one.lead) for one, _ in Accounts(team.database).all()] == [
        ("ann", True),
        ("forum", False),
    ]
    assert team.listed(q="🔫", reason="danger") == [2] and team.item(2).dangers == ["threat"]
    assert team.send("quokka🔫", external_id="2", source="forum") == 2
    assert team.expire(days=40) == 0, "the threat waits, and keeps its context"
    assert MARK not in everything_in(team)
    assert team.feedback.erase("@ZEBEDEE").corrections == 2
    assert "quokka" not in everything_in(team) and "zebedee" not in everything_in(team)


def everything_in(team):
    if team.database.path:
        return team.database.path.read_bytes().decode("latin-1").lower()
    with team.database.read() as connection:
        sampled = "SELECT s::text FROM pg_stats AS s WHERE schemaname = 'public'"
        rows = [connection.execute(select(table)).all() for table in tables.metadata.sorted_tables]
        return str([connection.exec_driver_sql(sampled).all(), rows]).lower()


def test_postgresqls_statistics_never_hold_a_message_or_a_name(tmp_path, postgres_url):
    relocate(tmp_path, postgres_url)
    team = Team(tmp_path)
    for _ in range(3):
        item = team.send("quokka", author="zebedee", target="quokka", thread="quokka", url="quokka")
        team.ann.decide(item, "rude")
        team.ann.escalate(item, "quokka")
    team.database.scrub()
    assert "quokka" in everything_in(team)
    team.feedback.erase("zebedee", cases=True)
    assert "quokka" not in everything_in(team) and "zebedee" not in everything_in(team)
