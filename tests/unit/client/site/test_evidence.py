import json
import shutil
from datetime import timedelta

import pytest

from tests.harness import edited
from tests.tiny import messages
from upstander.provision import certificates, enrolment
from upstander_client.privacy.ledger import Ledger
from upstander_common.certificates import check_credentials
from upstander_common.errors import Reason, UpstanderError
from upstander_common.formats.folders import Credentials
from upstander_common.wire.messages import Ask

HEADS_ONLY = "training.adapters.share_of_rounds=0"
ROWS = messages(20)


def test_a_sites_report_explains_its_epsilon_and_keeps_a_servers_words_as_text(federation, cli):
    fed = federation(HEADS_ONLY)
    site, name = fed.out / "site-01", "<script>alert(1)</script>"
    assert cli("report", site)[0] == 0
    assert "Nothing has left this site" in (site / "report.html").read_text("utf-8")
    hostile = edited(fed.plan, model={"members": (name,), "revisions": {name: "1"}})
    with fed.site(ROWS) as ask:
        for number in range(5):
            ask(Ask.TRAIN, round=number)
        assert ask(Ask.JOIN, hostile) is ask(Ask.JOIN, hostile) is Reason.REFUSED
    assert cli("report", site)[0] == 0
    page = (site / "report.html").read_text("utf-8")
    for words in ("2.8 times", "1 in 100,000", "about 73.1% sure", "refused, 2 times"):
        assert words in page
    assert page.count("The policy refused the plan") == 1
    assert "&lt;script&gt;" in page and "<script" not in page
    assert not any(text in page for text, _ in ROWS)
    assert (
        "already exists" in cli("report", site, "--out", shutil.copy(__file__, site / "a.html"))[2]
    )


def test_a_site_that_moves_keeps_its_ledger_and_each_servers_count_apart(federation, cli):
    old, new = federation(HEADS_ONLY), federation(HEADS_ONLY)
    site = old.out / "site-01"
    with old.site(ROWS) as ask:
        ask(Ask.TRAIN)
    spent = old.privacy()

    def move(to, name, *flags):
        assert "--move" in cli("enrol", "request", site, "--name", name)[2]
        cli("enrol", "request", site, "--name", name, "--move")
        cli("enrol", "sign", to.out, site / "request.pem", "--out", kit := to.out / "kit", *flags)
        assert "give --move" in cli("enrol", "accept", site, kit)[2]
        assert cli("enrol", "accept", site, kit, "--move")[0] == 0
        assert old.privacy() == spent

    move(new, "school")
    copy = shutil.copytree(site, old.out / "copy")
    with pytest.raises(UpstanderError, match="has had 1 updates"):
        Ledger(copy / "ledger.sqlite").check_received(1)
    move(old, "site-01", "--renew")
    Ledger(site / "ledger.sqlite").check_received(1)


def test_an_authority_that_has_ended_is_renewed_and_no_site_enrols_again(
    federation, cli, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr(certificates, "_AUTHORITY_LIFE", timedelta(hours=-1))
        fed, other = federation(), federation()
    site, ended = fed.out / "site-01", shutil.copy(fed.out / "server" / "ca.pem", fed.out / "old")
    assert "renew-authority" in check_credentials(Credentials.read(site), "its")
    assert cli("enrol", "renew-authority", fed.out)[0] == 0
    for wrong in (other.out / "server" / "ca.pem", site / "certificate.pem", site / "site.toml"):
        assert "is not a ca.pem" in cli("enrol", "trust", site, wrong)[2]
    assert cli("enrol", "trust", site, fed.out / "server" / "ca.pem")[0] == 0
    assert "ends sooner" in cli("enrol", "trust", site, ended)[2]
    assert check_credentials(Credentials.read(site), "its") is None

    enrolment.request(late := fed.out.with_name("late"), None)
    enrolment.sign(fed.out, late / "request.pem", late / "kit", False, timedelta(hours=-1))
    cli("enrol", "revoke", fed.out, "site-02")
    shutil.rmtree(site)
    listed = json.loads(cli("enrol", "list", fed.out, "--json")[1])
    assert [s["status"] for s in listed["sites"]] == ["expired", "enrolled", "revoked", "enrolled"]
    assert listed["sites"][1]["expires"] < listed["authority"]["expires"]
