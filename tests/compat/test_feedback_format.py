"""Corrections that an earlier release stored, model-written. This file is never made again."""

import shutil
from pathlib import Path

from upstander_client.site.corrections import corrected
from upstander_detector.files.table import Row
from upstander_moderation.store import Store


def test_corrections_of_format_1_are_read_applied_and_replaced(tmp_path):
    store = Store(shutil.copytree(Path(__file__).with_name("feedback-1"), tmp_path / "site"))
    assert [(c.id, c.text, c.labels, c.author) for c in store] == [
        (4, "=thanks", ("none",), "5d41402abc4b2a76"),
        (3, 'Nobody likes you,\n"loser"', ("rude", "gender"), ""),
        (1, "See you at practice 😀", ("none",), ""),
    ]
    rows = corrected([Row(2, "see you at practice 😀", "rude")], store, by_author=False)
    assert [(row.number, row.label) for row in rows] == [
        (2, "none"),
        (0, "none"),
        (0, "gender|rude"),
    ]
    assert store.put("SEE YOU AT PRACTICE 😀", ["rude"]).id == 5
    assert [correction.id for correction in store] == [5, 4, 3]
