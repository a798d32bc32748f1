"""Which columns hold the text, the label and the author."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from upstander_common.errors import UpstanderError
from upstander_detector.files import label_studio
from upstander_detector.files.authors import person
from upstander_detector.files.cells import quoted
from upstander_detector.files.exports import ORIGIN_COLUMNS, Export
from upstander_detector.files.json_records import Record, field, fields
from upstander_detector.files.labels import flag

Names = tuple[str, ...]

EXACT, NEAR = 4, 1
USUAL = {
    "text": ("text", "message", "comment", "tweet", "body"),
    "label": ("label", "class", "category", "type"),
    "author": ("author", "user", "username", "sender", "author_id", "user_id", "user_name"),
}
_LESS_USUAL = {"text": ("content", "contents", "message_content", "comment_content")}
_KIND_OF_ABUSE = re.compile(
    r"(is_)?(severe_)?(toxic(ity)?|obscene|threat|insult|identity_(hate|attack)|profanity"
    r"|sexual(_explicit)?|self_harm|harmful|hate(ful|_speech)?|harassment|abus(e|ive)|offensive"
    r"|(cyber)?bullying|racis[mt]|sexis[mt]|violence|spam)"
)
_WORD = re.compile(r"[A-Z]?[a-z]+|[^\W_]+")


@dataclass(frozen=True)
class Rename:
    file: str
    """The end of a path, in lower case. If it is empty, every file is meant."""
    old: str
    new: str

    def applies_to(self, path: Path) -> bool:
        end = PurePosixPath(self.file).parts
        return not end or tuple(p.casefold() for p in path.absolute().parts[-len(end) :]) == end


@dataclass(frozen=True)
class Columns:
    """What the user said about a file. A column is a name or, with no header, a number from 1."""

    text: str | None = None
    label: str | None = None
    author: str | None = None
    encoding: str | None = None
    renames: tuple[Rename, ...] = ()
    group: str | None = None

    def new_labels(self, path: Path) -> dict[str, str]:
        """A rename that names more of the file's path wins."""
        ordered = sorted(self.renames, key=lambda rename: len(rename.file))
        return {rename.old: rename.new for rename in ordered if rename.applies_to(path)}


def words(name: str) -> list[str]:
    return [word.casefold() for word in _WORD.findall(name)] if len(name) <= 200 else []


def matches(names: Sequence[str], role: str, given: str | None = None) -> tuple[list[str], int]:
    """The names that best fit a role, and how well: by name, by last word, or not at all."""
    if given:
        exact = [name for name in names if name == given]
        exact = exact or [name for name in names if words(name) == words(given) != []]
        return exact, EXACT if exact else 0
    # A cell that holds a separator is a row that was split in the wrong place.
    usual, split = USUAL[role], [(n, words(n)) for n in names if not re.search(r"[,;\t|]", n)]
    for accepted in (usual[:1], usual):
        spellings = {*accepted, *(f"{name}s" for name in accepted)}
        if exact := [name for name, w in split if "_".join(w) in spellings]:
            return exact, EXACT
    near = [
        name
        for name, w in split
        if (2 <= len(w) <= 3 and w[-1] in usual) or "_".join(w) in _LESS_USUAL.get(role, ())
    ]
    return near, NEAR if near else 0


def kinds_of_abuse(names: Sequence[str]) -> list[str]:
    return [name for name in names if _KIND_OF_ABUSE.fullmatch("_".join(words(name)))]


