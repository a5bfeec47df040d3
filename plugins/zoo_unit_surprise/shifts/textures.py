"""Pictures for the `background` shift, drawn from a fixed seed."""

from collections.abc import Callable
from functools import cache

import torch
from torch import Generator, Tensor

from zoo_builtin.shifts.filters import gaussian_blur, motion_blur, normal, plasma, uniform

SIDE = 256


def _colour(red: float, green: float, blue: float) -> Tensor:
    return torch.tensor([red, green, blue]).view(3, 1, 1)


def _voronoi(generator: Generator, count: int) -> tuple[Tensor, Tensor]:
    """Each pixel's distances to the two nearest of `count` random points, and which is nearest."""
    pixels = torch.cartesian_prod(torch.arange(SIDE), torch.arange(SIDE)).float()
    points = uniform(generator, count, 2, high=SIDE)
    nearest = [torch.cdist(part, points).topk(2, largest=False) for part in pixels.split(4096)]
    distances, owners = (
        torch.cat(parts).T.view(2, SIDE, SIDE) for parts in zip(*nearest, strict=True)
    )
    return distances, owners[0]


def _crystals(generator: Generator) -> Tensor:
    distances, owner = _voronoi(generator, 500)
    facets = 0.35 * uniform(generator, 500)[owner] + 0.15 * (distances[0] - distances[1]).exp()
    light = plasma(generator, 1, SIDE, 1.5)[0]
    return _colour(1.0, 0.75, 1.1) * (facets + 0.55 * light - 0.08)


def _grass(generator: Generator) -> Tensor:
    blades = torch.zeros(1, SIDE, SIDE)
    for degrees in (60.0, 85.0, 115.0):
        blades += motion_blur(normal(generator, 1, 1, SIDE, SIDE), 4, 2.5, torch.tensor([degrees]))[
            0
        ]
    return _colour(0.5, 0.63, 0.25) + _colour(0.1, 0.1, 0.07) * blades / blades.std()


def _sky(generator: Generator) -> Tensor:
    clouds = (2.2 * plasma(generator, 1, SIDE, 1.35)[0] - 0.7).clamp(0, 1)
    return _colour(0.4, 0.6, 0.88).lerp(_colour(0.97, 0.97, 1.0), clouds)


def _bricks(generator: Generator) -> Tensor:
    row, column = torch.arange(SIDE)[:, None], torch.arange(SIDE)
    column = column + 8 * (row // 8 % 2)
    shade = uniform(generator, SIDE, SIDE, low=0.7, high=1.2)[row // 8, column // 16]
    mortar = (row % 8 == 0) | (column % 16 == 0)
    wall = torch.where(mortar, _colour(0.75, 0.73, 0.68), _colour(0.6, 0.27, 0.18) * shade)
    return wall + 0.04 * normal(generator, SIDE, SIDE)


def _oranges(generator: Generator) -> Tensor:
    distances, _ = _voronoi(generator, 200)
    roundness = (1 - (distances[0] / distances[1]) ** 3).sqrt()
    return _colour(1.0, 0.55, 0.08) * gaussian_blur(0.2 + 0.8 * roundness, 0.7)


_DRAW: dict[str, Callable[[Generator], Tensor]] = {
    "crystals": _crystals,
    "grass": _grass,
    "sky": _sky,
    "bricks": _bricks,
    "oranges": _oranges,
}


@cache
def texture(name: str) -> Tensor:
    """A (3, 256, 256) picture in [0, 1]."""
    return _DRAW[name](Generator().manual_seed(0)).clamp(0, 1)
