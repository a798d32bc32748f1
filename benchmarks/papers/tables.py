"""What each table varies. Everything here is a setting of the plan."""

from dataclasses import replace
from functools import partial

from benchmarks.papers.cell import Cell, Table
from benchmarks.papers.corpora import Data

MINILM, DISTILBERT = "sentence-transformers/all-MiniLM-L6-v2", "distilbert/distilbert-base-uncased"
ROBERTA, BERT = "FacebookAI/roberta-base", "google-bert/bert-base-uncased"
ELECTRA = "google/electra-base-discriminator"

OFF, HEADS = "privacy.mode=off", "training.adapters.share_of_rounds=0"
SOSNET = (Data("sosnet"),)
FUSIONS = ("mean", "weighted", "vote", "stacking")
BINARY = {
    "sosnet": Data("sosnet", (12_000, 1000, 2000), True),
    "hatexplain": Data("hatexplain", (12_000, 1000, 2000), True),
    "davidson": Data("davidson", (12_000, 1000, 2000), True),
    "mendeley": Data("mendeley", (12_000, 1000, 2000), True),
}


def swept(name: str, *settings: str, **rest: object) -> Cell:
    """The main paper's federation on SOSNet. Only `--full` trains the adapters."""
    return replace(Cell(name, SOSNET, settings, small=(HEADS,)), **rest)


def _fusions(cell: "partial[Cell]") -> list[Cell]:
    separate = "training.separate_members=true"
    together = cell("mean logits, trained as one", OFF)
    return [
        together,
        *(cell(f"{f}, trained apart", OFF, separate, f"model.fusion={f}") for f in FUSIONS),
    ]


def members() -> Table:
    alone = [
        swept(f"{m.split('/')[1]} alone", OFF, f"model.members={m}") for m in (MINILM, DISTILBERT)
    ]
    return Table([*_fusions(partial(swept)), *alone, swept("TF-IDF, pooled", kind="tfidf")])


def paper() -> Table:
    cell = partial(swept, data=(Data("sosnet", (2000, 500, 1500)),), preset="paper")
    three = (HEADS, f"model.members={DISTILBERT},{ROBERTA},{BERT}")
    alone = [
        cell(f"{m.split('/')[1]} alone", OFF, f"model.members={m}") for m in (DISTILBERT, ROBERTA)
    ]
    third = cell(
        "ELECTRA alone", OFF, f"model.members={ELECTRA}", small=(HEADS, f"model.members={BERT}")
    )
    return Table([*_fusions(partial(cell, small=three)), *alone, third])


def preprocessing() -> Table:
    cell = partial(
        swept, data=(Data("sosnet", (4000, 500, 2000)),), small=(HEADS, f"model.members={MINILM}")
    )
    steps = ("language", "letters", "abbreviations", "stop_words", "lemmas")
    options = {step: f"model.preprocess={step}" for step in steps}
    options["all five"] = f"model.preprocess={','.join(steps)}"
    cells = [cell("neither", OFF), cell("balanced labels", OFF, "training.balance=true")]
    return Table(cells + [cell(name, OFF, setting) for name, setting in options.items()])


def tuning() -> Table:
    cells = [swept("heads, privacy off", OFF, HEADS), swept("heads, ε = 1", HEADS)]
    cells.append(swept("centralised, privacy off", OFF, kind="pooled"))
    cells.append(swept("adapters too, privacy off", OFF, small=()))
    return Table([*cells, swept("adapters too, ε = 1", small=(), against="heads, ε = 1")])


def privacy() -> Table:
    cells = [
        swept(f"{mode}, ε = {epsilon}", f"privacy.mode={mode}", f"privacy.epsilon={epsilon}")
        for mode in ("local", "distributed")
        for epsilon in (5, 1, 0.5, 0.1)
    ]
    return Table([swept("off", OFF), *cells])


def clipping() -> Table:
    """The main paper's pairs and our own clip, with its sample rate and one step a round."""
    pairs = ((1.2, 1.0), (1.0, 1.0), (1.5, 1.0), (1.2, 0.5), (1.2, 2.0), (1.2, 0.1))
    rate = "training.heads.sample_rate=0.0202"
    return Table(
        [
            swept(
                f"noise {n}, clip {c}", rate, f"privacy.noise_multiplier={n}", f"privacy.clip={c}"
            )
            for n, c in pairs
        ]
    )


def heterogeneity() -> Table:
    grid = [("fedsgd", alpha, share) for alpha in (0.5, 0.3, 0.1) for share in (0.5, 0.3, 1)]
    grid += [(strategy, alpha, 0.5) for strategy in ("fedavg", "fedprox") for alpha in (0.5, 0.1)]
    keys = ("strategy", "alpha", "participation")
    return Table(
        [
            swept(
                "{}, α = {}, participation {}".format(*values),
                *(f"federation.{key}={value}" for key, value in zip(keys, values, strict=True)),
            )
            for values in grid
        ]
    )


