import json
import shutil
import socket
import ssl
import tomllib
from datetime import timedelta

import grpc
import pytest
from cryptography import x509

from tests.harness import Gate, free_port, in_background, join, until
from tests.tiny import messages, write_rows
from upstander.provision import enrolment
from upstander_client.privacy.statement import statement
from upstander_client.protocol.app import SiteApp
from upstander_client.protocol.responder import Responder
from upstander_client.site.folder import Site
from upstander_client.transport import dial
from upstander_client.transport.connection import take_part
from upstander_common.errors import UpstanderError
from upstander_common.formats.folders import Credentials, SiteSettings
from upstander_common.plan import ResolvedPlan
from upstander_server.app import serve
from upstander_server.transport.grid import GrpcGrid

ROWS = messages(40)


@pytest.fixture
def coordinator(cli, tmp_path, members):
    tiny = (f"--set=model.members={members[0]}", "--set=model.tuning=none")
    out = tmp_path / "federation"
    settings = ("model.labels=none,rude", "federation.rounds=6", "federation.participation=1")
    options = ("--sites", 2, "--port", free_port(), "--enrol", *(f"--set={s}" for s in settings))
    assert cli("init", "--out", out, *options, *tiny)[0] == 0
    return out


@pytest.fixture
def enrol(cli, coordinator, tmp_path):
    def run(name, *options):
        site, kit = tmp_path / name, tmp_path / f"kit-{len(list(tmp_path.glob('kit-*')))}.toml"
        asked = cli("enrol", "request", site)
        signed = cli("enrol", "sign", coordinator, site / "request.pem", "--out", kit, *options)
        accepted = cli("enrol", "accept", site, kit)
        assert (asked[0], signed[0], accepted[0]) == (0, 0, 0), (asked, signed, accepted)
        assert asked[1].split("check code: ")[1].split()[0] in signed[1]
        assert accepted[1].split("check code is ")[1].split()[0] in signed[1]
        return site

    return run


def client(site, mods=()):
    def run():
        with Site(site, write_rows(site.with_suffix(".csv"), ROWS)) as opened:
            take_part(SiteApp(Responder(opened, hold=False), mods), 20)

    return in_background(run)


def listening(coordinator):
    return GrpcGrid(coordinator / "server", ResolvedPlan.read(coordinator / "server" / "plan.toml"))


def test_sites_enrol_renew_and_are_revoked_while_the_server_runs(coordinator, enrol, cli, tmp_path):
    server, gate = in_background(serve, coordinator / "server"), Gate(2, 4)
    school, forum = enrol("school"), enrol("forum")
    policy = tomllib.loads((school / "policy.toml").read_text())
    assert (policy["modes"], policy["epsilon"]) == (["local"], 3)
    secret = (school / "key.pem").read_text().splitlines()[1]
    others = [*coordinator.rglob("*.*"), *tmp_path.glob("kit-*")]
    assert not any(secret.encode() in path.read_bytes() for path in others)
    staying, leaving = client(school, [gate]), client(forum)
    with gate:
        old = shutil.copytree(school, tmp_path / "old", ignore=shutil.ignore_patterns("cache"))
        enrol("school", "--renew")
        assert cli("enrol", "revoke", coordinator, "school", "--old")[0] == 0
        with pytest.raises(UpstanderError, match="certificate is revoked"):
            dial.describe(old)
    with gate:
        assert cli("enrol", "revoke", coordinator, "forum")[0] == 0
        with pytest.raises(UpstanderError, match="certificate is revoked"):
            leaving.result(30)
    server.result(60)
    staying.result(60)
    lines = (coordinator / "server" / "rounds.jsonl").read_text().splitlines()
    assert [json.loads(lines[n])["selected"] for n in (0, -1)] == [["forum", "school"], ["school"]]
    assert (school / "key.pem").read_bytes() != (old / "key.pem").read_bytes()
    assert statement(school)["sent"][:2] == statement(old)["sent"][:2]


