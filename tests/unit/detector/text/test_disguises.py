import pytest

from upstander_detector.text.normalise import identity, normalise


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("y0u 4r3 5tup1d 4nd 1t shows", "you are stupid and it shows"),
        ("k1ll the 1diot, he w1ll 1ose", "kill the idiot, he will lose"),
        ("H4T3 Y0U", "HATE YOU"),
        ("you @sshole, what a $tupid !diot!", "you asshole, what a stupid idiot!"),
        ("what a d0rkf4ce", "what a dorkface"),
        ("уоu аrе а ѕtuріd сор", "you are a stupid cop"),
        ("ΗΑΤΕ yοu", "HATE you"),
        ("ʏᴏᴜ ᴀʀᴇ ᴅᴜᴍʙ", "you are dumb"),
        ("𝐥𝐨𝐬𝐞𝐫", "loser"),
        ("i\u200bd\u200ci\u200do\u2060t\u00ad lo\ufeffser \u202eyou", "idiot loser you"),
        ("u\u0336g\u0336l\u0336y\u0336", "ugly"),
        ("you are a s t u p i d pig", "you are a stupid pig"),
        ("I h a t e them", "I hate them"),
        ("s.t.u.p.i.d l-o-s-e-r, g_o a*w*a*y", "stupid loser, go away"),
        ("y.o.u'r.e a p.i.g", "you're a pig"),
        ("g o   a w a y   d o r k f a c e !", "go away dorkface!"),
        ("n o b o d y l i k e s y o u , l o s e r", "nobody likes you, loser"),
        ("s t u p 1 d", "stupid"),
        ("getlostyouuglyfreak", "get lost you ugly freak"),
        ("you🌟are🌟so🌟dumb", "you glowing star are so dumb"),
        ("just killyourself ok", "just kill yourself ok"),
        ("🅨🅞🅤 🆂🆄🅲🅺", "you suck"),
        ("🇾🇴🇺 🇸🇺🇨🇰", "you suck"),
        ("you ꓡoser", "you Loser"),
        ("ѕ\u200b t u р i d", "stupid"),
    ],
    ids=ascii,
)
def test_a_disguise_is_undone(text, expected):
    assert normalise(text).text == expected


@pytest.mark.parametrize(
    "text",
    [
        "1st 2nd 3rd at 4pm, 5k for $5, 100k, 1080p, 10s, 50years, 3v3, 455 and 1337",
        "mp3 h2o covid19 b4 gr8 ps4 H1N1 R2D2 log4j i18n win10 A4 C++ html5 base64 v1.2.3",
        "write to sam@example.com, wow!this #pray4life pic.twitter.com/jiSD3vtLiu",
        "the U.S.A. e.g. J. R. R. Tolkien, options a b c d e, x + y = z, 1 2 3 4 5, u r a star",
        "Привет, как дела? Это сор и роса, купи iPhone",
        "а он сам",
        "he said хорошо and оса twice",
        "καλημέρα, το α και το ο",
        "5μm of an α-helix",
        "می\u200cخواهم क्\u200dष",
        "你 好 吗 朋 友",
        "café naïve ışık kırmızı",
        "heartbroken youngsters nevertheless #loveyourself at loveyourself.com",
        "mein Personalausweis und die Krankenversicherungskarte",
    ],
    ids=ascii,
)
def test_numbers_codes_and_other_scripts_stay_as_they_are(text):
    assert normalise(text).text == text


def test_numbers_stay_beside_a_disguise():
    assert normalise("15 l0sers paid $455 for 100k").text == "15 losers paid $455 for 100k"


def test_a_disguised_word_maps_back_to_all_of_its_characters():
    words = ["5tup1d", "u g l y", "р\u200big", "r.a.t"]
    text = f"so {' and '.join(words)} ok"
    result = normalise(text)
    spans = [(result.text.index(w), len(w)) for w in ("stupid", "ugly", "pig", "rat")]
    assert [text[slice(*result.source(start, start + n))] for start, n in spans] == words


def test_a_disguised_copy_is_the_same_privacy_unit():
    copies = ["you LOSER", "y0u l0s3r", "YOU L O S E R", "yоu lo\u200bser"]
    assert {identity(normalise(text).text) for text in copies} == {"you loser"}


def test_flags_stay_emoji():
    assert normalise("go 🇬🇧🇫🇷").text == "go United Kingdom France"


def test_a_flood_of_emoji_or_marks_gives_a_short_text_that_keeps_its_words():
    flood = "".join(map(chr, range(0x1F400, 0x1F4F0))) * 20
    text = normalise(f"{flood} you loser").text
    assert (text.endswith("you loser"), len(text.split()) < 500) == (True, True)
    assert len(normalise("a" + "\u0301\u0316" * 50_000).text) <= 31
    assert normalise("👨\u200d" * 50_000 + "loser").text.endswith("man loser")
