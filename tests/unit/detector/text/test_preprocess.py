import pytest

from upstander_detector.text.preprocess import preprocessed, traced

TEXT = "@user U aren't coooool, the 3 Mice were hiding! http"


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        (["language"], TEXT),
        (["letters"], "arent cool the mice were hiding"),
        (["abbreviations"], "@user you are not coooool , the 3 mice were hiding ! http"),
        (["abbreviations", "letters", "stop_words"], "cool mice hiding"),
        (["abbreviations", "letters", "lemmas"], "you be not cool the mouse be hide"),
    ],
)
def test_each_step_does_its_part(steps, expected):
    assert preprocessed(TEXT, steps) == expected


def test_each_character_is_traced_to_its_word():
    text, sources = traced(TEXT, ["abbreviations", "letters", "lemmas"])
    assert len(sources) == len(text)
    assert [TEXT[slice(*sources[text.index(w)])] for w in ("you", "not", "mouse")] == [
        "U",
        "aren't",
        "Mice",
    ]
