"""Noise."""

from typing import Annotated

import torch
from pydantic import Field, PositiveFloat
from torch import Generator, Tensor

from zoo_builtin.shifts.corruptions.base import AlsoInEmnist, Corruption
from zoo_builtin.shifts.filters import normal, uniform


class GaussianNoise(Corruption):
    """Corruption: normal noise on every value."""

    parameters = {  # The deviation.
        32: (0.04, 0.06, 0.08, 0.09, 0.10),
        64: (0.04, 0.08, 0.12, 0.15, 0.18),
        224: (0.08, 0.12, 0.18, 0.26, 0.38),
    }

    def alter(self, images: Tensor, generator: Generator) -> Tensor:
        return images + self.severity_parameters(images) * normal(generator, *images.shape)


class ShotNoise(AlsoInEmnist):
    """Corruption: the Poisson noise of few photons."""

    parameters = {32: (500, 250, 100, 75, 50), 64: (250, 100, 50, 30, 15), 224: (60, 25, 12, 5, 3)}
    emnist_options = ("photons",)

    photons: PositiveFloat | None = None
    """The expected count at full brightness. In EMNIST-DA, 3."""

    def alter(self, images: Tensor, generator: Generator) -> Tensor:
        photons = self.severity_parameters(images) if self.severity else self.photons or 3
        if images.is_mps:  # It has no Poisson sampler.
            seed = int(torch.randint(2**62, (), generator=generator, device=images.device))
            return self.alter(images.cpu(), Generator().manual_seed(seed)).to(images)
        noisy = torch.poisson(images * photons, generator) / photons
        return noisy if self.severity else _keep_grey(images, noisy)


class ImpulseNoise(AlsoInEmnist):
    """Corruption: salt and pepper."""

    parameters = {
        32: (0.01, 0.02, 0.03, 0.05, 0.07),
        64: (0.01, 0.02, 0.05, 0.08, 0.14),
        224: (0.03, 0.06, 0.09, 0.17, 0.27),
    }
    emnist_options = ("amount",)

    amount: Annotated[float, Field(gt=0, le=1)] | None = None
    """The share of values that turn black or white. In EMNIST-DA, 0.17."""

    def alter(self, images: Tensor, generator: Generator) -> Tensor:
        amount = self.severity_parameters(images) if self.severity else self.amount or 0.17
        draw = uniform(generator, *images.shape)
        noisy = torch.where(draw < amount, (draw < amount / 2).to(images), images)
        return noisy if self.severity else _keep_grey(images, noisy)


def _keep_grey(images: Tensor, noisy: Tensor) -> Tensor:
    """Keep grey images grey: EMNIST-DA adds its noise to a single channel."""
    is_grey = (images == images[:, :1]).flatten(1).all(1)
    return torch.where(is_grey[:, None, None, None], noisy[:, :1], noisy)