class Fields:
    """The columns of a table or the fields of its records, as the first rows show them."""

    def __init__(self, records: Sequence[Record], header: Names = ()) -> None:
        self._records, self._nested, self._values = records, not header, fields(records)
        self.names = list(header or self._values)

    def given(self, role: str, name: str) -> Names:
        found = matches(self.names, role, name)[0]
        if not found and self._nested and any(field(record, name) for record in self._records):
            found = [name]
        return self._one(found, role, f'column "{name}"')

    def usual(self, role: str, export: Export) -> Names:
        return self._one(*self._candidates(role, export))

    def fit(self, given: str | None, export: Export) -> bool:
        """Whether some field could be the text."""
        return bool(
            matches(self.names, "text", given)[0] if given else self._candidates("text", export)[0]
        )

    def label(self, given: str | None, export: Export) -> tuple[Names, bool]:
        """The label's columns, and whether each stands for one label."""
        if export.name == "Label Studio" and (answer := self._answer(given, export)):
            return answer, False
        if given and "," in given and given not in self.names:
            return sum((self.given("label", n.strip()) for n in given.split(",") if n), ()), True
        if given:
            return self.given("label", given), False
        candidates = self._candidates("label", export)
        kinds = [n for n in kinds_of_abuse(self.names) if self._may_hold("label", n, export)]
        if candidates[0] or not kinds:
            return self._one(*candidates), False
        others = [n for n in self.names if n not in kinds and self._holds_flags(n)]
        if others and not export.name:
            raise UpstanderError(
                f"{quoted(others)} may be labels like {quoted(kinds)}. Name all that are, as in "
                f'--label-column "{",".join(kinds + others[:20])}".'
            )
        return tuple(kinds), True

    def _answer(self, given: str | None, export: Export) -> Names:
        """Answers to two questions would contradict each other, so the user must pick one."""
        if asked := label_studio.questions(self._records):
            if given and given not in asked:
                return ()
            (question,) = self._one([given] if given else asked, "label", "question")
            return (label_studio.ANSWER + question,)
        if given or "annotations" in self.names:
            return ()
        taken = {*self._candidates("text", export)[0], *matches(self.names, "author")[0]}
        fields = [n for n in self.names if "." not in n and self._may_hold("label", n, export)]
        others = [name for name in fields if name not in taken]
        usual = next(iter(matches(others, "label")[0]), "")
        answers = label_studio.answers(self._records, others, usual, self._nested)
        return self._one(answers, "label", "label column")

    def origin(self, export: Export) -> dict[str, Names]:
        """Where a message came from is optional, so a doubt here stops nothing."""
        spelt = {"_".join(words(name)): name for name in self.names}
        found = {
            role: tuple(export.columns.get(role, "").split())
            or tuple(spelt[name] for name in usual.split() if name in spelt)
            for role, usual in ORIGIN_COLUMNS.items()
        }
        return found | {"author": tuple(self._candidates("author", export)[0])}

    def _candidates(self, role: str, export: Export) -> tuple[list[str], str, str]:
        """With an empty last part, they are an export's fields to try in turn, and not a tie."""
        usable = [name for name in self.names if self._may_hold(role, name, export)]
        top = [name for name in usable if not (self._nested and "." in name)]
        found, fit = matches(top, role)
        spelt = {name.strip().casefold(): name for name in self.names}
        own = [n for n in export.columns.get(role, "").split() if self._nested or n in spelt]
        trusted = fit == EXACT or not export.own
        is_plain = trusted and len(found) == 1 and found[0].strip().casefold() not in own
        if not is_plain and any(name.partition(".")[0] in spelt for name in own):
            return [spelt.get(name, name) for name in own], role, ""
        if not found:
            last = USUAL[role][:1] if role == "label" else USUAL[role] + _LESS_USUAL.get(role, ())
            found = [n for n in usable if n.rpartition(".")[2].casefold() in last]
        if role == "author" and len({person(name)[0] for name in found}) == 1:
            found = found[:1]  # One person's name and id, of which each row gives both.
        return found, role, f"{role} column"

    def _may_hold(self, role: str, name: str, export: Export) -> bool:
        value: Any = self._values.get(name)
        if role != "label":
            # A list of strings is taken, so that the row's error can say what is wrong with it.
            first = value[0] if isinstance(value, list) and value else value
            return not isinstance(first, list | dict)
        # Chats give each record the type "message", which tells it from a join or a call.
        if (export.own and re.fullmatch(export.own, name)) or (name, value) == ("type", "message"):
            return False
        return not isinstance(value, dict) or "choices" in value

    def _holds_flags(self, name: str) -> bool:
        try:
            said = {flag(field(record, name)) for record in self._records}
        except UpstanderError:
            return False
        return said - {None} != set() and words(name)[-1:] not in ([], ["id"], ["index"])

    def _one(self, found: list[str], role: str, wanted: str) -> Names:
        if len(found) > 1 and wanted:
            raise UpstanderError(
                f"the {role} column could be any of {quoted(found)}. Name it with --{role}-column."
            )
        if not found:
            ways = {
                "text": ", by number if the file has no header.",
                "label": ", with commas between several that hold 0 or 1.",
            }
            raise UpstanderError(
                f"no {wanted} among {quoted(self.names)}. Name it with --{role}-column"
                + ways.get(role, ".")
            )
        return tuple(found)
