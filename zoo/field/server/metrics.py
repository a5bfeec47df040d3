"""What `/metrics` offers to Prometheus."""

from collections.abc import Callable
from functools import partial
from math import nan

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from zoo.field.server.state_keeper import StateKeeper
from zoo.field.watch import Status

GAUGES = {
    "images": ("zoo_images", "Images classified, with those before a restart from a state."),
    "shifted": ("zoo_shifted", "1 while the images look different from the source's."),
    "drift": ("zoo_drift", "From 0 to 1: how far the latest images lie from the source's."),
    "accuracy": ("zoo_estimated_accuracy", "Of the latest answers."),
    "low": ("zoo_estimated_accuracy_low", "The lower end of its 90% interval."),
    "high": ("zoo_estimated_accuracy_high", "The upper end of its 90% interval."),
    "unfamiliar": ("zoo_unfamiliar_ratio", "The share of the latest images that are of no class."),
}
"""For fields of `Status`. One that is not known is NaN."""


class Metrics:
    """With a registry of their own, so that a process may hold other metrics, or two servers."""

    def __init__(self, status: Callable[[], Status], keeper: StateKeeper | None) -> None:
        self.registry = own = CollectorRegistry()
        ProcessCollector(registry=own)
        self.requests = Counter("zoo_requests", "To /predict.", ["code"], registry=own)
        self.seconds = Histogram("zoo_request_seconds", "Of answered requests.", registry=own)
        self.batch_images = Histogram(
            "zoo_batch_images", "Images a batch.", buckets=[1, 2, 4, 8, 16, 32, 64], registry=own
        )

        def read(field: str) -> float:
            value = getattr(status(), field)
            return nan if value is None else float(value)

        for field, (name, meaning) in GAUGES.items():
            Gauge(name, meaning, registry=own).set_function(partial(read, field))
        if keeper:
            failing = Gauge("zoo_state_unsaved", "1 while --state cannot be saved.", registry=own)
            failing.set_function(lambda: keeper.has_failed)
