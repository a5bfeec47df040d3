"""Random changes of appearance, for methods that learn from shifts simulated on the source.

None of them is one of zoo's shifts, so a model that has met these has met none of those.
"""

from collections.abc import Callable
from math import cos, pi, sin

import torch
from torch import Tensor
from torch.nn import functional

Alter = Callable[[Tensor], Tensor]


def draw_shift() -> Alter:
    """One shift, which alters (N, 3, H, W) images in [0, 1] alike at every call but for its noise.

    Each of four changes takes part by chance, and at least one does.
    """
    chances = {_filter: 0.4, _noise: 0.6, _waves: 0.4, _recolour: 0.6}
    changes: list[Alter] = []
    while not changes:
        changes = [draw() for draw, chance in chances.items() if _uniform(0, 1) < chance]

    def alter(images: Tensor) -> Tensor:
        for change in changes:
            images = change(images)
        return images.clamp(0, 1)

    return alter


def _uniform(low: float, high: float) -> float:
    return low + (high - low) * torch.rand(()).item()


def _filter() -> Alter:
    """Convolve with a random 5 x 5 kernel that sums to 1, which smears, doubles or sharpens."""
    kernel = torch.randn(25).mul(2).softmax(0) + 0.05 * torch.randn(25)
    kernel = (kernel + (1 - kernel.sum()) / 25).view(1, 1, 5, 5).repeat(3, 1, 1, 1)

    def alter(images: Tensor) -> Tensor:
        padded = functional.pad(images, (2, 2, 2, 2), mode="replicate")
        return functional.conv2d(padded, kernel.to(images), groups=3)

    return alter


def _recolour() -> Alter:
    """Map black and white to two random colours, which differ by at least 0.3 in some channel."""
    black = white = torch.zeros(3, 1, 1)
    while (white - black).abs().max() < 0.3:
        black, white = torch.rand(2, 3, 1, 1)
        if _uniform(0, 1) < 0.4:
            black, white = black[:1], white[:1]  # Two greys.
    return lambda images: black.to(images) + (white - black).to(images) * images


def _noise() -> Alter:
    """Add Gaussian noise, grey or coloured, in square grains of 1 to 8 pixels."""
    grain, deviation = int(2 ** _uniform(-1, 3.2)) or 1, _uniform(0.05, 0.45)
    channels = 1 if _uniform(0, 1) < 0.5 else 3

    def alter(images: Tensor) -> Tensor:
        size = images.shape[2:]
        grains = images.new_empty(len(images), channels, *(side // grain + 1 for side in size))
        return images + functional.interpolate(grains.normal_(0, deviation / grain**0.25), size)

    return alter


def _waves() -> Alter:
    """Add a sine wave of one direction and length, in another phase for each image."""
    angle, cycles, height = _uniform(0, pi), 2 ** _uniform(-1, 3), _uniform(0.1, 0.4)

    def alter(images: Tensor) -> Tensor:
        down, across = (torch.linspace(0, cycles, side).to(images) for side in images.shape[2:])
        place = down[:, None] * sin(angle) + across * cos(angle)
        phase = images.new_empty(len(images), 1, 1, 1).uniform_()
        return images + height * (2 * pi * (place + phase)).sin()

    return alter
