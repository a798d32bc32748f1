import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from upstander_detector.text.normalise import normalise

DISGUISED = ["h4t3", "d u m b", "p.i.g", "uglу", "\u200b", "İ"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("you &amp; me &lt;3 &amp;amp; &#128514;", "you & me <3 & face with tears of joy"),
        ("see https://t.co/AbC now", "see http now"),
        ("@Sam_99 write to a@b.org", "@user write to a@b.org"),
        ("ha😂😂😂ok", "ha face with tears of joy ok"),
        ("sooooo stuuuupid", "soo stupid"),
        ("1000000 and 007, part III", "1000000 and 007, part III"),
        ("  two\n\nlines\t", "two lines"),
        ("ｗｉｄｅ cafe\u0301", "wide café"),
        ("AT&T &unreal; &copy", "AT&T &unreal; &copy"),
        ("привет 你好", "привет 你好"),
        ("Henry VIII, xviii, WWIII, IEEE, 0xFFFF", "Henry VIII, xviii, WWIII, IEEE, 0xFFFF"),
        ("half \ud83d pair", "half pair"),
    ],
    ids=ascii,
)
def test_normalised_text(text, expected):
    assert normalise(text).text == expected


def test_words_map_back_to_the_original():
    text = "  @Sam &amp; 😡 you loooooser"
    result = normalise(text)

    def original(word):
        start = result.text.rindex(word)
        return text[slice(*result.source(start, start + len(word)))]

    assert [original(w) for w in ("@user", "&", "face", "looser")] == [
        "@Sam",
        "&amp;",
        "😡",
        "loooooser",
    ]


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.lists(
        st.sampled_from(["&amp;", "😂", "@a", "www.b", "ooo", " ", "ﬁ", *DISGUISED]) | st.text()
    ).map("".join)
)
def test_offsets_are_in_range_and_in_order(text):
    result = normalise(text)
    assert len(result.starts) == len(result.ends) == len(result.text)
    assert all(0 <= a < b <= len(text) for a, b in zip(result.starts, result.ends, strict=True))
    assert result.starts == sorted(result.starts)
    assert result.text == " ".join(result.text.split())


@pytest.mark.parametrize("piece", ["\ufdfa", "\ufdfaa\u3316", "😂🔪", "👨\u200d"], ids=ascii)
def test_spelling_out_adds_only_so_much_to_a_message(piece):
    text = piece * 5000 + " you idiot"
    spelt = normalise(text).text
    assert len(spelt) < len(text) + 5000
    assert spelt.endswith("you idiot")


@pytest.mark.parametrize("piece", ["\u0301\u0316", "\u0301\u200b\u0316\u200b"], ids=ascii)
def test_no_long_pile_of_marks_is_put_in_order(piece, monkeypatch):
    lengths, usual = [], unicodedata.normalize
    monkeypatch.setattr(
        unicodedata, "normalize", lambda form, text: lengths.append(len(text)) or usual(form, text)
    )
    normalise("a" + piece * 5000)
    assert max(lengths) <= 31