def compression() -> Table:
    choices = {"32 bits": (32, 1), "8 bits": (8, 1)}
    choices |= {f"8 bits, top {share:.0%}": (8, share) for share in (0.1, 0.01)}
    cells = [
        swept(
            f"{mode}, {name}",
            *(f"privacy.mode={mode}", f"federation.bits={bits}", f"federation.top_k={share}"),
            against=f"{mode}, 32 bits",
        )
        for mode in ("off", "local")
        for name, (bits, share) in choices.items()
    ]
    return Table(cells, plot="bytes")


def _gbls(name: str, data: Data, *settings: str, **rest: object) -> Cell:
    small = (f"model.members={MINILM}", "model.tuning=none")
    return replace(Cell(name, (data,), settings, "deberta-gbls", small), **rest)


def gbls() -> Table:
    cells = []
    for data in (
        Data("sosnet", (8000, 1000, 4031)),
        Data("hatexplain", binary=True),
        BINARY["mendeley"],
    ):
        first = f"{data.name}, GBLS"
        linear = Cell(f"{data.name}, linear head", (data,), (HEADS,), kind="pooled", against=first)
        cells += [
            _gbls(first, data, against=first),
            replace(linear, small=(f"model.members={MINILM}",)),
        ]
    return Table(cells)


def ablation() -> Table:
    cell = partial(_gbls, data=BINARY["mendeley"])
    no_se, no_vader = "model.gbls.squeeze_excitation=false", "model.gbls.vader=false"
    keep_all, five = "model.gbls.selection=none", "federation.clients=5"
    lines = {
        "GBLS alone": (no_se, no_vader, keep_all),
        "with SE": (no_vader, keep_all),
        "with SE and VADER": (keep_all,),
        "and mutual information": (),
        "and L1 instead": ("model.gbls.selection=l1",),
        "all, over 5 sites": (five,),
        "all, over 5 sites at ε = 3": (five, "privacy.epsilon=3"),
    }
    return Table([replace(cell(name), settings=settings) for name, settings in lines.items()])


def fine_tuned() -> Table:
    """Both stages as published, with the encoder's own weights trained in the first."""
    cell = _gbls("encoder frozen", Data("hatexplain", (2000, 500, 2000), True), "model.tuning=none")
    return Table([cell, replace(cell, name="encoder trained", settings=(), small=cell.small[:1])])


def sentiment() -> Table:
    small = (f"model.members={MINILM}", "federation.rounds=4", "training.adapters.epochs=1")
    data = (Data("sentiment140", (2000, 500, 2000)),)
    cell = Cell("federated", data, preset="sentiment-bert", small=small, curves=True)
    adapters = replace(cell, name="federated, adapters", preset="sentiment-adapters")
    return Table([replace(cell, name="centralised", kind="pooled"), cell, adapters], "losses")


def platforms() -> Table:
    everyone = ("federation.participation=1", "federation.dropout=0")
    cell = partial(swept, data=tuple(BINARY.values()), validated=False)
    cells = [cell("federated, privacy off", OFF, *everyone)]
    cells.append(
        cell(
            "federated, distributed ε = 3",
            "privacy.mode=distributed",
            "privacy.epsilon=3",
            *everyone,
        )
    )
    cells += [cell(f"{name} alone", OFF, kind="pooled", only=name) for name in BINARY]
    return Table([*cells, cell("pooled", OFF, kind="pooled")], figure="macro_f1")


def transfer() -> Table:
    """The defaults on corpora of other kinds, with no public site."""
    settings = ("federation.clients=5", "privacy.mode=distributed", "privacy.epsilon=3")
    cells = []
    for data in (*BINARY.values(), Data("sentiment140", (12_000, 1000, 2000), True)):
        cell = partial(swept, data=(data,), validated=False, against=f"{data.name}, TF-IDF")
        cells += [
            cell(f"{data.name}, TF-IDF", kind="tfidf"),
            cell(f"{data.name}, federated", *settings),
        ]
    return Table(cells, figure="macro_f1")


def leakage() -> Table:
    cells = [
        swept(
            f"{name}, oversampled {when}",
            OFF,
            kind=kind,
            oversampling=when,
            data=(Data("sosnet", (8000, 500, 2000)),),
            against=f"{name}, oversampled after the split",
        )
        for name, kind in (("heads", "pooled"), ("TF-IDF", "tfidf"))
        for when in ("after the split", "before the split")
    ]
    return Table(cells, folds=5)


TABLES = {
    table.__name__.replace("_", "-"): table
    for table in (
        *(members, paper, preprocessing, tuning, privacy, clipping, heterogeneity, compression),
        *(leakage, gbls, ablation, fine_tuned, sentiment, platforms, transfer),
    )
}
