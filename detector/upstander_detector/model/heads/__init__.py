"""From the members' pooled states to logits. Each head is written once, for every runtime.

Changing a number in this folder changes the scores of models that users already have.
"""

from upstander_detector.model.architecture import Kind
from upstander_detector.model.heads.corrected import CorrectedHead, StartersHead
from upstander_detector.model.heads.judged import JudgedHead
from upstander_detector.model.heads.linear import Head
from upstander_detector.model.heads.ranked import RankedHead

HEADS: dict[Kind, type[Head]] = {
    "untrained": StartersHead,
    "ranked": RankedHead,
    "starters": CorrectedHead,
    "first_starter": CorrectedHead,
    "plain": Head,
    "judge": JudgedHead,
}
"""The papers' heads are for torch alone, and are in `torch/papers/`."""
