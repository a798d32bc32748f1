"""The files of a simulation: read, checked against each other, and dealt to the sites."""

import hmac
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from upstander_common.errors import UpstanderError
from upstander_common.formats.folders import site_names
from upstander_common.plan import Plan
from upstander_common.unit import open_position
from upstander_detector.files.clean import Cleaned, Example, check_labels, clean
from upstander_detector.files.header import Columns
from upstander_detector.files.split import shards
from upstander_detector.files.table import Table


def read_training_files(paths: Sequence[Path], columns: Columns, by_author: bool) -> list[Cleaned]:
    """Authors get pseudonyms under a key that is then forgotten, so no shard holds a name."""
    key = os.urandom(32)

    def pseudonym(name: str) -> str:
        return hmac.digest(key, name.encode(errors="surrogatepass"), "sha256")[:16].hex()

    tables = (Table(path, columns, pseudonym=pseudonym if by_author else None) for path in paths)
    return [clean(table, by_author) for table in tables]


def distinct_endings(files: Mapping[str, Path]) -> dict[str, str]:
    """As little of each path as tells the files apart."""
    parts = {name: path.resolve().parts for name, path in files.items()}
    depth = 1
    while len({each[-depth:] for each in parts.values()}) < len(set(parts.values())):
        depth += 1
    return {name: Path(*each[-depth:]).as_posix() for name, each in parts.items()}


@dataclass(frozen=True)
class Corpus:
    data: Sequence[Path]
    training: list[Cleaned]
    val: Path | None
    test: Path | None
    columns: Columns
    held: dict[Path, Cleaned]
    held_back: tuple[Path, ...] = ()
    """Those of `held` that were split off the training files, and are still to be written."""

    @classmethod
    def read(
        cls,
        data: Sequence[Path],
        val: Path | None = None,
        test: Path | None = None,
        columns: Columns | None = None,
        by_author: bool = False,
    ) -> "Corpus":
        columns = columns or Columns()
        for rename in columns.renames:
            if not any(rename.applies_to(path) for path in (*data, val, test) if path):
                raise UpstanderError(
                    f"the label map names {rename.file!r:.80}, which is not one of the files."
                )
        held = {path: clean(Table(path, columns)) for path in (val, test) if path}
        corpus = cls(data, read_training_files(data, columns, by_author), val, test, columns, held)
        empty = [path for path, cleaned in held.items() if not cleaned.examples]
        if empty or not corpus.labels:
            raise UpstanderError(f"{(empty or data)[0]}: no row has both a message and a label.")
        return corpus

    def split(self, shares: tuple[int, int, int], folder: Path) -> "Corpus":
        """Take the validation and test files that were not given out of the training files.

        A message's place depends on its own hash alone, and not on that of the sites' hold-outs.
        """
        examples = {e.identity: e for cleaned in self.training for e in cleaned.examples}
        places = {key: 100 * open_position(f"split {key}") for key in examples}
        bounds = {"val": (shares[0], 100 - shares[2]), "test": (100 - shares[2], 100)}
        files, held = {"val": self.val, "test": self.test}, dict(self.held)
        for name, (low, high) in bounds.items():
            rows = [example for key, example in examples.items() if low <= places[key] < high]
            if rows and not files[name]:
                files[name] = path = folder / f"{name}.csv"
                held[path] = Cleaned(rows, [], {})
        as_written = self.columns if self.test else Columns(encoding="utf-8")
        return replace(
            self,
            val=files["val"],
            test=files["test"],
            held=held,
            held_back=tuple(held.keys() - self.held.keys()),
            columns=as_written,
        )

    def examples(self, path: Path | None) -> list[Example]:
        return self.held[path].examples if path else []

    @property
    def labels(self) -> list[str]:
        return sorted({label for cleaned in self.training for label in cleaned.labels})

    @property
    def files(self) -> dict[str, Path]:
        """Each site's own file, if there is one for each."""
        return (
            dict(zip(site_names(len(self.data)), self.data, strict=True)) if self.data[1:] else {}
        )

    def deal(self, plan: Plan, say: Callable[[str], None]) -> list[list[Example]]:
        """A shard for each site, with nothing in it that is also validated or tested on."""
        for path, cleaned in [*zip(self.data, self.training, strict=True), *self.held.items()]:
            known = plan.model.labels if path == self.test else plan.model.known_labels
            check_labels(path, cleaned.labels, known)
            say(f"{path}: {cleaned.summary}.")
        seen = {e.identity for held in self.held.values() for e in held.examples + held.conflicting}
        kept = [
            [e for e in cleaned.examples if e.identity not in seen] for cleaned in self.training
        ]
        removed = sum(len(cleaned.examples) for cleaned in self.training) - sum(map(len, kept))
        if not any(kept):
            raise UpstanderError("every training message also occurs in --val or --test.")
        if self.held:
            say(f"Removed {removed:,} training messages that also occur in --val or --test.")
        if len(kept) > 1:
            return kept
        return shards(kept[0], plan.federation.clients, plan.federation.alpha, plan.seed)
