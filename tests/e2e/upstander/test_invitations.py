import json
import tomllib
from contextlib import ExitStack
from datetime import timedelta

import grpc
import pytest

from tests.harness import free_port, in_background
from upstander.provision import admitting, enrolment, invitations, joining
from upstander.provision.folders import provision
from upstander.provision.invitations import Invitation
from upstander_client.privacy.consent import objection
from upstander_client.privacy.policy import Policy
from upstander_client.transport import dial
from upstander_common.errors import UpstanderError
from upstander_common.formats.folders import Credentials, ServerSettings
from upstander_common.plan import ResolvedPlan
from upstander_server.transport.grid import GrpcGrid

WEEK = timedelta(days=7)


@pytest.fixture(scope="module")
def plan(make_plan):
    return make_plan("model.tuning=none")


@pytest.fixture
def district(tmp_path, plan):
    provision(out := tmp_path / "district", plan, "127.0.0.1", free_port(), False, enrolling=True)
    return out


def invited(district, name="school", life=WEEK, **options):
    (found,) = invitations.invite(district, [name], life, port=free_port(), **options).items()
    return found


def answering(district, invitation):
    return admitting.answering(district, [invitation.authority_at])


def request(folder, name="school"):
    enrolment.request(folder, name)
    return (folder / "request.pem").read_bytes()


def enrolled(district):
    return ServerSettings.of(district / "server").sites


def test_named_sites_join_with_one_command_and_keys_of_their_own(cli, tmp_path, tiny):
    out, names = tmp_path / "district", ["forum", "St Mary's / juniors"]
    options = ("--port", free_port(), "--set=model.tuning=none", "--set=federation.rounds=2", *tiny)
    assert cli("init", "--out", out, *names, *options)[0] == 0
    files = sorted((out / "invitations").iterdir(), reverse=True)
    assert [file.stat().st_mode & 0o077 for file in files] == [0, 0]
    admit = in_background(admitting.admit, out)

    for file in files:
        status, printed, error = cli("join", file, tmp_path / file.stem, "--yes")
        assert (status, "Labels: harmful, none." in printed) == (0, True), error

    admit.result(30)
    assert enrolled(out) == tuple(names)
    keys = [p for p in out.rglob("*") if p.is_file() and b"PRIVATE KEY" in p.read_bytes()]
    assert {key.parent.name for key in keys} == {"authority", "server"}
    assert Invitation.read(files[0]).secret not in (out / "authority/invited.json").read_text()
    listed = json.loads(cli("enrol", "list", out, "--json")[1])
    assert [found["status"] for found in listed["invitations"]] == ["used", "used"]
    (out / "authority").rename(tmp_path / "safe")
    plan = ResolvedPlan.read(out / "server/plan.toml")
    with GrpcGrid(out / "server", plan):
        assert dial.describe(tmp_path / "forum")[0] == plan
    assert objection(Policy.read(tmp_path / "forum/policy.toml"), plan) is None


def test_a_site_sees_what_it_will_store_and_nothing_happens_until_it_agrees(
    cli, district, tmp_path, monkeypatch
):
    (file, invitation), site = invited(district), tmp_path / "school"
    with answering(district, invitation):
        status, terms, error = cli("join", file, site)
        assert (status, "give --yes" in error) == (1, True)
        monkeypatch.setattr("sys.stdin.isatty", lambda: True)
        monkeypatch.setattr("click.termui.visible_prompt_func", lambda _: "")
        assert "did not agree" in cli("join", file, site)[2]
        assert (site.exists(), enrolled(district)) == (False, ())
        monkeypatch.setattr("click.termui.visible_prompt_func", lambda _: "y")
        assert cli("join", file, site)[0] == 0
    assert ("protected at ε ≤" in terms, "does break it" in terms) == (True, False)
    shown = tomllib.loads(terms.split("yours to edit):")[1].split("Your client")[0])
    assert shown | {"format": 1} == tomllib.loads((site / "policy.toml").read_text())
    assert shown["run_epsilon"] == 1


def test_a_plan_without_privacy_cannot_loosen_the_policy(cli, district, tmp_path, make_plan):
    make_plan("model.tuning=none", "privacy.mode=off").write(district / "server/plan.toml")
    terms = cli("join", invited(district)[0], tmp_path / "school")[1]
    assert "No privacy guarantee" in terms
    assert ('"off"' in terms, "does break it" in terms) == (False, True)


def test_an_invitation_certifies_one_key_under_its_own_name(district, tmp_path):
    _, invitation = invited(district)
    requests = [request(tmp_path / str(n), f"impostor-{n}") for n in range(4)]
    with answering(district, invitation):
        with pytest.raises(UpstanderError, match="is not a request"):
            joining.ask(invitation, b"rubbish", 0)
        asked = [in_background(joining.ask, invitation, pem, 0) for pem in requests]
        (first,) = (n for n, answer in enumerate(asked) if not answer.exception(30))
        assert sum("has been used" in str(answer.exception()) for answer in asked) == 3
        assert joining.ask(invitation, requests[first], 0) == asked[first].result()
        assert enrolled(district) == ("school",)
        assert enrolment.revoke(district, "school", keep_newest=False) == 1
        with pytest.raises(UpstanderError, match="withdrawn"):
            joining.ask(invitation, requests[first], 0)
    assert enrolled(district) == ()


