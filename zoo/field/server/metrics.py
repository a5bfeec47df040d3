"""What `/metrics` offers to Prometheus."""

from collections.abc import Iterator
from math import nan
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from zoo.field.adapter import Adapter
from zoo.field.server.state_keeper import StateKeeper
from zoo.field.status import Status

CODES = (200, 400, 404, 408, 413, 415, 429, 500, 503)
"""Each has its series from the start, or `rate` would miss its first event."""
LOW, HIGH = "The lower end of its 90% interval.", "The upper end of its 90% interval."
GAUGES = {
    "zoo_images": ("images", "Images classified, with those before a restart from a state."),
    "zoo_shifted": ("shifted", "1 while the images look different from the reference's."),
    "zoo_period_start_seconds": ("since_time", "The Unix time of the latest shift or return."),
    "zoo_drift": ("drift", "From 0 to 1: how far the latest images lie from the reference's."),
    "zoo_accuracy": ("accuracy", "The measured accuracy or, until labels tell more, the estimate."),
    "zoo_accuracy_low": ("low", LOW),
    "zoo_accuracy_high": ("high", HIGH),
    "zoo_estimated_accuracy": ("estimated.value", "Of the latest answers, without labels."),
    "zoo_estimated_accuracy_low": ("estimated.low", LOW),
    "zoo_estimated_accuracy_high": ("estimated.high", HIGH),
    "zoo_measured_accuracy": ("measured.value", "Of the labelled answers."),
    "zoo_measured_accuracy_low": ("measured.low", LOW),
    "zoo_measured_accuracy_high": ("measured.high", HIGH),
    "zoo_labels": ("labels", "How many labels the measured accuracy rests on."),
    "zoo_labels_skewed": ("labels_skewed", "1 while the labels are no random sample."),
    "zoo_reverted": ("reverted", "1 while the saved model answers, as adapting did harm."),
    "zoo_unfamiliar_ratio": ("unfamiliar", "The share of the latest images that are of no class."),
}
"""Each one's field of `Status`, and its meaning."""


class StreamGauges(Collector):
    """A figure that is not known is NaN. The unnamed stream's series have no label `stream`."""

    def __init__(self, adapter: Adapter) -> None:
        self._adapter = adapter

    def collect(self) -> Iterator[Metric]:
        statuses = [record.status for record in self._adapter.records.values()]
        for name, (field, meaning) in GAUGES.items():
            gauge = Metric(name, meaning, "gauge")
            for status in statuses:
                labels = {"stream": status.stream} if status.stream else {}
                gauge.add_sample(name, labels, _number(status, field))
            yield gauge


def _number(status: Status, field: str) -> float:
    value: Any = status
    for name in field.split("."):
        if (value := getattr(value, name)) is None:
            return nan
    return float(value)


class Metrics:
    """With a registry of their own, so that a process may hold other metrics, or two servers."""

    def __init__(self, adapter: Adapter, keeper: StateKeeper | None) -> None:
        self.registry = own = CollectorRegistry()
        ProcessCollector(registry=own)
        own.register(StreamGauges(adapter))
        self.requests = Counter("zoo_requests", "To /predict.", ["code"], registry=own)
        self.label_requests = Counter("zoo_label_requests", "To /label.", ["code"], registry=own)
        for code in CODES:
            self.requests.labels(code)
            self.label_requests.labels(code)
        self.seconds = Histogram("zoo_request_seconds", "Of answered requests.", registry=own)
        self.batch_images = Histogram(
            "zoo_batch_images", "Images a batch.", buckets=[1, 2, 4, 8, 16, 32, 64], registry=own
        )
        if keeper:
            failing = Gauge("zoo_state_unsaved", "1 while --state cannot be saved.", registry=own)
            failing.set_function(lambda: keeper.has_failed)
