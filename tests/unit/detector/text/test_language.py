import pytest

from upstander_detector.text.language import in_language


@pytest.mark.parametrize(
    "text",
    [
        *("", "ok", "lol", "gg wp", "hahahaha", "12345", "😂😂", "@maria_lopez https://t.co/x"),
        *("bruh fr fr no cap", "u r so dumb lmao", "yo wassup fam", "déjà vu at the café"),
        *("Priya Raghunathan", "Giovanni Esposito Rossi", "thanks José María Núñez García"),
        "The word for thanks is спасибо, as my neighbour taught me yesterday.",
    ],
    ids=ascii,
)
def test_short_english_slang_and_names_are_in_language(text):
    assert in_language(text)


@pytest.mark.parametrize(
    "text",
    [
        *("eres un idiota", "tu es vraiment nul", "ich hasse dich", "você é um idiota"),
        *("привет", "Привет, как дела?", "你好", "नमस्ते दोस्त", "مرحبا بكم", "kamu bodoh sekali"),
        "Das Wetter ist heute sehr schön",
        "@sam hola, como estas hoy 😂😍🎉 https://t.co/x",
    ],
    ids=ascii,
)
def test_other_languages_are_marked(text):
    assert not in_language(text)
