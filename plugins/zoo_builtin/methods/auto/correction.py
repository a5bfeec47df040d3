"""Give each settable layer the source's mean and variance, as far as its own surprise it.

This happens inside a step's forward pass, so each layer meets the corrected output of those before
it. The result goes into the layer's own tensors, and the model stays a plain one.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from zoo import Model
from zoo_builtin.methods.auto.reference import UnitReference
from zoo_builtin.methods.auto.units import channel_means, early_half, settable_values
from zoo_builtin.nn.moments import fold_into, settings_of
from zoo_builtin.nn.norms import BatchNorm
from zoo_builtin.nn.portable import column_moments

MEMORY = 256
"""Moments are pooled over about this many of a segment's latest scenes."""
ATTRIBUTE = "moment_tracker"
"""During a pass each layer holds its tracker: a CUDA graph may read only what a model holds."""


class Correction:
    """Changes `model` in place, in each pass that reads its layers with `corrected_units`."""

    def __init__(self, model: Model, layers: list[str], reference: UnitReference) -> None:
        moments = {name: reference.moments[name] for name in layers if name in reference.moments}
        self._source_images, self._dials = reference.images, model.mean.new_zeros(4)
        self.layers = {name: model.body.get_submodule(name) for name in moments}
        early = early_half(moments)
        self.has_late_layers = len(early) < len(moments)
        self._trackers = {
            name: Tracker(layer, moments[name], self._dials, is_late=name not in early)
            for name, layer in self.layers.items()
        }
        self.scenes = 0
        """How many the pooled moments are of."""

    @torch.no_grad()
    def restart(self, uncorrected: Model) -> None:
        """Forget the images so far, and from now on correct this model's layers."""
        self.scenes = 0
        for name, tracker in self._trackers.items():
            settings = settings_of(uncorrected.body.get_submodule(name))
            torch._foreach_copy_(tracker.uncorrected, list(settings))

    @contextmanager
    def tracking(
        self, scenes: int, mix_change: Tensor | float, late_share: Tensor | float
    ) -> Iterator[None]:
        """For a pass that adds so many scenes. The late half of the layers gets only a share."""
        self.scenes = min(self.scenes + scenes, MEMORY)
        chance = 1 / self.scenes + 1 / self._source_images
        values = (scenes / max(self.scenes, scenes), chance, mix_change, late_share)
        for dial, value in zip(self._dials, values, strict=True):
            dial.fill_(value)
        for name, layer in self.layers.items():
            vars(layer)[ATTRIBUTE] = self._trackers[name]
        try:
            yield
        finally:
            for layer in self.layers.values():
                del vars(layer)[ATTRIBUTE]

    def state_dict(self) -> dict[str, Any]:
        """All but the layers' own tensors."""
        pooled = {name: tracker.pooled.clone() for name, tracker in self._trackers.items()}
        return {"scenes": self.scenes, "pooled": pooled}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The inverse of `state_dict`."""
        self.scenes = state["scenes"]
        for name, tracker in self._trackers.items():
            tracker.pooled.copy_(state["pooled"][name])


class Tracker:
    """One layer's moments. Its *gaps* are those of each channel's mean and log variance."""

    def __init__(self, layer: nn.Module, moments: Tensor, dials: Tensor, *, is_late: bool) -> None:
        (self.mean, variance), self.dials, self.is_late = moments[0], dials, is_late
        self.floor = 1e-3 * variance.mean() + 1e-8  # Keeps a dead channel's ratio near 1.
        self.variance = variance + self.floor
        to_gaps = torch.stack([torch.ones_like(variance), self.variance**-2])
        self.by_image, self.by_class = moments[1:] * to_gaps
        """The gaps' variance over the source's images, and over its classes."""
        self.uncorrected = [tensor.detach().clone() for tensor in settings_of(layer)]
        self.pooled = torch.zeros_like(moments[0])
        """The mean distance, and the mean squared distance, from the source's mean."""

    @torch.no_grad()
    def correct(self, layer: nn.Module, x: Tensor) -> tuple[Tensor, Tensor]:
        """Pool this input's moments, and set the layer. Returns each channel's scale and shift."""
        weight, chance, mix_change, late_share = self.dials
        torch._foreach_copy_(list(settings_of(layer)), self.uncorrected)
        mean, variance = column_moments(settable_values(layer, x).flatten(0, 1))
        offset = mean - self.mean
        self.pooled.lerp_(torch.stack([offset, variance + offset.square()]), weight)
        offset, square = self.pooled
        ratio = ((square - offset.square()).clamp_min(0) + self.floor) / self.variance
        gaps = torch.stack([offset, ratio.log()])
        expected = chance * self.by_image + mix_change * self.by_class
        share = _unexplained(gaps, expected)
        if self.is_late:
            # The answers may understate the mix's change, but no mix moves a mean farther than
            # one class does. A variance has no such bound: one class can have very little.
            share = late_share * share
            beyond_any_mix = _unexplained(gaps[:1], (expected + self.by_class)[:1])
            share = torch.cat([share[:1].maximum(beyond_any_mix), share[1:]])
        move, log_ratio = share * gaps
        scale = (-log_ratio / 2).exp()
        if not isinstance(layer, BatchNorm):
            # A blur leaves some of an embedding's channels nothing but noise. So none is amplified
            # further than nine in ten have faded, as they do under low contrast.
            scale = scale.minimum(scale.sort().values[len(scale) // 10].clamp_min(1))
        shift = (1 - scale) * (self.mean + offset) - move
        fold_into(layer, scale, shift)
        return scale, shift


def _unexplained(gaps: Tensor, expected: Tensor) -> Tensor:
    """James and Stein's factor: the share of each row's gaps that these variances leave over."""
    surprise = (gaps.square() / expected).mean(1, keepdim=True)
    return (1 - 1 / surprise).clamp_min(0)


def corrected_units(layer: nn.Module, x: Tensor) -> Tensor:
    """Correct the layer if it is tracked, and give its units as it then meets them."""
    units = channel_means(layer, x)
    if tracker := vars(layer).get(ATTRIBUTE):
        scale, shift = tracker.correct(layer, x)
        if isinstance(layer, BatchNorm):
            return torch.addcmul(shift, units, scale)
    return units
