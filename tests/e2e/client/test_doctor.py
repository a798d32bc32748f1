import json
import shutil
import time

import psutil
import pytest

from tests.tiny import messages, write_rows
from upstander_common.wire.messages import Ask
from upstander_server.transport.grid import GrpcGrid

ROWS = messages(60)


@pytest.fixture
def doctor(cli, tmp_path):
    def run(fed, rows=ROWS):
        data = write_rows(tmp_path / "rows.csv", rows)
        status, output, _ = cli("doctor", fed.out / "site-01", "--data", data, "--json")
        checks = {found["check"]: found for found in json.loads(output)["checks"]}
        failed = {name for name, found in checks.items() if found["status"] == "failed"}
        assert all(checks[name]["fix"] for name in failed)
        assert (status, json.loads(output)["ready"]) == (int(bool(failed)), not failed)
        return failed, checks

    return run


def test_a_sound_site_passes_every_check_and_spends_nothing(federation, doctor, cli):
    fed = federation()
    with GrpcGrid(fed.out / "server", fed.plan):
        _, checks = doctor(fed)
        assert cli("health", fed.out / "site-01")[0] == 0
    expected = "certificate server clock policy data budget device members disk memory time"
    assert {name: found["status"] for name, found in checks.items()} == dict.fromkeys(
        expected.split(), "ok"
    )
    assert (fed.privacy()["sent"], fed.privacy()["runs"]) == ([], [])
    assert "no answer" in cli("health", fed.out / "site-01")[2]


def test_with_the_server_away_the_rest_is_still_checked(federation, doctor):
    fed = federation("federation.min_memory=99999", "federation.deadline=0.00001")
    assert doctor(fed)[0] == {"server", "device", "time"}
    failed, checks = doctor(fed, [("hello", "spam")])
    assert (failed, "'spam'" in checks["data"]["detail"]) == ({"server", "device", "data"}, True)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([row for row in ROWS if row[1] == "rude"], "Every row is harmful"),
        ([row for row in ROWS if row[1] == "none"], "Every row is harmless"),
        ([row for row in ROWS if row[1] == "rude"] + [("hello", "none")], "Only 1 of"),
        ([*ROWS, ("hello", "spam")], "labelled 'spam' (1)"),
        ([*ROWS, ("hello", "none", "again")], "1 malformed rows: row 62"),
    ],
)
def test_rows_that_teach_nothing_are_named(federation, doctor, rows, cause):
    data = doctor(federation(), rows)[1]["data"]
    assert (data["status"], cause in data["detail"], bool(data["fix"])) == ("warning", True, True)


def test_each_fault_of_the_machine_is_found(federation, doctor, monkeypatch):
    fed, now = federation(), time.time
    disk, memory = shutil.disk_usage("."), psutil.virtual_memory()
    monkeypatch.setattr(shutil, "disk_usage", lambda _: disk._replace(free=1000))
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory._replace(available=-(10**9)))
    monkeypatch.setattr(
        "upstander_client.doctor.checks.time", type("Clock", (), {"time": lambda: now() + 7200})
    )
    with GrpcGrid(fed.out / "server", fed.plan):
        assert doctor(fed)[0] == {"disk", "memory", "clock"}


def test_each_fault_of_the_folder_is_found(federation, doctor):
    fed, other = federation(), federation("privacy.epsilon=0.9")
    with fed.site(ROWS) as ask:
        for number in range(4):
            ask(Ask.TRAIN, round=number)
    fed.set_policy(epsilon=1.1)
    shutil.copy(other.out / "server" / "plan.toml", fed.out / "site-01")
    assert doctor(fed)[0] == {"server", "budget"}
    fed.set_policy(modes=("off",), epsilon=3)
    shutil.copy(other.out / "site-01" / "key.pem", fed.out / "site-01")
    assert doctor(fed)[0] == {"server", "certificate", "policy"}
