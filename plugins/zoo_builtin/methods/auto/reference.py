"""What `auto` keeps of the source's units. Its size does not depend on the number of images."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Self

import torch
from torch import Tensor, nn

from zoo import Labelled, Model
from zoo_builtin.methods.auto.units import (
    measure_units,
    probed_layers,
    settable_layers,
    settable_values,
)
from zoo_builtin.nn.portable import without_autocast
from zoo_builtin.stats.stored import flattened, group_of

CHUNK = 128


@dataclass(frozen=True)
class UnitReference:
    """Three numbers for each unit, and six for each channel of a settable layer."""

    mean: Tensor
    variance: Tensor
    """Over the images."""
    between: Tensor
    """The part of that variance that lies between the classes."""
    mix: Tensor
    """Each class's share of the images."""
    moments: dict[str, Tensor]
    """By settable layer, (3, 2, channels): the same three, of each image's mean and of its mean
    squared distance from the source's mean."""
    images: Tensor = field(default_factory=lambda: torch.tensor(torch.inf))
    """How many it was made from."""

    @classmethod
    def of(cls, model: Model, source: Labelled) -> Self:
        """From one pass over labelled images."""
        parts = source.split(CHUNK)
        return cls.of_parts(model, ((part.batch.images, part.labels["class"]) for part in parts))

    @classmethod
    @torch.no_grad()
    def of_parts(cls, model: Model, parts: Iterable[tuple[Tensor, Tensor]]) -> Self:
        """From batches of images, each with its labels."""
        layers, classes = probed_layers(model), len(model.classes["class"])
        units, tallies = Tally(classes), {name: Tally(classes) for name in settable_layers(model)}
        origins: dict[str, Tensor] = {}

        def read(name: str, layer: nn.Module, inputs: tuple[Tensor]) -> None:
            values = settable_values(layer, inputs[0]).float()
            with without_autocast(values):
                values = values - origins.setdefault(name, values.mean((0, 1)))
                rows = torch.stack([values.mean(1), values.square_().mean(1)], 1)
                tallies[name].add(rows, labels)

        with ExitStack() as hooks:
            for name in tallies:
                layer = model.body.get_submodule(name)
                hooks.enter_context(layer.register_forward_pre_hook(partial(read, name)))
            for images, labels in parts:
                units.add(measure_units(model, layers, images)[1], labels)
        moments = {name: tally.summary() for name, tally in tallies.items()}
        for name, (means, _, _) in moments.items():
            means[1] = (means[1] - means[0].square()).clamp_min(0)
            means[0] += origins[name]
        (mean, variance, between), count = units.summary(), units.sizes.sum()
        return cls(mean, variance, between, units.sizes / count, moments, count)

    def stored(self) -> dict[str, Tensor]:
        """As tensors, for a calibration."""
        tensors = dict(vars(self))
        return flattened(moments=tensors.pop("moments"), units=tensors)

    @classmethod
    def restore(cls, stored: Mapping[str, Tensor]) -> Self:
        """The inverse of `stored`."""
        return cls(**group_of(stored, "units"), moments=group_of(stored, "moments"))


class Tally:
    """Running sums of some numbers that each image has, for an analysis of their variance."""

    def __init__(self, classes: int) -> None:
        self._classes, self._origin = classes, torch.empty(0)

    def add(self, rows: Tensor, labels: Tensor) -> None:
        """Take in a row for each of these images."""
        if not self._origin.numel():
            self._origin = rows.mean(0)  # About zero, the squares would cancel.
            self.sizes = rows.new_zeros(self._classes)
            self._by_class = rows.new_zeros(self._classes, rows[0].numel())
            self._squares = rows.new_zeros(rows[0].numel())
        rows = (rows - self._origin).flatten(1)
        members = nn.functional.one_hot(labels, self._classes).to(rows)
        self.sizes += members.sum(0)
        self._by_class += members.T @ rows
        self._squares += rows.square().sum(0)

    def summary(self) -> Tensor:
        """Stacked: the mean, the variance, and the part of that which lies between the classes."""
        count, present = self.sizes.sum(), self.sizes.count_nonzero()
        mean = self._by_class.sum(0) / count
        variance = (self._squares / count - mean.square()).clamp_min(0)
        explained = (self._by_class.square() / self.sizes.clamp_min(1)[:, None]).sum(0)
        within = (self._squares - explained).clamp_min(0) / (count - present).clamp_min(1)
        # Few classes say little of others, so one more counts, which explains all the variance.
        between = (variance - within).clamp_min(0).lerp(variance, 1 / present)
        mean, variance, between = (x.view_as(self._origin) for x in (mean, variance, between))
        return torch.stack([self._origin + mean, floored(variance), between])


def floored(variance: Tensor) -> Tensor:
    """So that a dead unit does not count as infinitely surprised."""
    return variance + 1e-3 * variance.median(-1, keepdim=True).values + 1e-12
