"""The `docker` command, as a user would type it."""

import json
import os
import signal
import subprocess
from contextlib import contextmanager

import httpx

from tests.harness import until
from upstander.provision.draft import Draft
from upstander_detector.model.hub import locate
from upstander_detector.model.starters import pretrained

PATIENCE = 900


def docker(*words, **options):
    done = subprocess.run(["docker", *map(str, words)], capture_output=True, text=True, **options)
    assert done.returncode == 0, (done.stdout + done.stderr)[-3000:]
    return done.stdout


def inspect(container):
    return json.loads(docker("inspect", container))[0]


def crash(container):
    """As the kernel would end it. After `docker kill`, Docker restarts nothing."""
    os.kill(inspect(container)["State"]["Pid"], signal.SIGKILL)


def get(url, **options):
    try:
        return httpx.get(url, timeout=60, **options)
    except httpx.TransportError:
        return None


def fill_members(project, uid=""):
    """The engine cannot reach the hub, so a project's volume is filled as its user would do it."""
    volume, model = f"{project}_members{uid}", Draft.load().plan().model
    labels = (f"--label=com.docker.compose.{x}" for x in (f"project={project}", "volume=members"))
    docker("volume", "create", *labels, volume)
    for member in model.members:
        cached = locate(*pretrained(member, model.revisions.get(member)))[0].parents[1]
        mounts = (f"--volume={volume}:/srv/members", f"--volume={cached}:/given:ro")
        copy = f"mkdir -p /srv/members/hub && cp -a /given /srv/members/hub/{cached.name}"
        copy += f" && chown -R {uid or 1000} /srv/members/hub"
        docker("run", "--rm", "--user=0", *mounts, "upstander-client", "sh", "-c", copy)


class Compose:
    def __init__(self, checkout, *files, **variables):
        self._words = ["compose", *(f"--file={file}" for file in files)]
        self._where = {
            "cwd": checkout,
            "env": os.environ | {k: str(variables[k]) for k in variables},
        }
        self._log = checkout / "up.log"

    def __call__(self, *words, **options):
        return docker(*self._words, *words, **self._where, **options)

    @contextmanager
    def up(self):
        """In the foreground, as at a terminal. Leaving the block is Ctrl-C."""
        with self._log.open("w") as log:
            command = ["docker", *self._words, "up"]
            self.process = subprocess.Popen(
                command, stdout=log, stderr=log, process_group=0, **self._where
            )
        try:
            yield
        finally:
            if self.process.poll() is None:
                os.killpg(self.process.pid, signal.SIGINT)
            self.process.wait(120)

    @property
    def printed(self):
        return self._log.read_text()

    def until(self, condition):
        def met():
            found = condition()
            assert found or self.process.poll() is None, self.printed[-4000:]
            return found

        return until(met, PATIENCE)