def test_an_unknown_certificate_is_refused_and_expiry_is_foretold(coordinator, enrol, caplog):
    site = enrol("school", "--days", 10)
    with listening(coordinator):
        dial.describe(site)
        assert "school's certificate expires on" in caplog.text
        settings = coordinator / "server" / "server.toml"
        settings.write_text(settings.read_text().replace("school", "other"))
        with pytest.raises(UpstanderError, match="not enrolled"):
            dial.describe(site)
        settings.write_text("broken")
        with pytest.raises(UpstanderError, match="not enrolled"):
            dial.describe(site)
        assert "earlier sites and certificate stay in force" in caplog.text


def test_a_link_ends_when_its_certificate_does(coordinator, tmp_path):
    site = tmp_path / "short"
    enrolment.request(site, None)
    with listening(coordinator) as grid:
        life = timedelta(seconds=4)
        enrolment.sign(coordinator, site / "request.pem", tmp_path / "kit.toml", False, life)
        enrolment.accept(site, tmp_path / "kit.toml")
        with dial.channel(SiteSettings.of(site), Credentials.read(site)) as link:
            frames, stream = join(link)
            until(grid.get_node_ids)
            with pytest.raises(grpc.RpcError, match="has expired"):
                next(stream)
            frames.put(None)
        with pytest.raises(dial.NoAnswerError):
            dial.describe(site)
    with pytest.raises(UpstanderError, match="certificate expired on"):
        client(site).result(60)


def test_the_server_shows_a_renewed_certificate_without_a_restart(coordinator, enrol, cli):
    site = enrol("school")
    context = ssl.create_default_context(cafile=site / "ca.pem")
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.load_cert_chain(site / "certificate.pem", site / "key.pem")
    context.set_alpn_protocols(["h2"])

    def shown(port):
        with context.wrap_socket(
            socket.create_connection(("127.0.0.1", port)), server_hostname="127.0.0.1"
        ) as link:
            return x509.load_der_x509_certificate(link.getpeercert(True))

    with listening(coordinator) as grid:
        before = shown(grid.port)
        assert cli("enrol", "renew-server", coordinator)[0] == 0
        renewed = (coordinator / "server" / "certificate.pem").read_bytes()
        assert x509.load_pem_x509_certificate(renewed) != before
        until(lambda: shown(grid.port) == x509.load_pem_x509_certificate(renewed), 20)


def test_mistakes_in_enrolling_are_named_and_change_nothing(coordinator, enrol, cli, tmp_path):
    school, twin, kit = enrol("school"), tmp_path / "twin", tmp_path / "new.toml"
    cli("enrol", "request", twin, "--name", "school")
    before = (coordinator / "server" / "server.toml").read_text()
    for arguments, problem in {
        ("sign", coordinator, twin / "request.pem", "--out", kit): "already enrolled",
        ("sign", coordinator, school / "ca.pem", "--out", kit): "is not a request.pem",
        ("sign", tmp_path, twin / "request.pem", "--out", kit): "not a folder from init",
        ("accept", twin, tmp_path / "kit-0.toml"): "does not answer a request",
        ("accept", twin, twin / "request.pem"): "not valid TOML",
        ("request", school, "--name", "forum"): "keeps the name",
        ("request", tmp_path / "x", "--name", "a\nb"): "cannot name a site",
        ("request", coordinator): "is in use",
        ("revoke", coordinator, "nobody"): "no certificate was issued",
    }.items():
        status, _, error = cli("enrol", *arguments)
        assert (status, problem in error) == (1, True), error
    assert (before, kit.exists()) == ((coordinator / "server" / "server.toml").read_text(), False)
    (school / "ledger.sqlite").unlink()
    cli("enrol", "accept", school, tmp_path / "kit-0.toml")
    data = write_rows(tmp_path / "rows.csv", ROWS)
    assert "will not start again from zero" in cli("client", school, "--data", data)[2]
