import json

import pytest

from tests.tiny import write_rows

ROWS = [("one", "Hate Speech"), ("two", "2"), ("three", "spam"), ("four", "none")]


def labels(cli, tmp_path, table, folder="forum"):
    (tmp_path / folder).mkdir(exist_ok=True)
    (tmp_path / "map.csv").write_text(table)
    file = write_rows(tmp_path / folder / "train.csv", ROWS)
    status, out, error = cli("data", "check", file, "--label-map", tmp_path / "map.csv", "--json")
    return error if status else json.loads(out)["labels"]


@pytest.mark.parametrize(
    "table",
    [
        "from,to\nhate_speech,rude\n2,none\nspam,\n",
        "Our labels\n\nTO;From\nRude;HATE SPEECH\n\nnone;2.0\n;spam\n",
        "file,from,to\n,hate speech,rude\nForum/train.csv,2,none\n,2,rude\ntrain.csv,spam,\n",
    ],
)
def test_labels_are_renamed_or_dropped_however_the_table_was_saved(cli, tmp_path, table):
    assert labels(cli, tmp_path, table) == {"none": 2, "rude": 1}


def test_a_label_may_stand_for_any_of_several(cli, tmp_path):
    table = "from,to\nhate speech,Age | gender\n2,age\nspam,\n"
    assert labels(cli, tmp_path, table) == {"age": 2, "gender": 1, "none": 1}
    shown = cli("data", "check", tmp_path / "forum/train.csv", "--label-map", tmp_path / "map.csv")
    assert "age or gender" in shown[1]
    assert shown[2].endswith('text in "text", label in "label"; 4 rows.\n')


def test_a_row_for_another_file_is_not_applied(cli, tmp_path):
    assert "2" in labels(cli, tmp_path, "file,from,to\nforum/train.csv,2,none\n", "school")


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("from,to\n2,none\n2,rude\n", "row 3 maps '2' a second way"),
        ("a,b\n1,2\n", '"from" and "to"'),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(cli, tmp_path, table, cause):
    assert cause in labels(cli, tmp_path, table)
