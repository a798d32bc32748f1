"""FedSGD: one gradient from each site, and so one step on the pooled batch."""

import numpy as np
from numpy.typing import NDArray

from upstander_server.strategies.fedavg import FedAvg


class FedSGD(FedAvg):
    """With shared noise, sites send sums of clipped gradients and the server makes the step."""

    def weighted_changes(self, secure_sum: NDArray[np.float64]) -> NDArray[np.float64]:
        if self.plan.privacy.mode != "distributed":
            return super().weighted_changes(secure_sum)
        return -self.task().step_size * secure_sum / self.plan.phase(self.phase).sample_rate
