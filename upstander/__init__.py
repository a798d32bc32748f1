"""Train one cyberbullying detector across sites that cannot share their messages."""

from typing import TYPE_CHECKING

from upstander_common.errors import UpstanderError

if TYPE_CHECKING:
    from upstander_detector.detector import Detector

__all__ = ["Detector", "UpstanderError"]


def __getattr__(name: str) -> object:
    """Detector brings torch with it, which most commands do not need."""
    if name == "Detector":
        from upstander_detector.detector import Detector

        return Detector
    raise AttributeError(f"module 'upstander' has no attribute {name!r}")
