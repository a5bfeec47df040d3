"""Distort images so much that a model can keep its answers only by looking at what they show."""

from math import radians

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

from zoo import Logits, Model
from zoo_builtin.stats.second_view import agreement

ZOOM = 0.3
"""A view leaves out up to this share of each side."""
TURN = radians(15)
SLIDE = 1 / 14
"""Of half a side: so far a view may reach beyond the image's edge."""
COLOUR = 0.4
"""Brightness and contrast change by up to this share, saturation by twice it, and a tint by a
third."""
GREY_SHARE = 0.2
ERASED = 0.35
"""The side of the patch that is blanked, as a share of the image's."""


def strong_views(images: Tensor, *, mirror: bool, recolour: bool = True) -> Tensor:
    """Each of the [0, 1] images cropped, turned, recoloured and partly blanked, at random."""
    warped = _warped(images, mirror=mirror)
    return _erased(_recoloured(warped) if recolour else warped)


@torch.no_grad()
def tolerates_recolouring(model: Model, images: Tensor, logits: Logits) -> bool:
    """Whether no head goes by colour, given the model's logits for these images.

    One does if other hues leave under half as many of its answers as a move by an eighth of
    the side. That is in whole pixels, since interpolating would also smooth a shift's noise.
    """

    def kept(view: Tensor) -> Tensor:
        pairs = (agreement(logits[head], second) for head, second in model(view).items())
        return torch.tensor([own - by_chance for own, by_chance in pairs])

    moved = images.roll([side // 8 for side in images.shape[2:]], dims=(2, 3))
    return bool((kept(images.roll(1, dims=1)) >= kept(moved) / 2).all())


def _warped(images: Tensor, *, mirror: bool) -> Tensor:
    size, angle, stretch, side, right, down = _uniform(images, 6).unbind(1)
    size, angle, stretch = 1 - ZOOM * size.abs(), TURN * angle, (ZOOM / 2 * stretch).exp()
    side = side.sign() if mirror else torch.ones_like(side)
    cos, sin, reach = size * angle.cos(), size * angle.sin(), 1 - size + SLIDE
    entries = [side * cos * stretch, -sin, reach * right, side * sin, cos / stretch, reach * down]
    matrices = torch.stack(entries, 1).view(-1, 2, 3)
    grid = affine_grid(matrices, list(images.shape), align_corners=False)
    return grid_sample(images, grid, padding_mode="reflection", align_corners=False)


def _recoloured(images: Tensor) -> Tensor:
    draws = _uniform(images, 7)[:, :, None, None]
    saturation, contrast, brightness, chance, tint = draws.split([1, 1, 1, 1, 3], 1)
    images = images.mean(1, keepdim=True).lerp(images, 1 + 2 * COLOUR * saturation)
    images = images.mean((1, 2, 3), keepdim=True).lerp(images, 1 + COLOUR * contrast)
    images = (images * (1 + COLOUR * brightness) * (1 + COLOUR / 3 * tint)).clamp(0, 1)
    return images.where(chance.abs() > GREY_SHARE, images.mean(1, keepdim=True))


def _erased(images: Tensor) -> Tensor:
    rows, columns = (
        (torch.linspace(-1, 1, side).to(images) - _uniform(images, 1)).abs() < ERASED
        for side in images.shape[2:]
    )
    patch = rows[:, None, :, None] & columns[:, None, None, :]
    return images.where(~patch, images.mean((2, 3), keepdim=True))


def _uniform(images: Tensor, count: int) -> Tensor:
    """So many numbers from -1 to 1 for each image. The CPU draws them, so all devices agree."""
    return (2 * torch.rand(len(images), count) - 1).to(images)
