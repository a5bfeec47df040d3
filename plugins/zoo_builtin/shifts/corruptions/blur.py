"""Blurs."""

import torch
from torch import Generator, Tensor
from torch.nn import functional

from zoo_builtin.shifts.corruptions.base import Corruption
from zoo_builtin.shifts.filters import gaussian_blur, motion_blur, uniform, zoom


class DefocusBlur(Corruption):
    """Corruption: each point spreads into a disc."""

    parameters = {  # The disc's radius, and the softness of its edge.
        32: ((0.3, 0.4), (0.4, 0.5), (0.5, 0.6), (1, 0.2), (1.5, 0.1)),
        64: ((0.5, 0.6), (1, 0.1), (1.5, 0.1), (2.5, 0.01), (3, 0.1)),
        224: ((3, 0.1), (4, 0.5), (6, 0.5), (8, 0.5), (10, 0.5)),
    }

    def alter(self, images: Tensor, generator: Generator) -> Tensor:
        radius, softness = self.severity_parameters(images)
        reach = int(radius) + 1
        line = torch.arange(-reach, reach + 1, device=images.device)
        disc = gaussian_blur(
            (line**2 + line[:, None] ** 2 <= radius**2).to(images), softness, truncate=2
        )
        kernel = (disc / disc.sum()).expand(3, 1, -1, -1)
        return functional.conv2d(functional.pad(images, [reach] * 4, "reflect"), kernel, groups=3)


class GlassBlur(Corruption):
    """Corruption: frosted glass, which scatters pixels locally."""

    parameters = {  # The blur before and after, how far pixels move, and how often.
        32: ((0.05, 1, 1), (0.25, 1, 1), (0.4, 1, 1), (0.25, 1, 2), (0.4, 1, 2)),
        64: ((0.1, 1, 1), (0.5, 1, 1), (0.6, 1, 2), (0.7, 2, 1), (0.9, 2, 2)),
        224: ((0.7, 1, 2), (0.9, 2, 1), (1, 2, 3), (1.1, 3, 2), (1.5, 4, 2)),
    }

    def alter(self, images: Tensor, generator: Generator) -> Tensor:
        sigma, reach, rounds = self.severity_parameters(images)
        pixels = gaussian_blur(images, sigma).flatten(2)
        for _ in range(rounds):
            sources = _scatter(len(images), images.shape[-1], reach, generator)
            pixels = pixels.gather(2, sources[:, None].expand_as(pixels))
        return gaussian_blur(pixels.view(images.shape), sigma)


def _scatter(count: int, side: int, reach: int, generator: Generator) -> Tensor:
    """Where each pixel's value comes from, once every inner pixel has copied a neighbour.

    The published code visits pixels last to first, so a later pixel has already been
    replaced when it is copied. Pointer jumping along those links gives the same without
    a loop over pixels.
    """
    line = torch.arange(side, device=generator.device)
    inner = (line > reach) & (line <= side - reach)
    moves = torch.randint(
        -reach, reach, (2, count, side, side), generator=generator, device=line.device
    )
    own = torch.arange(side * side, device=line.device)
    sources = own + ((moves[0] * side + moves[1]) * (inner & inner[:, None])).flatten(1)
    links = torch.where(sources > own, sources, own)
    for _ in range(6):  # Follows 2^6 links. A chain goes on with probability under 1/2 at each.
        links = links.gather(1, links)
    return sources.gather(1, links)


class MotionBlur(Corruption):
    """Corruption: the camera moves, within 45 degrees of level."""

    parameters = {  # The trail's radius and deviation.
        32: ((6, 1), (6, 1.5), (6, 2), (8, 2), (9, 2.5)),
        64: ((10, 1), (10, 1.5), (10, 2), (10, 2.5), (12, 3)),
        224: ((10, 3), (15, 5), (15, 8), (15, 12), (20, 15)),
    }

    def alter(self, images: Tensor, generator: Generator) -> Tensor:
        radius, sigma = self.severity_parameters(images)
        return motion_blur(images, radius, sigma, uniform(generator, len(images), low=-45, high=45))


class ZoomBlur(Corruption):
    """Corruption: the camera moves towards the centre."""

    parameters = {  # The step between zoom factors, and their number.
        32: ((0.01, 7), (0.01, 12), (0.01, 16), (0.01, 21), (0.01, 26)),
        64: ((0.01, 7), (0.01, 12), (0.01, 16), (0.01, 21), (0.01, 26)),
        224: ((0.01, 12), (0.01, 16), (0.02, 11), (0.02, 13), (0.03, 11)),
    }

    def alter(self, images: Tensor, generator: Generator) -> Tensor:
        step, count = self.severity_parameters(images)
        return sum((zoom(images, 1 + step * k) for k in range(count)), images) / (count + 1)
