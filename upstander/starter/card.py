"""A starter's model card."""

from collections import Counter

from upstander.starter import teacher, written
from upstander.starter.recipes import FIRST, Recipe, Stage
from upstander.starter.sources import SOURCES


def card(recipe: Recipe, revision: str) -> str:
    stages, drawn = _stages(recipe), Counter[str]()
    for stage in stages:
        counts = stage.rows | stage.posts | {"mined": stage.mined, "joined": stage.joined}
        drawn.update({name: stage.count(count) for name, count in counts.items()})
    corpora = "\n".join(
        f"| `{name}` | {source.what} | {source.credit} | {source.licence} | {drawn[name]:,} |"
        for name, source in SOURCES.items()
        if name in drawn
    )
    sentences = len(list(written.for_recipe(recipe)))
    return f"""# {recipe.name}

A detector of bullying, abuse and danger, which scores `harmful` and nine attributes. It is meant to
put messages before a moderator, and not to punish anyone by itself. It saw only public data, so it
has spent nobody's ε. Its languages are {", ".join(recipe.languages)}.

It is `{recipe.encoder}` at revision `{revision}`,
fine-tuned, with mean pooling and a linear head. This folder holds the change to that encoder, at
four bits a value, and the head. The encoder stays under its own licence.

## What it learnt from

Where a corpus has labels, the people who built it gave them. Each answers only some questions, and
the model learns from the answers that are there.

| Corpus | What | Credit | Licence | Rows drawn |
|---|---|---|---|---|
{corpora}

- **Teachers.** `{FIRST}` scored every row, and `{teacher.NAME}`, Detoxify's model
  (Apache-2.0), a sample. Their scores fill the questions that a corpus did not ask, and soften
  some that it did. Model-written patterns say which rows may be threats or tell of self-harm.
- **Stages.** {" ".join(map(_told, stages))}
- **{drawn["mined"]:,} mined rows** are everyday messages on which an
  earlier starter wrongly fired.
- **{drawn["joined"]:,} joined rows** put a message among harmless words, and keep its
  targets.
- **{sentences:,} model-written sentences and frames**, labelled by the same model, teach polite
  threats, exclusion, self-injury, a child's telling of abuse, grooming, weapons and the like, and
  their harmless twins. Others teach that a plain mention of a group is harmless.

## Limits

Upstander's `docs/evidence/quality.md` gives the shipped starters' results.

- **The evidence on danger is thin.** No public corpus has labels for `at_risk`, so it was learnt
  almost wholly from model-written sentences, and has not been measured on real children's words.
  The corpora hold about 635 threats, and their labels for suicidal posts are noisy. Never rely on
  it to find a person at risk.
- `severe_toxicity` copies the teachers. No person's answer trained or calibrated it.
- Its thresholds were set by the false alarms on everyday public messages. `upstander calibrate`
  sets those of harm for your own messages.
- It reads one message, with no context. It cannot tell a joke between friends from the same words
  between strangers, and it often flags reclaimed slurs.
"""


def _stages(recipe: Recipe) -> list[Recipe]:
    return [*_stages(recipe.start), recipe] if isinstance(recipe.start, Recipe) else [recipe]


def _told(stage: Recipe) -> str:
    def name(starter: Stage) -> str:
        return f"`{starter if isinstance(starter, str) else starter.name}`"

    told = f"{name(stage)} went on from {name(stage.start) if stage.start else 'the encoder'}"
    teachers = " and ".join(map(name, stage.teachers))
    return f"{told}, taught by the mean of {teachers}." if teachers else f"{told}."
