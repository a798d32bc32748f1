"""An export's model card."""

from upstander_common.formats.model_folder import _code
from upstander_detector.model.manifest import (
    ATTRIBUTES,
    FIRST_ONLY,
    GRAPH,
    MANIFEST,
    OUTPUT,
    Manifest,
)
from upstander_detector.model.stored import Network, StoredModel


def card(stored: StoredModel, network: Network, manifest: Manifest) -> str:
    members = "\n".join(
        f"- {_code(part.source)} at {_code(part.revision or '')}: {_code(member.tokeniser)} makes "
        f"{' and '.join(map(_code, member.inputs))}, of up to {member.max_tokens} tokens"
        for part, member in zip(network.architecture.members, manifest.members, strict=True)
    )
    attributes = (
        f"\n\nThe output `{ATTRIBUTES}` has an independent logit for each of "
        f"{', '.join(map(_code, manifest.attributes))}."
    ) * bool(manifest.attributes)
    cascade = (
        f"\n\nIf the optional input `{FIRST_ONLY}` is true, only the first member reads the texts. "
        "Upstander asks the others only about what that one does not clearly allow."
    ) * bool(manifest.rules.clearly_allowed and len(manifest.members) > 1)
    flag = manifest.calibration.flag if manifest.calibration else manifest.threshold
    own = "It holds nothing that a site fitted for itself."
    if manifest.calibration:
        own = (
            f"`{MANIFEST}` also holds one site's temperature and thresholds. They were fitted to "
            "its data without noise, and no ε covers them."
        )
    return f"""# Upstander export of the {stored.kind} model {stored.id}

A text classifier in ONNX, with {"int8" if manifest.int8 else "float32"} weights. It is meant to \
put messages before a moderator,
not to punish anyone by itself. Run it with `upstander.Detector.load(FOLDER).predict(texts)` or
`upstander serve --model FOLDER`. Neither needs torch or the network.

- Labels: {", ".join(map(_code, manifest.labels))}
- Harmless: {", ".join(map(_code, manifest.harmless)) or "none"}
- A message is flagged when its harm is {flag:.4g} or more.

## Privacy

{stored.privacy} {own}

## The graph

`{GRAPH}` holds these members, with their adapters, and the heads that fuse them. Their
pretrained weights remain under their own licences.

{members}

Inputs are int64, with a row for each text. The output `{OUTPUT}` has a column for each label, in
the order above. Upstander normalises a message and splits a long one into windows before the graph
sees it, so scores will differ in a program that does not.{attributes}{cascade}

## Limits

The model knows only the languages and the kinds of abuse in its training data, and sees one message
with no context. Measure it on your own messages with `upstander evaluate`.
"""
