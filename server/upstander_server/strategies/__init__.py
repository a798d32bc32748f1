"""The aggregation strategies, behind Flower's Strategy interface."""

from upstander_server.strategies.fedavg import FedAvg
from upstander_server.strategies.fedprox import FedProx
from upstander_server.strategies.fedsgd import FedSGD

STRATEGIES: dict[str, type[FedAvg]] = {"fedavg": FedAvg, "fedprox": FedProx, "fedsgd": FedSGD}
