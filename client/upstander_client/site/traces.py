"""What a site works out from its messages without noise, and can work out again."""

from dataclasses import replace
from pathlib import Path

from upstander_common.errors import UpstanderError
from upstander_common.formats.files import EXPLANATION, Output, killed_copies
from upstander_common.formats.folders import FEATURES, PERSONAL
from upstander_detector.load import kind_of

CACHE = "cache"
PAGE = replace(EXPLANATION, mode=0o600)
PAGES = Output("a list of explanations", (".json",), b'"completeness_error"', 0o600)
FIGURES = Output("an evaluation", (".json",), b'"per_class"', 0o600)

_KINDS = {"explanation-*.html": PAGE, "explanations.json": PAGES, "evaluation.json": FIGURES}


def exact_files(folder: Path) -> list[Path]:
    """An operator's own file that has one of these names is not among them."""
    found = ((path, kind) for pattern, kind in _KINDS.items() for path in folder.glob(pattern))
    return sorted(path for path, kind in found if _is(kind, path))


def _is(kind: Output, path: Path) -> bool:
    try:
        kind.check(path)
    except UpstanderError:
        return False
    return True


def traces(folder: Path) -> list[str]:
    """The names of those files, and the personal model's."""
    personal = kind_of(folder / PERSONAL) == "personal"
    return [PERSONAL] * personal + [path.name for path in exact_files(folder)]


def leftovers(folder: Path) -> list[Path]:
    """What killed programs had half written. Earlier releases left whole copies of the folder."""
    halves = [*folder.glob(".explanation*.partial"), *folder.glob(f"{PERSONAL}/.*.partial")]
    return halves + killed_copies(folder)


def drop_cache(folder: Path) -> None:
    for path in (folder / CACHE).glob(f"{FEATURES}*"):
        path.unlink()
