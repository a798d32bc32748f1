"""What `/metrics` reports. No label's value comes from a caller."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        self.requests = Counter(
            "upstander_requests", "Requests answered.", ["route", "status"], registry=registry
        )
        self.seconds = Histogram(
            "upstander_request_seconds",
            "Time from a request to its answer.",
            ["route"],
            buckets=_SECONDS,
            registry=registry,
        )
        self.verdicts = Counter(
            "upstander_verdicts", "Verdicts given.", ["label", "action"], registry=registry
        )
        self.batches = Histogram(
            "upstander_batch_messages",
            "Messages that went through the model together.",
            buckets=(1, 2, 4, 8, 16, 32, 64),
            registry=registry,
        )
        self.waiting = Gauge(
            "upstander_waiting_messages", "Messages that wait for a verdict.", registry=registry
        )
        self.danger = Gauge(
            "upstander_open_danger", "Open threats and people at risk.", registry=registry
        )
        self.danger_age = Gauge(
            "upstander_open_danger_age_seconds",
            "How long the oldest of those has waited.",
            registry=registry,
        )
        self.reloads = Counter(
            "upstander_reloads", "Attempts to load a changed model.", ["outcome"], registry=registry
        )
