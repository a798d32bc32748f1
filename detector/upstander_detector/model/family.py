"""The BERT family: the architectures whose layers Upstander runs by itself."""

from collections.abc import Mapping
from typing import Any

_BERT = (
    *(f"attention.self.{name}" for name in ("query", "key", "value")),
    *("attention.output.dense", "attention.output.LayerNorm"),
    *("intermediate.dense", "output.dense", "output.LayerNorm"),
)
_DISTILBERT = (
    *(f"attention.{name}_lin" for name in ("q", "k", "v", "out")),
    *("sa_layer_norm", "ffn.lin1", "ffn.lin2", "output_layer_norm"),
)
PARTS = dict.fromkeys(("bert", "roberta", "xlm-roberta", "electra"), _BERT)
"""A layer's modules, in the order in which they run."""
PARTS["distilbert"] = _DISTILBERT

NARROWEST_ROUNDED = 256
"""In a narrower encoder the products are too small for fewer bits to gain anything."""


def is_plain_bert(config: Mapping[str, Any]) -> bool:
    return (
        config.get("model_type") in PARTS
        and config.get("hidden_act", config.get("activation")) == "gelu"
        and not config.get("is_decoder")
    )
