"""Alerts, through a real mail server on loopback."""

import email
import email.policy

import pytest
from aiosmtpd.controller import Controller

from tests.harness import until
from tests.moderating import Team
from tests.postgres import free_port
from upstander_moderation.background import in_background
from upstander_moderation.feedback import Feedback
from upstander_moderation.queue import alerts
from upstander_moderation.queue.sent import Sent
from upstander_moderation.queue.summary import Reports, summary

PAGE = "https://school.example/moderation/"


class Mailbox(list):
    def __init__(self):
        port = free_port()
        self.server = Controller(self, hostname="127.0.0.1", port=port, ready_timeout=60)
        self.url = f"mailto://127.0.0.1:{port}?from=upstander@school.example&to=lead@school.example"

    async def handle_DATA(self, server, session, envelope):  # noqa: N802
        mail = email.message_from_bytes(envelope.content, policy=email.policy.default)
        self.append(f"{mail['subject']}\n{mail.get_body(('plain', 'html')).get_content()}")
        return "250 OK"


@pytest.fixture
def mailbox():
    yield (mailbox := Mailbox())
    mailbox.server.stop()


def test_danger_is_mailed_after_an_outage_and_a_restart_with_a_link_and_no_words(
    cli, tmp_path, mailbox, monkeypatch
):
    monkeypatch.setattr(alerts, "SPACING_SECONDS", 0)
    monkeypatch.setattr(alerts, "_LONGEST_WAIT_SECONDS", 0.2)
    assert "does not know" in cli("alerts", "add", tmp_path, "lead@school.example")[2]
    assert cli("alerts", "add", tmp_path, mailbox.url)[0] == 0
    assert "not accepted" in cli("alerts", "test", tmp_path)[2]
    team = Team(tmp_path)
    team.send("an insult")
    cry = team.send("quokka", 0.1, {"at_risk": 0.9}, author="zebedee")
    with in_background(Feedback(tmp_path), PAGE):
        until(lambda: team.ask(summary).alerts.problem)
    mailbox.server.start()
    with in_background(Feedback(tmp_path), PAGE):
        until(lambda: team.ask(summary).alerts == Reports(0, None))
        assert len(mailbox) == 1 and f"{PAGE}#item/{cry}" in mailbox[0]
        for wave in range(2):
            team.send_all([Sent(f"quokka {wave} {n}", target="cy") for n in range(12)], threat=0.9)
            until(lambda: not team.ask(summary).alerts.waiting)
        team.ann.decide(cry, "needs_help")
        until(lambda: not team.ask(summary).alerts.waiting)
    assert len(mailbox) == 3 and f"{PAGE}#cases" in mailbox[2]
    assert not any(word in "".join(mailbox) for word in ("quokka", "zebedee"))
    assert cli("alerts", "test", tmp_path)[0] == 0 and "a test" in mailbox[3]

    cli("alerts", "add", tmp_path, "mailtos://lead:hunter2@school.example?smtp=127.0.0.1")
    plain, private = cli("alerts", "list", tmp_path)[1].split()
    assert plain == mailbox.url and "hunter2" not in private
    assert [cli("alerts", "remove", tmp_path, url)[0] for url in (plain, private, plain)] == [
        0,
        0,
        1,
    ]
