"""The files in the server's folder and in a site's folder."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import Field

from upstander_common.errors import UpstanderError
from upstander_common.formats.stored import Format, Stored
from upstander_common.formats.transaction import finish
from upstander_common.plan.learning import Labels
from upstander_common.settings import unstored_default

SERVER = "server.toml"
SITE = "site.toml"
PLAN = "plan.toml"
POLICY = "policy.toml"
LEDGER = "ledger.sqlite"
ROUNDS = "rounds.jsonl"
MODEL = "model"
PERSONAL = "personal"
VERSIONS = "models"
ABANDONED = "abandoned"
REPORT = "report.html"
AUTHORITY = "ca.pem"
CERTIFICATE = "certificate.pem"
KEY = "key.pem"
FEATURES = "features.sqlite"
CACHE_GIGABYTES = 20.0


def site_names(count: int) -> list[str]:
    return [f"site-{number:02}" for number in range(1, count + 1)]


class Address(Stored):
    FORMAT = Format.SETTINGS
    host: str = Field(min_length=1, max_length=253)
    port: int = Field(ge=0, le=65_535)

    @property
    def target(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class ServerSettings(Address):
    """`server.toml`. `host` is the address to listen on."""

    sites: tuple[str, ...]
    revoked: tuple[str, ...] = ()
    """SHA-256 fingerprints of certificates."""
    status_host: str = Field(default="127.0.0.1", min_length=1, max_length=253)
    status_port: int | None = Field(default=None, ge=0, le=65_535)

    @property
    def status(self) -> Address:
        port = (self.port + 1) % 65_536 if self.status_port is None else self.status_port
        return Address(host=self.status_host, port=port)

    @classmethod
    def of(cls, folder: Path) -> Self:
        finish(folder)
        if not (folder / SERVER).is_file():
            raise UpstanderError(f"{folder} is not a server's folder: it has no {SERVER}.")
        return cls.read(folder / SERVER)


class SiteSettings(Address):
    """`site.toml`. `host` is the server's name."""

    name: str
    labels: Labels
    cache_gigabytes: float = unstored_default(CACHE_GIGABYTES, ge=0, le=1e6)
    witness_copy: str = unstored_default("", max_length=4096)

    @classmethod
    def of(cls, folder: Path) -> Self:
        finish(folder)
        if not (folder / SITE).is_file():
            raise UpstanderError(f"{folder} is not a site's folder: it has no {SITE}.")
        return cls.read(folder / SITE)


@dataclass(frozen=True)
class Credentials:
    """PEM files: the federation's authority, and this party's own certificate and key."""

    authority: bytes
    certificate: bytes
    key: bytes

    @classmethod
    def read(cls, folder: Path) -> "Credentials":
        paths = [folder / name for name in (AUTHORITY, CERTIFICATE, KEY)]
        for path in paths:
            if not path.is_file():
                raise UpstanderError(f"{path} is missing. Copy the whole folder that init wrote.")
        return cls(*(path.read_bytes() for path in paths))
