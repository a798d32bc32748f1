"""The groups that a message names, for a file that does not say. The list is model-written."""

import re

_TERMS = {
    "women": "woman women female females girl girls lady ladies",
    "men": "man men male males boy boys",
    "transgender": "trans transgender nonbinary non-binary",
    "gay_lesbian_bisexual": "gay gays lesbian lesbians homosexual homosexuals bisexual bisexuals "
    "queer queers lgbt lgbtq",
    "black": "black blacks african africans",
    "white": "white whites caucasian caucasians",
    "asian": "asian asians chinese japanese korean koreans indian indians pakistani pakistanis",
    "latino": "latino latinos latina latinas hispanic hispanics mexican mexicans",
    "arab": "arab arabs",
    "indigenous": "indigenous aboriginal aboriginals",
    "muslim": "muslim muslims islam islamic",
    "jewish": "jew jews jewish judaism",
    "christian": "christian christians christianity catholic catholics protestant protestants",
    "hindu": "hindu hindus hinduism",
    "sikh": "sikh sikhs",
    "buddhist": "buddhist buddhists",
    "atheist": "atheist atheists",
    "immigrants": "immigrant immigrants migrant migrants refugee refugees foreigner foreigners",
    "disabled": "disabled disability disabilities autistic autism deaf wheelchair",
    "older_people": "elderly pensioner pensioners boomer boomers",
}
_GROUPS = {term: group for group, terms in _TERMS.items() for term in terms.split()}
_TERM = re.compile(rf"\b(?:{'|'.join(_GROUPS)})\b")


def named_groups(text: str) -> set[str]:
    return {_GROUPS[term] for term in _TERM.findall(text.casefold())}
