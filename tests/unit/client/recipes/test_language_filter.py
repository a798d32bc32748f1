from tests.tiny import examples
from upstander_client.recipes import compile_recipe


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
    assert [[e.label for e in r.usable(rows)] for r in (plain, filtered)] == [["0", "1"], ["0"]]
