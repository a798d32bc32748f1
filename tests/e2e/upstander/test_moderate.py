import io
import json
import socket

from tests.postgres import free_port
from upstander.sites.moderation import feedback_of
from upstander_moderation.store.accounts import Accounts


def test_serve_refuses_to_start_with_one_clear_line(cli, tmp_path, monkeypatch):
    def refusal(*arguments):
        status, _, error = cli("serve", "--model", tmp_path / "model", *arguments)
        assert (status, error.count("\n")) == (1, 1)
        return error

    monkeypatch.delenv("UPSTANDER_TOKEN", raising=False)
    for everywhere in ("0.0.0.0", "::", ""):
        assert "set UPSTANDER_TOKEN" in refusal("--host", everywhere)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Address already in use" in refusal("--port", taken.getsockname()[1])
    assert "is not a model folder" in refusal("--port", 0)
    assert "--keep-days must be" in refusal("--keep-days", 0)
    assert "--public-url must be" in refusal("--public-url", "forum.example")
    assert "hunter2" not in refusal("--database", "mysql://ann:hunter2@localhost/forum")
    unreachable = refusal("--database", f"postgresql://ann:hunter2@127.0.0.1:{free_port()}/forum")
    assert "Connection refused" in unreachable and "hunter2" not in unreachable
    assert not list(tmp_path.iterdir())
    monkeypatch.setenv("UPSTANDER_TOKEN", "short")
    assert "16 or more" in refusal("--port", 0)


def test_corrections_are_exported_and_deleted_from_the_command_line(cli, federation, tmp_path):
    folder = federation("privacy.unit=author").out / "site-01"
    feedback = feedback_of(folder)
    for text, author in (("=one", "ann"), ("two", "bob"), ("three", "Bob"), ("four", "cy")):
        feedback.add(text, ["rude"], author)

    def texts():
        lines = cli("feedback", "export", folder, "--json")[1].splitlines()
        return [json.loads(line)["text"] for line in lines]

    assert '"\'=one","rude"' in cli("feedback", "export", folder)[1]
    for mistake in ((), (1, "--all"), (1, 99), ("--author", "")):
        assert cli("feedback", "delete", folder, *mistake)[0] == 1
    assert texts() == ["four", "three", "two", "=one"]
    assert cli("feedback", "delete", folder, "--author", "@BOB")[1] == "Deleted 2. 2 remain.\n"
    cli("feedback", "delete", folder, 4)
    assert texts() == ["=one"]
    cli("feedback", "delete", folder, "--all")
    assert texts() == []
    assert "has no feedback.sqlite" in cli("feedback", "export", tmp_path)[2]


def test_accounts_and_the_webhook_are_managed_from_the_command_line(cli, tmp_path, monkeypatch):
    def accounts(command, *arguments, typed=""):
        monkeypatch.setattr("sys.stdin", io.StringIO(f"{typed}\n"))
        return cli("accounts", command, tmp_path, *arguments)

    stored = Accounts(feedback_of(tmp_path).database)
    assert "12 to 1,000 characters" in accounts("add", "Ann", typed="short")[2]
    assert "a name has" in accounts("add", "(token)", typed="long enough, surely")[2]
    assert accounts("add", "Ann", typed="long enough, surely")[0] == 0
    assert "already" in accounts("add-key", "ann")[2]
    assert stored.holder(accounts("add-key", "forum")[1].strip()).kind == "key"
    assert accounts("password", "ann", typed="another long password")[0] == 0
    assert stored.sign_in("ann", "another long password", "here")
    assert (
        accounts("role", "ann", "lead")[0] == 0
        and "no moderator" in accounts("role", "forum", "lead")[2]
    )
    assert "no key" in accounts("add-key", "chat", "--shares-with", "ann")[2]
    listed = json.loads(accounts("list", "--json")[1])
    assert [(one["name"], one["kind"], one["lead"]) for one in listed] == [
        ("ann", "moderator", True),
        ("forum", "key", False),
    ]
    assert accounts("remove", "forum")[0] == 0
    assert "the last account" in accounts("remove", "ann")[2] and stored.exist()
    assert accounts("remove", "ann", "--last")[0] == 0 and not stored.exist()
    assert "is not a folder" in cli("accounts", "add-key", tmp_path / "typo", "forum")[2]

    def secret(*options):
        return cli("webhook", "set", tmp_path, "https://forum.example/hook", *options)[1]

    assert secret().startswith("whsec_") and secret() == secret() != secret("--new-secret")
    assert "must start with" in cli("webhook", "set", tmp_path, "forum.example")[2]
    assert cli("webhook", "remove", tmp_path)[0] == 0
