"""Another protocol's categories, from a verdict's attributes or else from its labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from upstander_detector.detector import Verdict
from upstander_moderation.refusal import Refusal
from upstander_moderation.scoring.model import Model

# Age is not here: OpenAI's `hate` leaves it out, and SOSNet's class is mostly bullying at school.
_IDENTITY = (
    *("ethnicity", "gender", "religion", "race", "racism", "sexism"),
    *("hate", "hateful", "hatespeech", "hate_speech", "identity_hate", "identity_attack"),
)


@dataclass(frozen=True)
class Category:
    """Its score is the lowest of its `attributes`, or with none the sum of its `labels`."""

    attributes: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    abusive: bool = True
    """Whether a message that is in it must be harmful. Friends swear too."""


# It follows what a site has taught its model, which no attribute does.
HARM = Category(labels=("*",))

AT_RISK = "at-risk"
"""OpenAI has nothing like it, so it is given only where it holds."""

OPENAI = {
    "harassment": HARM,
    "harassment/threatening": Category(("threat",), ("threat",)),
    "hate": Category(("identity_attack",), _IDENTITY),
    "hate/threatening": Category(("identity_attack", "threat")),
    "illicit": Category(),
    "illicit/violent": Category(),
    "self-harm": Category(("self_harm",), ("self-harm", "self_harm")),
    "self-harm/instructions": Category(),
    "self-harm/intent": Category(),
    "sexual": Category(("sexual",), ("sexual",)),
    "sexual/minors": Category(),
    "violence": Category(("threat",), ("violence",)),
    "violence/graphic": Category(),
    AT_RISK: Category(("at_risk",)),
}
PERSPECTIVE = {
    "TOXICITY": HARM,
    "SEVERE_TOXICITY": Category(("severe_toxicity",)),
    "IDENTITY_ATTACK": Category(("identity_attack",), _IDENTITY),
    "INSULT": Category(("insult",), ("insult",)),
    "PROFANITY": Category(("profanity",), ("profanity", "obscene"), abusive=False),
    "THREAT": Category(("threat",), ("threat",)),
    # Perspective has nothing like it, and a caller gets only what it asks for.
    "AT_RISK": Category(("at_risk",), abusive=False),
    "SEXUALLY_EXPLICIT": Category(("sexual",), abusive=False),
}


def supported(
    categories: Mapping[str, Category], model: Model, harmless: Sequence[str] = ()
) -> dict[str, Category]:
    """Those that this model can score, each with only the attributes and labels that it has."""
    if not model.harmless:
        raise Refusal(400, "this model has no harmless label, so it cannot score harm.")
    harmful = [label for label in model.labels if label not in (harmless or model.harmless)]
    found = {
        name: replace(
            category,
            attributes=category.attributes if {*category.attributes} <= {*model.attributes} else (),
            labels=tuple(x for x in harmful if category is HARM or x in category.labels),
        )
        for name, category in categories.items()
    }
    return {name: c for name, c in found.items() if c.attributes or c.labels}


def score(verdict: Verdict, category: Category, model: Model) -> float:
    if category.attributes:
        return min(verdict.attributes[name] for name in category.attributes)
    if len(category.labels) + len(model.harmless) == len(model.labels):
        return verdict.harm
    return min(sum(verdict.scores[label] for label in category.labels), verdict.harm)
