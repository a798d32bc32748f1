"""The site's own rules, against which every plan is checked."""

from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from upstander_common.formats.stored import Format, Stored
from upstander_common.plan import Mode, Unit
from upstander_common.plan.learning import Names

DEFAULT_LIFETIME = 3.0
DEFAULT_LABELS = 20
DEFAULT_PASSES = 20.0

COMMENT = """\
# This site's privacy policy. The site owns this file, and the client reads it when it starts.
#
# epsilon, delta  The most that one unit may ever spend here, over all runs.
# run_epsilon     The most that one run may spend. Leave it out for no separate limit.
# modes           Any of "local", "distributed" and "off". "off" gives no protection.
# unit            "message" or "author". It cannot change once anything is booked.
# encoders        The pretrained members that may be loaded, as name or name@revision.
# min_sites       The fewest sites in a secure sum that can be revealed, this one included.
# colluders       The fewest sites in league with the server that shared noise must withstand.
# curious_peers   The fewest other sites that it must withstand, each knowing its own share.
# peers           SHA-256 fingerprints of the only certificates allowed in a secure sum, if any.
# max_upload_bytes  The most that the site sends in one reply. Leave it out for no limit.
# max_labels      The most labels that a plan may train. It must know all those in site.toml.
# max_passes      The most times that one round may go over this site's messages.
# max_runs_per_day  The most runs that the site joins, or takes a model from, in 24 hours.
# public          true if this site's data is public: it reports exact figures and does not train.

"""


def _bare_hex(value: object) -> object:
    return value.replace(":", "").strip().lower() if isinstance(value, str) else value


Fingerprint = Annotated[str, BeforeValidator(_bare_hex), Field(pattern=r"^[0-9a-f]{64}$")]


class Policy(Stored):
    """The defaults trust nobody, and suit a site that joins on its own."""

    FORMAT = Format.POLICY
    epsilon: float = Field(default=DEFAULT_LIFETIME, gt=0)
    delta: float = Field(default=1e-5, ge=1e-10, le=0.1)
    run_epsilon: float | None = Field(default=None, gt=0)
    modes: tuple[Mode, ...] = ("local",)
    unit: Unit = "message"
    encoders: Names
    min_sites: int = Field(default=3, ge=2)
    colluders: int = Field(default=0, ge=0)
    curious_peers: int = Field(default=1, ge=0)
    peers: tuple[Fingerprint, ...] = ()
    max_upload_bytes: int | None = Field(default=None, ge=1000)
    max_labels: int = Field(default=DEFAULT_LABELS, ge=2)
    max_passes: float = Field(default=DEFAULT_PASSES, gt=0)
    max_runs_per_day: int = Field(default=24, ge=1)
    public: bool = False

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.modes:
            raise ValueError("modes is empty, so no plan could be accepted.")
        return self
