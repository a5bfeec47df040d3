"""Each unit's distribution of activations, and its surprise at another."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from math import log
from typing import Literal, Self

import torch
from torch import Tensor, nn

from zoo_builtin.kernels.bins import soft_counts
from zoo_builtin.nn.units import Units, watching
from zoo_builtin.stats.stored import flattened, group_of

EPSILON = 1e-8
"""Added inside logarithms, as an empty source bin would make surprise infinite."""


@dataclass(frozen=True)
class Histograms:
    """By layer: the units' source ranges, (units,), and bin probabilities, (units, 10)."""

    low: dict[str, Tensor]
    high: dict[str, Tensor]
    source: dict[str, Tensor]
    activated: bool

    @classmethod
    @torch.no_grad()
    def of(
        cls,
        model: nn.Module,
        units: Units,
        batches: Callable[[], Iterable[Tensor]],
        *,
        activated: bool,
    ) -> Self:
        """Stream the source images twice: for the ranges, then for the counts."""
        histograms = cls({}, {}, {}, activated)

        def widen(name: str, output: Tensor) -> None:
            samples = units[name].samples(output)
            low, high = samples.amin(0), samples.amax(0)
            histograms.low[name] = low.minimum(histograms.low.get(name, low))
            histograms.high[name] = high.maximum(histograms.high.get(name, high))

        with watching(units, widen, activated=activated):
            for images in batches():
                model(images)
        with histograms.counting(units) as counted:
            for images in batches():
                model(images)
        histograms.source.update(counted)
        return histograms

    @contextmanager
    def counting(self, units: Units) -> Iterator[dict[str, Tensor]]:
        """Bin all that the model sees in the block. Afterwards the dict holds probabilities."""
        counts: dict[str, Tensor] = {}

        def count(name: str, output: Tensor) -> None:
            new = soft_counts(units[name].samples(output), self.low[name], self.high[name])
            counts[name] = counts.get(name, 0) + new

        with watching(units, count, activated=self.activated):
            yield counts
        counts.update({name: own / own.sum(1, keepdim=True) for name, own in counts.items()})

    def stored(self) -> dict[str, Tensor]:
        """As flat tensors, for a method's calibration."""
        return flattened(low=self.low, high=self.high, source=self.source)

    @classmethod
    def restore(cls, stored: Mapping[str, Tensor], *, activated: bool) -> Self:
        """The inverse of `stored`."""
        low, high, source = (group_of(stored, name) for name in ("low", "high", "source"))
        return cls(low, high, source, activated)


def surprise(
    source: Tensor, target: Tensor, measure: Literal["kl", "increase"], *, decimal: bool
) -> Tensor:
    """Each unit's KL(Q || P), or its surprise increase H(Q, P) - H(P).

    P is the source's histogram and Q the target's. These are equations 1 and 4 of *Unit-level
    surprise in neural networks*.
    """
    log_source = (source + EPSILON).log()
    if measure == "kl":
        nats = (target * ((target + EPSILON).log() - log_source)).sum(1)
    else:
        nats = ((source - target) * log_source).sum(1)
    return nats / log(10) if decimal else nats
