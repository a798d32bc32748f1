"""Upstander as a user drives it."""

import hashlib
import io
import json
import shutil
import socket
import subprocess
import tomllib
from contextlib import contextmanager, redirect_stdout

import httpx
import tomli_w
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.harness import UPSTANDER, in_background, until
from upstander import UpstanderError
from upstander.cli.commands import app


def run(*arguments):
    """A command, in this process. Several can run at once, and a mistake raises."""
    assert not app(list(map(str, arguments)), prog_name="upstander", standalone_mode=False)


def lines(*arguments):
    with redirect_stdout(io.StringIO()) as out:
        run(*arguments, "--json")
    return list(map(json.loads, out.getvalue().splitlines()))


def report(*arguments):
    (found,) = lines(*arguments)
    return found


def doctor(site, data):
    """Its report, which comes whether or not the site is ready."""
    with redirect_stdout(io.StringIO()) as out:
        try:
            run("doctor", site, "--data", data, *columns(data), "--json")
        except UpstanderError as error:
            assert "not ready" in str(error)
    return json.loads(out.getvalue())


def budget(site, data):
    """It is "ok" if every unit in the file can afford the plan, and "failed" if none can."""
    return next(c["status"] for c in doctor(site, data)["checks"] if c["check"] == "budget")


def columns(data):
    by_author = data.read_bytes().startswith(b"text,label,author")
    return ["--author-column", "author"] * by_author


def read_json(path):
    return json.loads(path.read_bytes())


def read_rounds(folder):
    return list(map(json.loads, (folder / "rounds.jsonl").read_bytes().splitlines()))


def read_toml(path):
    return tomllib.loads(path.read_text("utf-8"))


def edit_toml(path, **changes):
    path.write_text(tomli_w.dumps(read_toml(path) | changes), "utf-8")


def sites(federation):
    return sorted(path.parent for path in federation.glob("*/site.toml"))


def known_key(number):
    """Anyone can work these keys out, so none has to be stored, and none protects anything."""
    digest = hashlib.sha256(f"Upstander's test key {number}".encode()).digest()
    return ec.derive_private_key(int.from_bytes(digest[:31]), ec.SECP256R1())


def restore_key(path, certificate):
    public = x509.load_pem_x509_certificate(certificate).public_key()
    key = next(key for key in map(known_key, range(200)) if key.public_key() == public)
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    path.touch(0o600)
    path.write_bytes(key.private_bytes(*form, serialization.NoEncryption()))


def free_ports(count):
    probes = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [probe.getsockname()[1] for probe in probes]
    for probe in probes:
        probe.close()
    return ports


def revived(stored, out):
    """A copy of a stored federation, with its keys, and on ports that are free here."""
    shutil.copytree(stored, out)
    for certificate in out.glob("*/certificate.pem"):
        restore_key(certificate.with_name("key.pem"), certificate.read_bytes())
    port, status_port = free_ports(2)
    edit_toml(out / "server" / "server.toml", port=port, status_port=status_port)
    for site in sites(out):
        edit_toml(site / "site.toml", port=port)
    return out


def status_page(federation):
    port = read_toml(federation / "server" / "server.toml")["status_port"]
    return httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=120)


def answers(http, route):
    try:
        return http.get(route).is_success
    except httpx.TransportError:
        return False


def federate(federation, *options):
    """Runs the server and every site to the end."""
    server = in_background(run, "server", federation / "server", *options)
    with status_page(federation) as http:
        until(lambda: server.result() if server.done() else answers(http, "/healthz"))
    files = {site: site.with_suffix(".csv") for site in sites(federation)}
    clients = [
        in_background(run, "client", site, "--data", data, *columns(data))
        for site, data in files.items()
    ]
    for party in (*clients, server):
        party.result(300)


@contextmanager
def serving(model, feedback):
    (port,) = free_ports(1)
    options = ["--model", model, "--feedback", feedback, "--port", str(port)]
    with (
        subprocess.Popen([*UPSTANDER, "serve", *options]) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=120) as http,
    ):
        try:
            until(lambda: process.poll() is not None or answers(http, "/health"))
            yield http
        finally:
            process.kill()


def with_members_in(folder, model, out):
    """A copy of a model whose members are folders, told where those folders now are."""
    shutil.copytree(model, out)
    plan = out / "plan.toml"
    then = read_toml(plan)["model"]["members"][0].rpartition("/")[0]
    plan.write_text(plan.read_text("utf-8").replace(then, folder.as_posix()), "utf-8")
    return out
