"""Weather."""

from math import ceil

import torch
from pydantic import PositiveFloat
from torch import Generator, Tensor

from zoo_builtin.shifts.corruptions.base import AlsoInEmnist, Corruption
from zoo_builtin.shifts.filters import motion_blur, normal, plasma, uniform, zoom


class Snow(Corruption):
    """Corruption: falling flakes over a whitened scene."""

    parameters = {  # In the order in which `alter` unpacks them.
        32: (
            (0.1, 0.2, 1, 0.6, 8, 3, 0.95),
            (0.1, 0.2, 1, 0.5, 10, 4, 0.9),
            (0.15, 0.3, 1.75, 0.55, 10, 4, 0.9),
            (0.25, 0.3, 2.25, 0.6, 12, 6, 0.85),
            (0.3, 0.3, 1.25, 0.65, 14, 12, 0.8),
        ),
        64: (
            (0.1, 0.2, 1, 0.6, 8, 3, 0.8),
            (0.1, 0.2, 1, 0.5, 10, 4, 0.8),
            (0.15, 0.3, 1.75, 0.55, 10, 4, 0.7),
            (0.25, 0.3, 2.25, 0.6, 12, 6, 0.65),
            (0.3, 0.3, 1.25, 0.65, 14, 12, 0.6),
        ),
        224: (
            (0.1, 0.3, 3, 0.5, 10, 4, 0.8),
            (0.2, 0.3, 2, 0.5, 12, 4, 0.7),
            (0.55, 0.3, 4, 0.9, 12, 8, 0.7),
            (0.55, 0.3, 4.5, 0.85, 12, 8, 0.65),
            (0.55, 0.3, 2.5, 0.85, 12, 12, 0.55),
        ),
    }

    def alter(self, images: Tensor, generator: Generator) -> Tensor:
        mean, deviation, size, threshold, radius, sigma, kept = self.severity_parameters(images)
        count, _, side, _ = images.shape
        flakes = zoom(mean + deviation * normal(generator, count, 1, side, side), size)
        flakes = torch.where(flakes < threshold, 0, flakes.clamp_max(1))
        flakes = motion_blur(flakes, radius, sigma, uniform(generator, count, low=-135, high=-45))
        grey = 0.299 * images[:, :1] + 0.587 * images[:, 1:2] + 0.114 * images[:, 2:]
        scene = kept * images + (1 - kept) * torch.maximum(images, 1.5 * grey + 0.5)
        return scene + flakes + flakes.flip(2, 3)


class Frost(Corruption):
    """Corruption: ice on the lens. It is drawn, where ImageNet-C uses photographs."""

    parameters = {  # The weights of the image and of the ice.
        32: ((1, 0.2), (1, 0.3), (0.9, 0.4), (0.85, 0.4), (0.75, 0.45)),
        64: ((1, 0.3), (0.9, 0.4), (0.8, 0.45), (0.75, 0.5), (0.7, 0.55)),
        224: ((1, 0.4), (0.8, 0.6), (0.7, 0.7), (0.65, 0.7), (0.6, 0.75)),
    }

    def alter(self, images: Tensor, generator: Generator) -> Tensor:
        scene, cover = self.severity_parameters(images)
        count, _, side, _ = images.shape
        ice = uniform(generator, count, 1, 1, 1, low=0.2, high=0.55)
        ice = ice + 0.3 * plasma(generator, count, side, 1.3)
        length = max(side / 40, 1.5)
        for _ in range(3):  # Needles, in three directions.
            seeds = (uniform(generator, count, 1, side, side) < 0.06 / length).to(images)
            degrees = uniform(generator, count, high=360)
            ice = ice + 0.6 * length * motion_blur(seeds, round(1.5 * length), length, degrees)
        tint = images.new_tensor([0.88, 1.0, 1.07]).view(3, 1, 1)
        return scene * images + cover * (ice * tint).clamp_max(1)


class Fog(AlsoInEmnist):
    """Corruption: a plasma fractal veils the scene."""

    parameters = {
        32: ((0.2, 3), (0.5, 3), (0.75, 2.5), (1, 2), (1.5, 1.75)),
        64: ((0.4, 3), (0.7, 3), (1, 2.5), (1.5, 2), (2, 1.75)),
        224: ((1.5, 2), (2, 2), (2.5, 1.7), (2.5, 1.5), (3, 1.4)),
    }
    emnist_options = ("strength", "decay")

    strength: PositiveFloat | None = None
    """The fog's brightness against the image's. In EMNIST-DA, 3."""
    decay: PositiveFloat | None = None
    """Higher is smoother. In EMNIST-DA, 1.4."""

    def alter(self, images: Tensor, generator: Generator) -> Tensor:
        count, _, side, _ = images.shape
        if self.severity:
            strength, decay = self.severity_parameters(images)
            veil = plasma(generator, count, side, decay)
        else:  # MNIST-C cuts its fog from a far larger fractal, so an image gets a smooth part.
            strength, across = self.strength or 3, max(256 // side, 1)
            large = plasma(generator, ceil(count / across**2), across * side, self.decay or 1.4)
            veil = large.unfold(2, side, side).unfold(3, side, side).reshape(-1, 1, side, side)
        peak = images.amax((1, 2, 3), keepdim=True)
        return (images + strength * veil[:count]) * peak / (peak + strength)


class Brightness(Corruption):
    """Corruption: daylight, which raises the value in HSV."""

    parameters = {
        32: (0.05, 0.1, 0.15, 0.2, 0.3),
        64: (0.1, 0.2, 0.3, 0.4, 0.5),
        224: (0.1, 0.2, 0.3, 0.4, 0.5),
    }

    def alter(self, images: Tensor, generator: Generator) -> Tensor:
        value = images.amax(1, keepdim=True)
        colour = torch.where(value > 0, images / value, 1)
        return colour * (value + self.severity_parameters(images)).clamp_max(1)
