from collections import Counter

import pytest

from tests.tiny import examples, messages
from upstander_common.task import SOSNET
from upstander_common.unit import open_position
from upstander_detector.files.clean import clean
from upstander_detector.files.split import shards, write_csv
from upstander_detector.files.table import Row, Table
from upstander_detector.sentences.bundled import bundled_examples


def cleaned(*rows, by_author=False):
    return clean((Row(number, *row) for number, row in enumerate(rows, 1)), by_author)


def test_each_dropped_row_has_one_reason():
    result = cleaned(
        *[("Hi @ann", "none"), ("hi  @bo", "none"), (" ", "none"), ("x", "")],
        *[("same", "none"), ("SAME", "rude"), ("same", "none"), ("a" * 100_001, "none")],
    )
    assert [e.text for e in result.examples] == ["Hi @user"]
    assert result.dropped_rows == {
        "duplicate": [2],
        "empty": [3],
        "no_label": [4],
        "conflicting_labels": [5, 6, 7],
        "too_long": [8],
    }


def test_copies_pool_their_labels_unless_one_is_harmless_and_another_harmful():
    result = cleaned(
        *[("a", "threat"), ("A", "insult"), ("b", "age|none"), ("b", "gender")],
        *[("c", "age|gender"), ("c", "none"), ("d", "insult", "", ("none",))],
    )
    assert [(e.label, e.labels) for e in result.examples] == [
        ("insult", {"insult", "threat"}),
        ("age", {"age", "gender", "none"}),
    ]
    assert result.dropped_rows == {
        "empty": [],
        "duplicate": [2, 4],
        "conflicting_labels": [5, 6, 7],
    }
    rows = [Row(1, "a", "0"), Row(2, "a", "1")]
    assert [len(clean(rows, harmless=[fine]).examples) for fine in "12"] == [0, 1]


def test_a_repair_changes_what_the_model_reads_and_not_the_unit():
    (example,) = cleaned(("<b>Caf\u00c3\u00a9</b>", "none")).examples
    assert (example.text, example.unit) == ("Café", "<b>cafã copyright </b>")


def test_one_author_cannot_remove_the_messages_of_another():
    rows = [
        ("same", "none", "ann"),
        ("same", "rude", "bo"),
        ("same", "rude", "bo"),
        ("x", "rude", ""),
    ]
    result = cleaned(*rows, by_author=True)
    assert [(e.unit, e.label) for e in result.examples] == [("ann", "none"), ("bo", "rude")]
    assert (result.dropped["duplicate"], result.dropped["no_author"]) == (1, 1)


@pytest.mark.parametrize("alpha", [None, 0.1, 0.5, 100])
def test_shards_hold_every_example_once_and_repeat_with_the_seed(alpha):
    data = examples(messages(500))
    dealt = shards(data, 7, alpha, seed=1)
    assert Counter(e for shard in dealt for e in shard) == Counter(data)
    assert dealt == shards(data, 7, alpha, seed=1) != shards(data, 7, alpha, seed=2)


def test_iid_shards_are_even_and_a_low_alpha_skews_them():
    data = examples(messages(1000))

    def rude_shares(alpha):
        dealt = [shard for shard in shards(data, 10, alpha, 0) if shard]
        return [sum(e.label == "rude" for e in shard) / len(shard) for shard in dealt]

    assert {len(shard) for shard in shards(data, 10, None, 0)} == {100}
    assert max(rude_shares(None)) - min(rude_shares(None)) < 0.03
    assert max(rude_shares(0.1)) - min(rude_shares(0.1)) > 0.8


def test_an_author_stays_at_one_site():
    data = examples([(*row, f"author {n % 20}") for n, row in enumerate(messages(200))])
    assert sum(len({e.unit for e in shard}) for shard in shards(data, 5, 0.5, 0)) == 20


def test_the_hold_out_hash_is_even_and_never_changes():
    assert sum(open_position(str(n)) < 0.1 for n in range(10_000)) == pytest.approx(1000, abs=100)
    assert open_position("hello") == pytest.approx(0.163093682)


def test_written_shards_read_back_the_same_and_hold_no_formula(tmp_path):
    data = examples(
        [("=cmd|' /c calc'!A1", "-1"), ("@ann hi\r\nthere", "rude"), ('"x", y', "a", "", ("b",))]
    )
    write_csv(tmp_path / "shard.csv", data)
    again = clean(Table(tmp_path / "shard.csv")).examples
    assert [(e.unit, e.labels) for e in again] == [(e.unit, e.labels) for e in data]
    assert not any(f'"{sign}' in (tmp_path / "shard.csv").read_text() for sign in "=@-")


def test_the_bundled_sentences_cover_the_default_labels():
    counts = Counter(example.label for example in bundled_examples())
    assert set(counts) == set(SOSNET)
    assert min(counts.values()) >= 80
