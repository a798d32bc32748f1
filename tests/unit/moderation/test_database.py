import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import psycopg
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import select

from tests import postgres
from tests.moderating import Team
from upstander import UpstanderError
from upstander_moderation.store import Store, tables
from upstander_moderation.store.accounts import Accounts
from upstander_moderation.store.moving import relocate

FORMAT_1 = Path(__file__).parents[2] / "compat" / "feedback-1"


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
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '3'")
        if connection.dialect.name == "sqlite":
            connection.exec_driver_sql("PRAGMA user_version = 3")
    with pytest.raises(UpstanderError, match=r"has format 3\. Upgrade"):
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
