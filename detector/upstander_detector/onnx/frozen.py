"""One member's pooled states before any training, as a verdict has them."""

from dataclasses import replace

import numpy as np

from upstander_common.plan.layout import Layout
from upstander_detector.model.architecture import Architecture, Member
from upstander_detector.model.heads.corrected import CorrectedHead
from upstander_detector.model.ops import NumpyOps
from upstander_detector.model.stored import Network
from upstander_detector.onnx.member import GraphMember
from upstander_detector.onnx.running import OnnxRuntime


def frozen_member(architecture: Architecture, member: Member) -> OnnxRuntime:
    """Ask it for `pooled`. The member is a starter that votes."""
    alone = {"members": (member.source,), "tuning": "none", "public_basis": False, "meanings": {}}
    own = replace(architecture, kind="starters", model=architecture.model.model_copy(update=alone))
    blocks = GraphMember(own, own.members[0]).blocks
    size = Layout(CorrectedHead(own, [blocks], NumpyOps()).shapes).size
    return OnnxRuntime(Network(own, vector=np.zeros(size, np.float32)))
