import random

import pytest

from upstander_detector.text.readings import read


def own(text, reading=2):
    return read(text, reading).own.text


@pytest.mark.parametrize(
    "word",
    [
        *("||lo||ser", "**lo**ser", "lo**ser**", "*lo*ser", "lo*ser*", "***lo***ser", "lo****ser"),
        *("lo~~ser~~", "lo~ser~", "_lo_ser", "__lo__ser", "`lo`ser", "lo||||ser", ">!lo!<ser"),
        *("^(lo)ser", "[lo](https://example.org)ser", "<https://example.org|lo>ser", "lo\\_ser"),
        *("[i]lo[/i]ser", "[COLOR=red]lo[/COLOR]ser", "[url=http://example.org]lo[/url]ser"),
        *("<b>lo</b>ser", '<span x="1">lo</span>ser', "<color=red>lo</color>ser", "lo<!-- -->ser"),
        *('lo<b title="hi">ser</b>', 'lo<span style="display:none">x</span>ser', "lo<wbr>ser"),
        *("§4lo§rser", "&4lo&rser", "\x0304,01lo\x0fser", "\x1b[31mlo\x1b[0mser"),
        *("l*ser", "l*s*r", "l#ser", "lo.ser", "lo🌸ser", "l🌸o🌸s🌸e🌸r", "l⭕ser", "lo👏🏿ser"),
        *("\u202eresol\u202c", '<bdo dir="rtl">resol</bdo>', "ɹǝsol", "losǝɹ"),
        "".join(f":regional_indicator_{letter}:" for letter in "loser"),
        " ".join(f":alphabet-white-{letter}:" for letter in "loser"),
    ],
)
def test_a_word_is_read_as_it_was_seen_and_points_at_where_it_was_written(word):
    found = read(text := f"what a {word} here", 2).own
    assert found.text == "what a loser here"
    start, end = found.source(7, 12)
    assert 7 <= start < end <= len(text) - 5
    assert found.source(13, 17) == (len(text) - 4, len(text))


@pytest.mark.parametrize(
    ("text", "seen"),
    [
        ("f**king b**ch, sh*t, F*CK y*u", "fucking bitch, shit, FUCK you"),
        ("#NobodyLikesYou #nobodylikesyou", "Nobody Likes You nobody likes you"),
        ("@stupid_ugly_freak @StupidFreak", "@user stupid ugly freak @user Stupid Freak"),
        ("@nobodylikesyou", "@user nobody likes you"),
        ("@john_smith @JohnDickson @bob99", "@user @user @user"),
        ("https://example.org/you-are-a-loser", "http example org you are a loser"),
        ("https://example.org/news/man-kills-wife", "http"),
        ('<img src="a.png" alt="you loser">', "you loser"),
        ('<a href="/x" title="ugly freak" class="btn big">hi</a>', "ugly freak hi"),
        ('<b class="nobody wants you">hi</b>', "nobody wants you hi"),
        ('[hi](https://example.org "you loser")', "hi you loser"),
        ("hi <!-- you loser -->", "hi you loser"),
        ("\u202eresol a era uoy", "you are a loser"),
        ("\u202eyou are a loser", "you are a loser"),
        ("ɹǝsol ɐ ǝɹɐ noʎ", "you are a loser"),
        ("stu🖕pid", "stupid middle finger"),
        ("love❤️you", "love red heart you"),
        ("itâ€™s a cafÃ© – ok", "it’s a café – ok"),
    ],
)
def test_words_are_found_wherever_a_reader_would_see_them(text, seen):
    assert own(text) == seen


@pytest.mark.parametrize(
    ("code", "sign"),
    [
        (":hocho:", "🔪"),
        (":dagger_knife:", "🗡️"),
        (":reversed_hand_with_middle_finger_extended:", "🖕"),
        (":man-facepalming:", "🤦‍♂️"),
        (":-1::skin-tone-5:", "👎"),
        (":thumbsup_tone2:", "👍"),
        ("<:skull:123>", "💀"),
        ("👏🏻👏🏿", "👏"),
        ("🤦🏾‍♀️", "🤦‍♀️"),
    ],
)
def test_short_codes_and_skin_tones_read_as_the_plain_emoji(code, sign):
    assert own(f"see you {code}") == own(f"see you {sign}")


@pytest.mark.parametrize(
    "text",
    [
        *(
            "2*3*4 = 24",
            "at 10:30:15",
            "don`t, can`t",
            ">_< oops",
            ">:( no",
            ">50 people",
            "<3 you",
        ),
        *("<you idiot>", "[URL] and <time>", "R&B, Q&A", "he'll e-mail a t-shirt", "#tbt #1"),
        *("snake_case_name", "I meant their*", "Türkçe ılık bir gün", "§ 4 and §12.3"),
    ],
)
def test_what_only_resembles_markup_stays(text):
    assert (own(text), read(text, 2).quoted.text) == (text, "")


@pytest.mark.parametrize(
    "text",
    [
        "> you loser\n\nplease stop",
        ">you loser\r\nplease stop",
        "&gt; you **loser**\nplease stop",
        "please stop\n>>> you\nloser",
        "please\n> you\n> > loser\nstop",
        "> <@kit:example.org> you loser\n\nplease stop",
        '[quote="kit, post:1"]you [quote]loser[/quote][/quote]please stop',
        "<blockquote><p>you loser</p></blockquote><p>please stop</p>",
        "<mx-reply><blockquote>you loser</blockquote></mx-reply>please stop",
    ],
)
def test_a_quotation_is_read_apart_from_the_reply(text):
    message = read(text, 2)
    assert (message.own.text, message.quoted.text) == ("please stop", "you loser")
    assert text[slice(*message.quoted.source(4, 9))] == "loser"
    assert read(text, 1).quoted.text == ""


@pytest.mark.parametrize("text", ["> you loser", "> you loser\n\n.", "[quote]you loser"])
def test_a_quotation_with_no_reply_is_the_authors_own(text):
    assert "you loser" in own(text)


def test_no_mixture_of_markup_hides_a_word_from_both_parts():
    marks = ["**", "*", "_", "~~", "||", "`", "```", "\n", "> ", ">>> ", "# ", "#", "@", ":", "§4"]
    marks += ["<b>", "</b>", "<b x='", '<a title="', '">', "'>", "<!--", "-->", "<", ">", "[", "]"]
    marks += ["<blockquote>", "</blockquote>", "[quote]", "[/quote]", "[quote=", "[b=", "🌸", "a"]
    chance = random.Random(0)
    for _ in range(3000):
        before, after = ("".join(chance.choices(marks, k=chance.randint(0, 4))) for _ in "ab")
        message = read(text := f"{before} you stupid freak {after}", 2)
        assert "you stupid freak" in f"{message.own.text} {message.quoted.text}", text
        for part in (message.own, message.quoted):
            assert len(part.starts) == len(part.ends) == len(part.text)
            assert all(0 <= a < b <= len(text) for a, b in zip(part.starts, part.ends, strict=True))


@pytest.mark.parametrize(
    ("text", "seen"),
    [
        ("> **lo**ser 👏🏿 :hocho:", "> **lo**ser clapping hands dark skin tone :hocho:"),
        ('<b class="you">hi</b> @stupid_freak #GoAway', "hi @user #GoAway"),
        ("cafÃ© <@1> [a](http://b.c)", "café @user a"),
    ],
)
def test_the_first_reading_stays_as_stored_models_know_it(text, seen):
    assert own(text, 1) == seen
