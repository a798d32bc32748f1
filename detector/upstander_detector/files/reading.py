"""All that is decided about a file as a whole. Given this, each row is read from itself alone."""

from typing import Any, Literal

from upstander_common.formats.stored import Format, Stored

# The unit separator stands for a file of one column, whose commas are part of the text.
ONE_COLUMN = "\x1f"

Kind = Literal["text", "JSON Lines", "JSON", "Parquet", "workbook", "WhatsApp"]
Quoting = Literal["none", "either", "paired", "within lines"]


class Reading(Stored):
    FORMAT = Format.READING
    kind: Kind
    encoding: str = ""
    separator: str = ""
    quoting: Quoting = "either"
    """With `paired`, a cell may span lines. With `within lines`, a quotation mark may stand alone.
    A site is held to one of them, since with both a row could end another row's quotation.
    """
    part: str = ""
    """The sheet, or the list within a JSON object."""
    header: tuple[str, ...] = ()
    numbered: bool = False
    """The file has no header, and `header` holds the columns' numbers."""
    export: str = ""
    columns: dict[str, tuple[str, ...]] = {}  # noqa: RUF012  (pydantic copies it)
    """By role. A row's value is in the first of them that is filled."""
    flags: bool = False
    """The label's columns are named for a label each, and hold 0 or 1."""
    verbatim: bool = False
    """The text and the author are one field each, as it stands, and a workbook has one sheet.
    Format 1 read so, and a site keeps to that because its ledger knows rows by those two.
    """

    @classmethod
    def upgraded(cls, values: dict[str, Any]) -> dict[str, Any]:
        return values | {"verbatim": True}

    def __str__(self) -> str:
        layout: str = self.kind
        if self.kind == "text":
            layout = f"separated by {self.separator!r}"
            layout = "one column" if self.separator == ONE_COLUMN else layout
        facts = [
            self.export and f"{self.export} export",
            layout + f' "{self.part}"' * bool(self.part),
            self.encoding,
            "no header" * self.numbered,
            "quotation marks are text" * (self.quoting == "none"),
        ]
        taken = []
        for role in ("text", "label", "author", "group"):
            shown = [
                f"column {n}" if self.numbered else f'"{n}"' for n in self.columns.get(role, ())
            ]
            if role == "label" and self.flags:
                taken.append(f"a label for each of {', '.join(shown)}")
            elif shown:
                taken.append(f"{role} in {' or '.join(shown)}")
        return f"{', '.join(filter(None, facts))}; {', '.join(taken)}"
