import pytest

from tests.tiny import examples
from upstander_client.recipes import compile_recipe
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


def test_only_the_language_filter_drops_other_languages(make_plan):
    rows = examples(
        [
            ("nobody here likes you at all", "0"),
            ("personne ici ne veut te parler aujourd'hui, va-t'en", "1"),
        ]
    )
    plain, filtered = (
        compile_recipe(make_plan("privacy.mode=off", "model.labels=0,1", f"model.preprocess={s}"))
        for s in ([], ["language"])
    )
    assert (plain.usable(rows), filtered.usable(rows)) == (rows, rows[:1])
