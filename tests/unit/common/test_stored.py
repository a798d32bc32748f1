import pytest

from upstander_common.errors import UpstanderError
from upstander_common.formats.stored import Format, Stored
from upstander_common.plan import Plan


class Notes(Stored):
    FORMAT = Format.LEDGER
    words: tuple[str, ...] = ()

    @classmethod
    def upgraded(cls, values):
        return {"words": values["text"].split()}


@pytest.mark.parametrize(
    ("name", "text"), [("a.toml", 'text = "x y"'), ("a.json", '{"text": "x y"}')]
)
def test_an_old_file_is_upgraded_and_written_in_the_newest_version(tmp_path, name, text):
    (path := tmp_path / name).write_text(text)
    Notes.read(path).write(path)
    assert Format.LEDGER.read(path) == {"format": Format.LEDGER.version, "words": ["x", "y"]}
    assert Notes.read(path) == Notes(words=("x", "y"))


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("a.toml", "format = 99\nnew_key = 1", "a.toml has ledger format 99.*Upgrade Upstander"),
        ("a.json", '{"format": 99, "words": 1}', "a.json has ledger format 99.*Upgrade Upstander"),
        ("a.json", '{"format": true}', "damaged .its format is True.. Restore it"),
        ("a.json", "[" * 100_000, "damaged .it is not a JSON object"),
        ("a.json", '{"format": 2, "words": 1}', r"a.json is damaged \(words = 1"),
        ("a.toml", "format = 2\nwrods = []", "a.toml: there is no setting wrods"),
    ],
    ids=range(6),
)
def test_a_newer_file_is_told_from_a_damaged_one(tmp_path, name, text, said):
    (tmp_path / name).write_text(text)
    with pytest.raises(UpstanderError, match=said):
        Notes.read(tmp_path / name)


def test_a_newer_plan_asks_for_an_upgrade():
    with pytest.raises(UpstanderError, match=r"does not read format 99\. Upgrade"):
        Plan.parse({"format": 99, "new_key": 1}, "plan.toml")
