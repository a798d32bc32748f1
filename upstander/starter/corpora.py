"""A folder of public corpora, one CSV file each, as `upstander data fetch starter` writes it."""

import csv
from dataclasses import dataclass
from pathlib import Path

from upstander_common.errors import UpstanderError

QUESTIONS = ("harmful", "insult", "threat", "identity_attack", "profanity", "sexual", "self_harm")
# Nobody labelled these. They are what a quiet day looks like, so an alarm on them is nearly always
# a false one.
EVERYDAY = ("everyday_sms", "everyday_tweets", "everyday_chat", "goemotions")


@dataclass(frozen=True)
class Row:
    """`answers` holds only the questions that its corpus asked, each as a share of yes."""

    corpus: str
    text: str
    answers: dict[str, float]

    @property
    def words(self) -> int:
        return len(self.text.split())


def read(folder: Path, corpus: str, split: str) -> list[Row]:
    path = folder / f"{corpus}.csv"
    if not path.is_file():
        raise UpstanderError(
            f"{folder} has no {path.name}. Download the corpora with "
            f"`upstander data fetch starter --out {folder}`."
        )
    with path.open(encoding="utf-8-sig", newline="") as file:
        records = csv.DictReader(file)
        try:
            rows = [
                Row(
                    corpus,
                    record["text"],
                    {name: float(record[name]) for name in QUESTIONS if record.get(name)},
                )
                for record in records
                if record["split"] == split
            ]
        except (KeyError, ValueError, csv.Error) as error:
            raise UpstanderError(
                f"{path}, line {records.line_num}: a corpus needs the columns text and split, and "
                f"numbers for its answers ({error})."
            ) from None
    return [row for row in rows if row.text.strip()]
