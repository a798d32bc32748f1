"""The folder that `serve` stores in, and the rules that the site's policy sets for it."""

import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from upstander_common.errors import UpstanderError
from upstander_detector.model import starters
from upstander_detector.text.normalise import normalise
from upstander_moderation.queue import retention
from upstander_moderation.store import Correction, Store
from upstander_moderation.store.corrections import folded
from upstander_moderation.store.database import MOVED
from upstander_moderation.store.options import options


def folder_for(model: Path, folder: Path | None = None) -> Path:
    """By default the folder that holds the model, which for a site's model is the site's."""
    if folder is None and model in map(starters.folder_of, starters.NAMES):
        # These come with the package, whose folder goes with the next upgrade.
        home = os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share"
        (folder := Path(home, "upstander")).mkdir(mode=0o700, parents=True, exist_ok=True)
    # Not resolved: a site's model may be a link to a folder elsewhere.
    folder = folder or Path(os.path.normpath(model.absolute())).parent
    if folder.resolve().is_relative_to(model.resolve()):
        raise UpstanderError(
            f"{folder} is inside the model's folder, which gets shared and replaced. "
            "Give --feedback another folder."
        )
    return folder


class Feedback:
    """Guarantee: a correction never holds its author's name."""

    def __init__(
        self, folder: Path, trains: bool = False, pseudonym: Callable[[str], str] | None = None
    ) -> None:
        """A folder `trains` if runs read it. It has a `pseudonym` if their unit is the author."""
        if folder.exists() and not folder.is_dir():
            raise UpstanderError(f"{folder} is not a folder. Give the folder for corrections.")
        self.folder, self.store = folder, Store(folder)
        self.database = self.store.database
        self.trains, self.by_author, self._pseudonym = trains, bool(pseudonym), pseudonym

    def pseudonym(self, author: str) -> str:
        """As the site's client makes it from its file, so that both count as one author."""
        name = folded(author)
        return self._pseudonym(name) if self._pseudonym and name else ""

    def check(self, text: str, author: str) -> None:
        """Refuses a message whose correction no run could use."""
        if not normalise(text).text:
            raise UpstanderError("the message is empty, so there is nothing to correct.")
        if self.by_author and not self.pseudonym(author):
            raise UpstanderError(
                "this site's privacy unit is the author, so a correction must name the author."
            )

    def add(self, text: str, labels: Sequence[str], author: str = "") -> Correction:
        self.check(text, author)
        return self.store.put(text, labels, self.pseudonym(author), author)

    def texts_of(self, author: str) -> set[str]:
        return retention.texts_of(self.database, author, self.pseudonym(author))

    def _moved(self) -> list[Path]:
        return list(self.folder.glob(MOVED.replace(".sqlite", "*.sqlite")))

    def erase(
        self, author: str = "", also: retention.Wanted | None = None, dry_run: bool = False
    ) -> retention.Erased:
        """Removes what one person wrote, and all that `also` picks, from queue and corrections."""
        if not (folded(author) or also):
            raise UpstanderError("give the name of the author to erase.")
        erased = retention.erase(self.database, author, self.pseudonym(author), also, dry_run)
        if not dry_run:
            for moved in self._moved():
                moved.unlink(missing_ok=True)
        return erased

    def expire(self) -> int:
        """The file that was left by a move to another database ages like the messages in it."""
        for moved in self._moved():
            with self.database.read() as connection:
                days = options(connection).keep_days
            if moved.stat().st_mtime < time.time() - days * retention.DAY:
                moved.unlink(missing_ok=True)
        return retention.expire(self.database)
