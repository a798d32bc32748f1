"""A container for each party of a simulation, through the Docker SDK."""

import hashlib
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePosixPath

import docker
from docker.errors import DockerException, ImageNotFound
from docker.models.containers import Container
from docker.types import Mount
from huggingface_hub.constants import HF_HUB_CACHE

from upstander.simulation.child import Job
from upstander.simulation.runtime import Runtime
from upstander_common.errors import UpstanderError
from upstander_common.formats.folders import PLAN
from upstander_common.plan import ResolvedPlan

SERVER_IMAGE, CLIENT_IMAGE = "upstander-server", "upstander-client"
LABEL = "upstander.simulation"

_RUN, _FEATURES, _HUB = "/srv/run", "/srv/features", "/srv/members/hub"
_POLL_SECONDS = 2.0


class Containers(Runtime):
    """Each mounts only its own folder, on a network with no way out."""

    def __init__(self, out: Path) -> None:
        super().__init__(out.resolve())
        # The same for a run that is resumed, which so finds what a killed one left behind.
        self._name = f"upstander-{hashlib.sha256(bytes(self._out)).hexdigest()[:8]}"
        self._containers: list[tuple[Container, Path]] = []
        self._logged: set[Path] = set()
        self._polled = 0.0
        with _engine_errors():
            self._engine = docker.from_env()
            for image in (SERVER_IMAGE, CLIENT_IMAGE):
                self._engine.images.get(image)
        self._remove_all()

    def address(self) -> tuple[str, int]:
        return "server", 7441

    def start(self, rows_by_site: Mapping[str, int], cache: Path | None) -> None:
        members = ResolvedPlan.read(self._out / "server" / PLAN).model.members
        folders = [member for member in members if Path(member).is_absolute()]
        if not all(PurePosixPath(folder).is_absolute() for folder in folders):
            raise UpstanderError(
                "a container cannot find a member by its path on Windows. Give its name on the "
                "hub, or leave out --runtime docker."
            )
        shared = [_mount(Path(folder), folder, read_only=True) for folder in folders]
        # A starter's folder holds only its change to an encoder from the hub.
        if Path(HF_HUB_CACHE).is_dir():
            shared.append(_mount(Path(HF_HUB_CACHE), _HUB, read_only=True))
        if cache:
            cache.mkdir(mode=0o700, parents=True, exist_ok=True)
            shared.append(_mount(cache.resolve(), _FEATURES))
        threads = max((os.cpu_count() or 1) // max(len(rows_by_site), 1), 1)
        with _engine_errors():
            self._engine.networks.create(self._name, internal=True, labels={LABEL: self._name})
            self._run("server", SERVER_IMAGE, Job(role="server", out=_RUN), [], 1)
            for site in rows_by_site:
                job = Job(
                    role="worker", out=_RUN, sites=(site,), cache=_FEATURES if cache else None
                )
                self._run(site, CLIENT_IMAGE, job, shared, threads)

    def statuses(self) -> list[tuple[int | None, Path]]:
        if time.monotonic() - self._polled > _POLL_SECONDS:
            with _engine_errors():
                for container, log in self._containers:
                    if container.status != "exited":
                        self._poll(container, log)
            self._polled = time.monotonic()
        return [
            (container.attrs["State"]["ExitCode"] if container.status == "exited" else None, log)
            for container, log in self._containers
        ]

    def __exit__(self, *_: object) -> None:
        try:
            for container, log in self._containers:
                with suppress(DockerException, OSError):
                    self._keep_log(container, log)
        finally:
            self._remove_all()

    def _remove_all(self) -> None:
        """By label, which also finds a container whose creation was interrupted."""
        ours: dict[str, str | list[str] | bool] = {"label": f"{LABEL}={self._name}"}
        with _engine_errors(), ExitStack() as removals:
            for network in self._engine.networks.list(filters=ours):
                removals.callback(network.remove)
            for container in self._engine.containers.list(all=True, filters=ours):
                removals.callback(container.remove, force=True)

    def _keep_log(self, container: Container, log: Path) -> None:
        if log not in self._logged:
            with log.open("ab") as file:
                file.write(container.logs(stdout=False))
            self._logged.add(log)

    def _run(self, party: str, image: str, job: Job, mounts: list[Mount], threads: int) -> None:
        container = self._engine.containers.create(
            image,
            ["python", "-m", "upstander.simulation.child", job.model_dump_json()],
            name=f"{self._name}-{party}",
            network=self._name,
            networking_config={self._name: self._engine.api.create_endpoint_config([party])},
            use_config_proxy=False,
            mounts=[_mount(self._out / party, f"{_RUN}/{party}"), *mounts],
            environment={"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": str(threads)},
            user=f"{os.getuid()}:{os.getgid()}" if os.name == "posix" else None,
            labels={LABEL: self._name},
            healthcheck={"test": ["NONE"]},
            cap_drop=["ALL"],
        )
        log = "server.log" if job.role == "server" else "client.log"
        self._containers.append((container, self._out / party / log))
        container.start()

    def _poll(self, container: Container, log: Path) -> None:
        container.reload()
        self.hear(container.logs(stderr=False, tail=1).decode(errors="replace"))
        if container.status == "exited":
            self._keep_log(container, log)


def _mount(source: Path, target: str, read_only: bool = False) -> Mount:
    return Mount(target, str(source), "bind", read_only)


@contextmanager
def _engine_errors() -> Iterator[None]:
    try:
        yield
    except ImageNotFound:
        raise UpstanderError(
            f"Docker needs the images {SERVER_IMAGE} and {CLIENT_IMAGE}. In Upstander's source "
            "folder, run: docker compose build"
        ) from None
    except (DockerException, OSError) as error:
        raise UpstanderError(
            f"Docker failed ({str(error)[:300]}). Check that its engine is running, "
            "or leave out --runtime docker."
        ) from None
