"""Simple alterations of characters, as in MNIST-C and EMNIST-DA."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Generator, Tensor

from zoo_builtin.shifts.appearance import Appearance
from zoo_builtin.shifts.filters import gaussian_blur, gaussian_matrix, uniform


class GaussianBlur(Appearance):
    """A Gaussian blur, along one axis as in EMNIST-DA or along both."""

    sigma: Annotated[float, Field(gt=0, le=1000)] = 3
    """The deviation, in pixels."""
    both_axes: bool = False
    """Blur across the image too, and not only down it."""

    def alter(self, images: Tensor, generator: Generator) -> Tensor:
        if self.both_axes:
            return gaussian_blur(images, self.sigma)
        return gaussian_matrix(images, self.sigma) @ images


class Inverse(Appearance):
    """The negative."""

    def alter(self, images: Tensor, generator: Generator) -> Tensor:
        return 1 - images


class Stripe(Appearance):
    """The negative in the outer quarter of the columns on each side."""

    def alter(self, images: Tensor, generator: Generator) -> Tensor:
        side = images.shape[-1]
        column = torch.arange(side, device=images.device)
        return torch.where((column < side // 4) | (column >= side - side // 4), 1 - images, images)


class DottedLine(Appearance):
    """A dotted white line from the left edge to the right."""

    def alter(self, images: Tensor, generator: Generator) -> Tensor:
        side = images.shape[-1]
        left, right = uniform(generator, 2, len(images), 1, high=side - 1)
        column = torch.arange(side, device=images.device)
        line = _draw_stroke(left + (right - left) * column / (side - 1), side)
        return images + line * (column * 14 // side % 2)


class Zigzag(Appearance):
    """A white zigzag across the image."""

    def alter(self, images: Tensor, generator: Generator) -> Tensor:
        side = images.shape[-1]
        left = uniform(generator, len(images), 1, high=side - 1)
        rise = uniform(generator, len(images), 1, low=-5, high=5) * side / 28
        along = torch.linspace(0, 28, side, device=images.device)
        teeth = (2 - (along % 8 - 4).abs()) * side / 28
        line = _draw_stroke(left + rise * along / 28 + teeth, side)
        return images + line * ((along >= 2) & (along <= 26))


def _draw_stroke(heights: Tensor, side: int) -> Tensor:
    """(N, 1, side, side) soft strokes through each column's height.

    At a distance d, in pixels of a 28 px image, the intensity is max(1 + ln(1 - d / 2.3), 0).
    """
    rows = torch.arange(side, device=heights.device)[:, None]
    distance = (rows - heights[:, None, None, :]).abs() * 28 / side
    return (1 + (1 - distance / 2.3).clamp_min(1e-6).log()).clamp_min(0)
