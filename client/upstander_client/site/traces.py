"""What a site works out from its messages without noise, and can work out again."""

import shutil
from dataclasses import replace
from pathlib import Path

from upstander_common.errors import UpstanderError
from upstander_common.formats.files import EXPLANATION, Output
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


def drop_exact_files(folder: Path, dry_run: bool = False) -> list[str]:
    """Returns their names, and the personal model's."""
    files, personal = exact_files(folder), kind_of(folder / PERSONAL) == "personal"
    if not dry_run:
        for path in (*files, *folder.glob(".explanation*.partial")):
            path.unlink()
        if personal:
            shutil.rmtree(folder / PERSONAL)
    return [PERSONAL] * personal + [path.name for path in files]


def drop_cache(folder: Path) -> None:
    for path in (folder / CACHE).glob(f"{FEATURES}*"):
        path.unlink()
