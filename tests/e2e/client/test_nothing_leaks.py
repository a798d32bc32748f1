import base64
import logging

import numpy as np
import pytest

from tests.tiny import messages
from upstander_client.protocol.participant import Participant
from upstander_common.errors import Reason
from upstander_common.wire.messages import Ask
from upstander_server.transport.link import Link

MARK = "zqxjvmarkedmessage"


@pytest.mark.parametrize("mode", ["off", "local", "distributed"])
def test_a_marked_message_is_in_no_byte_that_the_server_receives_or_writes(
    federation, monkeypatch, caplog, mode
):
    fed, frames = federation(f"privacy.mode={mode}", "evaluation.holdout=0.2"), []
    decode, update = Link._decode, Participant.update

    def failing(site, vector, task):
        if task.round == 2:
            raise ValueError(f"cannot handle {MARK}")
        return update(site, vector, task)

    monkeypatch.setattr(Link, "_decode", lambda g, f, n: frames.append(f) or decode(g, f, n))
    monkeypatch.setattr(Participant, "update", failing)
    caplog.set_level(logging.INFO, "upstander")
    rows = [(f"{MARK} {text}", label) for text, label in messages(90)]
    lines = fed.run([rows[:30], rows[30:60], rows[60:]])

    assert set(lines[1]["reasons"].values()) == {"failed"}
    assert MARK in caplog.text, "the operator's own log should say what went wrong"
    logged = [r.getMessage().encode() for r in caplog.records if r.name == "upstander.server"]
    written = [path.read_bytes() for path in (fed.out / "server").rglob("*") if path.is_file()]
    assert len(frames) == sum(len(fed.privacy(name)["sent"]) for name in fed.names)
    spellings = (MARK.encode(), MARK.encode("utf-16-le"), base64.b64encode(MARK.encode()))
    for data in (*frames, *logged, *written):
        assert not any(spelling in data for spelling in spellings)


@pytest.mark.parametrize("ask", [Ask.TRAIN, Ask.SCORE, Ask.FINISH])
@pytest.mark.parametrize("share", [0, 0.5], ids=["heads only", "with adapters"])
def test_whether_a_request_fails_does_not_depend_on_the_data(federation, ask, share):
    fed = federation(f"training.adapters.share_of_rounds={share}", "evaluation.holdout=0.5")
    wild = np.random.default_rng(0).choice([-1e9, 1e9], fed.layout.size)
    with fed.site(messages(30)) as full, fed.site([], "site-02") as empty:
        answers = [site(ask, vector=wild) for site in (full, empty)]
    codes = [answer if isinstance(answer, Reason) else "answered" for answer in answers]
    assert codes == ["answered" if share else Reason.REFUSED] * 2


def test_a_hold_out_share_cannot_single_out_one_message(make_plan):
    assert make_plan("evaluation.holdout=0.123456789").evaluation.holdout == 0.12
