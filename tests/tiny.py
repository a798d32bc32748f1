"""Tiny random encoders, and a corpus that they can learn."""

import csv
import random
import string

KIND = ["thanks", "lovely", "welcome", "great", "friend", "happy"]
RUDE = ["idiot", "loser", "stupid", "ugly", "trash", "moron"]
FILLER = ["you", "are", "the", "today", "really", "that", "was", "so", "and", "my", "game", "class"]

DEBERTA_V3 = {"relative_attention": True, "position_buckets": 16, "pos_att_type": ["p2c", "c2p"]}
DEBERTA_V3["share_att_key"] = True  # With it, a projection is called twice in one pass.
ARCHITECTURES = {
    **{kind: {} for kind in ("bert", "distilbert", "roberta", "xlm-roberta", "mpnet")},
    "electra": {"embedding_size": 16},
    "deberta-v2": DEBERTA_V3,
    "albert": {"embedding_size": 16},
    "modernbert": {"bos_token_id": 2, "eos_token_id": 3, "cls_token_id": 2, "sep_token_id": 3},
}


def save_encoder(folder, kind, **changes):
    import torch
    import transformers

    characters = string.ascii_lowercase + string.digits
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *string.punctuation, *characters]
    tokens += [f"##{c}" for c in characters] + FILLER + KIND + RUDE
    sizes = {"vocab_size": len(tokens), "pad_token_id": 0, "num_attention_heads": 2}
    sizes |= {"hidden_size": 32, "num_hidden_layers": 3, "max_position_embeddings": 130}
    sizes |= {"hidden_dim" if kind == "distilbert" else "intermediate_size": 48}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **sizes | changes)
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    transformers.BertTokenizer({t: i for i, t in enumerate(tokens)}).save_pretrained(folder)
    return folder


def save_starter(folder, member, seed=0):
    """With a random head."""
    import torch

    from upstander_detector.model import change, starters
    from upstander_detector.model.hub import locate

    folder.mkdir()
    torch.manual_seed(seed)
    change.write(folder / starters.WEIGHTS, {}, torch.nn.Linear(32, len(starters.OUTPUTS)))
    _, revision = locate(member, None)
    manifest = starters.Manifest(
        name=folder.name,
        encoder=member,
        encoder_revision=revision,
        languages=("en",),
        attributes=starters.OUTPUTS[1:],
        reading=2,
    )
    (folder / starters.MANIFEST).write_text(manifest.model_dump_json())
    return folder


def messages(count, seed=0):
    """Distinct (text, label) pairs, in which one word gives the label away."""
    dice, rows = random.Random(seed), {}
    while len(rows) < count:
        label = dice.choice(["none", "rude"])
        words = dice.sample(FILLER, dice.randint(3, 7))
        words.insert(dice.randrange(len(words)), dice.choice(RUDE if label == "rude" else KIND))
        rows[" ".join(words)] = label
    return list(rows.items())


def write_rows(path, rows, header=("text", "label")):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def examples(rows):
    from upstander_detector.files.clean import clean
    from upstander_detector.files.table import Row

    return clean(Row(number, *row) for number, row in enumerate(rows)).examples
