import os

import pytest

from upstander_common.errors import UpstanderError
from upstander_common.formats.files import EXPLANATION, RUN_REPORT

OURS = b"<html>" + RUN_REPORT.mark


def test_an_output_replaces_only_an_empty_file_or_its_own_kind(tmp_path):
    (path := tmp_path / "run.HTML").touch()
    for data in (OURS + b"first", OURS + b"second"):
        RUN_REPORT.write(path, data)
        assert path.read_bytes() == data
    with pytest.raises(UpstanderError, match="not an explanation that Upstander wrote"):
        EXPLANATION.write(path, EXPLANATION.mark)
    assert path.read_bytes() == OURS + b"second"


@pytest.mark.parametrize(
    "make",
    [
        lambda path: path.write_text("<title>My notes</title>"),
        lambda path: path.mkdir(),
        lambda path: path.symlink_to("nowhere"),
        os.mkfifo,
    ],
)
def test_what_a_user_put_there_is_left_as_it_is(tmp_path, make, caplog):
    make(path := tmp_path / "notes.html")
    before = path.lstat().st_ino, path.lstat().st_mtime_ns
    with pytest.raises(UpstanderError, match=r"notes\.html already exists"):
        RUN_REPORT.write(path, OURS)
    assert not RUN_REPORT.offer(path, OURS)
    assert "notes.html is left as it is" in caplog.text
    assert (path.lstat().st_ino, path.lstat().st_mtime_ns) == before


def test_an_output_cannot_take_the_name_of_a_file_of_data(tmp_path):
    with pytest.raises(UpstanderError, match=r"ends in \.html"):
        RUN_REPORT.write(tmp_path / "summary.json", OURS)
