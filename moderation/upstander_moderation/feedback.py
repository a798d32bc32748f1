"""The folder that `serve` stores in, and the rules that the site's policy sets for it."""

import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from upstander_common.errors import UpstanderError
from upstander_detector.model.starters import is_shipped
from upstander_detector.text.normalise import normalise
from upstander_moderation.queue import erasure, merging, retention
from upstander_moderation.store import Correction, Database, Store, audit
from upstander_moderation.store.database import MOVED
from upstander_moderation.store.marks import folded, writer_of
from upstander_moderation.store.options import options


def folder_for(model: Path, folder: Path | None = None) -> Path:
    """By default the folder that holds the model, which for a site's model is the site's."""
    if folder is None and is_shipped(model):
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
        self,
        folder: Path,
        trains: bool = False,
        pseudonym: Callable[[str], str] | None = None,
        on_erase: Callable[[set[str]], None] | None = None,
    ) -> None:
        """A folder `trains` if runs read it. It has a `pseudonym` if their unit is the author.
        `on_erase` is given a person's marks before they are erased by name.
        """
        self._on_erase = on_erase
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

    def add(
        self, text: str, labels: Sequence[str], author: str = "", space: str = ""
    ) -> Correction:
        self.check(text, author)
        return self.store.put(text, labels, self.pseudonym(author), author, space)

    def accounts(self, author: str, source: str | None = None) -> set[str]:
        """The folded id that an id or a name stands for in the queue, if it is there."""
        person = self._person(author, source)
        return {person.account} if person.known else set()

    def names_of(self, author: str, source: str | None = None) -> set[str]:
        return erasure.names_of(self.database, self._person(author, source))

    def erase(
        self,
        author: str = "",
        also: erasure.Wanted | None = None,
        dry_run: bool = False,
        source: str | None = None,
        cases: bool = False,
        by: str = audit.COMMAND_LINE,
    ) -> erasure.Erased:
        """Removes what one person wrote, and all that `also` picks, from queue and corrections."""
        if not (folded(author) or also):
            raise UpstanderError("give the name of the author to erase.")
        person = self._person(author, source)
        if self._on_erase and person.account and not dry_run:
            self._on_erase({writer_of(person.account), self.pseudonym(person.account)} - {""})
        erased = erasure.erase(self.database, person, also, dry_run, cases, by)
        if not dry_run:
            for moved in self._moved():
                moved.unlink(missing_ok=True)
        return erased

    def restore_from(self, copy: Path) -> bool:
        """Takes in the queue of an unpacked backup.

        Returns False if it has none, or if the folder's own queue is a later state of that one.
        """
        backup = Database(copy)
        if backup.exists and not self._continues(backup):
            with self.database.write() as queue, backup.read() as source:
                self.database.keys().learn(backup.keys())
                merging.merge(source, queue)
            return True
        with self.database.write(create=False):
            self.database.keys().learn(backup.keys())
        return False

    def expire(self) -> int:
        """The file that was left by a move to another database ages like the messages in it."""
        now = time.time()
        believed = retention.believe_clock(self.database, now)
        with self.database.read() as connection:
            days = options(connection).keep_days
        for moved in self._moved():
            if not believed:
                moved.touch()
            elif moved.stat().st_mtime < now - days * retention.DAY:
                moved.unlink(missing_ok=True)
        return retention.expire(self.database, now)

    def _continues(self, backup: Database) -> bool:
        if not self.database.exists:
            return False
        with self.database.read() as queue, backup.read() as source:
            return merging.are_related(queue, source)

    def _person(self, author: str, source: str | None) -> erasure.Person:
        return erasure.find(self.database, author, source, self.pseudonym)

    def _moved(self) -> list[Path]:
        return list(self.folder.glob(MOVED.replace(".sqlite", "*.sqlite")))