def test_an_expired_replaced_or_withdrawn_invitation_admits_nobody(cli, district, tmp_path):
    file, expired = invited(district, "late", timedelta(0))
    assert "expired on" in cli("join", file, tmp_path / "late", "--yes")[2]
    replaced, withdrawn = invited(district)[1], invited(district)[1]
    for invitation, cause in ((expired, "expired"), (replaced, "replaced"), (withdrawn, "withdr")):
        if invitation is withdrawn:
            assert cli("enrol", "revoke", district, "school")[0] == 0
        with answering(district, invitation), pytest.raises(UpstanderError, match=cause):
            joining.ask(invitation, request(tmp_path / "school"), 0)
    assert enrolled(district) == ()
    assert "no open invitation" in cli("admit", district)[2]


@pytest.mark.parametrize("other", ["authority", "training server"])
def test_the_secret_goes_to_nobody_but_the_invitations_authority(district, tmp_path, plan, other):
    _, invitation = invited(district)
    if other == "authority":
        provision(tmp_path / "other", plan, "127.0.0.1", 1, False, enrolling=True)
        listening = answering(tmp_path / "other", invitation)
    else:
        keys, server = Credentials.read(district / "server"), grpc.server(None)
        tls = grpc.ssl_server_credentials([(keys.key, keys.certificate)])
        server.add_secure_port(invitation.authority_at.target, tls)
        server.start()
        (listening := ExitStack()).callback(server.stop, None)
    with (
        listening,
        pytest.raises(UpstanderError, match=r"(?i)no answer.*(handshake failed|verif|peer name)"),
    ):
        joining.ask(invitation, request(tmp_path / "school"), 0)


def test_an_address_has_only_so_many_calls_of_only_so_many_bytes(district, tmp_path, monkeypatch):
    monkeypatch.setattr(admitting, "CALLS_A_MINUTE", 2)
    _, invitation = invited(district)
    guess, pem = invitation.model_copy(update={"secret": "0" * 64}), request(tmp_path / "school")
    with answering(district, invitation):
        for cause in ("withdrawn", "withdrawn", "2 calls a minute"):
            with pytest.raises(UpstanderError, match=cause):
                joining.ask(guess, pem, 0)
        with pytest.raises(UpstanderError, match="larger than max"):
            joining.ask(invitation, pem * 100, 0)


def test_renewing_and_moving_keep_the_policy_and_the_ledger(cli, district, tmp_path, plan):
    site = tmp_path / "school"

    def join(federation, *flags, renew=False):
        file, invitation = invited(federation, renew=renew)
        with answering(federation, invitation):
            return cli("join", file, site, "--yes", *flags)

    assert join(district)[0] == 0
    policy, key = site / "policy.toml", (site / "key.pem").read_bytes()
    policy.write_text(edited := policy.read_text().replace("epsilon = 3.0", "epsilon = 2.5"))
    ledger = (site / "ledger.sqlite").stat().st_ino
    assert "already enrolled" in cli("invite", district, "school")[2]
    assert "epsilon = 2.5" in join(district, renew=True)[1]
    assert (site / "key.pem").read_bytes() != key
    provision(other := tmp_path / "other", plan, "127.0.0.1", 1, False, enrolling=True)
    assert ("give --move" in join(other)[2], enrolled(other)) == (True, ())
    assert (join(other, "--move")[0], enrolled(other)) == (0, ("school",))
    assert (policy.read_text(), (site / "ledger.sqlite").stat().st_ino) == (edited, ledger)


def test_a_restore_brings_back_only_the_invitations_that_are_still_open(cli, district, tmp_path):
    used, waiting = invited(district)[1], invited(district, "forum")[1]
    assert cli("backup", district, "--out", tmp_path / "backup.zip")[0] == 0
    invitations.redeem(district, used.secret, request(tmp_path / "first"))
    restored = tmp_path / "restored"
    assert cli("restore", tmp_path / "backup.zip", restored)[0] == 0
    with pytest.raises(UpstanderError, match="withdrawn"):
        invitations.redeem(restored, used.secret, request(tmp_path / "second"))
    assert invitations.redeem(restored, waiting.secret, request(tmp_path / "third"))[0] == "forum"


def test_mistakes_are_named_and_use_nothing_up(cli, district, tmp_path):
    (file, _), new = invited(district), tmp_path / "new"
    text = file.read_text()
    (damaged := tmp_path / "damaged.toml").write_text(text.replace("MII", "???"))
    (pushy := tmp_path / "pushy.toml").write_text(
        text.replace("[site]\n", '[site]\nwitness_copy = "elsewhere"\n')
    )
    for arguments, cause in {
        ("init", "--out", new): "name the sites",
        ("init", "--out", new, "a", "A"): "named twice",
        ("init", "--out", new, "a", "b", "--sites", 1): "2 sites are named",
        ("invite", district, "server"): "cannot name a site",
        ("invite", district, "a", "--host", "b:1"): "with no port",
        ("admit", tmp_path): "not a folder from init",
        ("join", damaged, new): "authority is damaged",
        ("join", pushy, new): "only a site may set",
        ("join", file, tmp_path, "--yes"): "is in use",
        ("join", file, tmp_path / "early", "--yes", "--wait", 0): "upstander admit is running",
    }.items():
        status, _, error = cli(*arguments)
        assert (status, cause in error) == (1, True), error
    assert (new.exists(), enrolled(district)) == (False, ())
    with answering(district, Invitation.read(file)):
        assert cli("join", file, tmp_path / "early", "--yes")[0] == 0
