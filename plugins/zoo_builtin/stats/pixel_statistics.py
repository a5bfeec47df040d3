"""Statistics of how an image looks: its exposure, its colour, and its detail at four scales."""

import numpy as np
import torch
from torch import Tensor
from torch.linalg import vector_norm
from torch.nn.functional import interpolate

from zoo_builtin.nn.portable import average_pool
from zoo_builtin.stats.shared import once_a_batch

SCALES = 4
LEAST_SIDE = 2**SCALES
GREY_LEVEL = 1 / 255
JPEG_BLOCK = 8
CACHED_PIXELS = 2**18
"""Each thread of a CPU measures this many pixels at a time, which then stay in its cache."""

LEVELS = ("brightness", "red", "yellow", "darkest", "brightest", "least value", "value", "noise")
"""These are levels of the pixels, and are tripled to vary as much as the others."""
DETAILS = ("down", "across", "gradient", "corner", "grain", "peaks")
AMPLITUDES = (
    *("contrast", "colour contrast", "saturation"),
    *(f"{name} {scale}" for scale in range(SCALES) for name in DETAILS),
    *(f"colour detail {scale}" for scale in range(SCALES)),
    *("curvature", "radial", "tangential", "centre"),
)
"""These are logarithms, so that the ratio of two amplitudes is a direction among them."""
NAMES = (*LEVELS, *AMPLITUDES, "blocks", "stripes")
GRID = 4
COLUMNS = len(NAMES) + GRID**2
"""After those of appearance comes the light in each cell of a grid, which tells scenes apart."""


@once_a_batch
@torch.inference_mode()
def pixel_statistics(images: Tensor) -> np.ndarray:
    """(N, COLUMNS), for (N, 3, H, W) images in [0, 1]. It computes on their device."""
    images = images.detach().float()
    if min(images.shape[2:]) < LEAST_SIDE:
        images = interpolate(images, [max(side, LEAST_SIDE) for side in images.shape[2:]])
    at_once = CACHED_PIXELS * torch.get_num_threads()
    count = max(at_once // images[0, 0].numel(), 1) if images.is_cpu else len(images)
    return torch.cat([_measure(part) for part in images.split(count)]).cpu().double().numpy()


def _measure(images: Tensor) -> Tensor:
    red, green, blue = images.unbind(1)
    grey = (red + green).add_(blue).div_(3)
    found = {"colour detail 0": _size((red[:, ::4] - green[:, ::4]).diff(dim=2))}
    # Colour and exposure are read at half the size, where one bad pixel matters less.
    red, green, blue = _halved(images).unbind(1)
    colour = torch.stack([red - green, (red + green) / 2 - blue], 1)
    value = red.maximum(green).maximum(blue)
    found |= _exposure((red + green + blue) / 3, value, colour)
    for scale in range(SCALES):
        down, across = grey.diff(dim=1), grey.diff(dim=2)
        corner = down.diff(dim=2).abs_()
        if scale == 0:
            found["curvature"] = _size(down[:, :, ::4].diff(dim=1)) + _size(
                across[:, ::4].diff(dim=2)
            )
        else:
            found[f"colour detail {scale}"] = _size(colour.diff(dim=2)) + _size(colour.diff(dim=3))
            colour = _halved(colour)
        if scale == 1:
            found |= _lens(down, across, corner)
        rows, columns = down.abs_().mean(2), across.abs_().mean(1)
        if scale == 0:
            found |= {name: own(rows) + own(columns) for name, own in PERIODS.items()}
        # Edges are a few large differences, which raise `peaks`. Noise is many small ones: `grain`.
        details = {
            "down": rows.mean(1),
            "across": columns.mean(1),
            "gradient": _root_mean_square(down).hypot(_root_mean_square(across)),
            "corner": corner.mean((1, 2)),
            "peaks": _root_mean_square(corner),
            "grain": corner.sqrt_().mean((1, 2)).square(),
        }
        found |= {f"{name} {scale}": amplitude for name, amplitude in details.items()}
        grey = _halved(grey) if scale < SCALES - 1 else average_pool(grey[:, None], GRID).flatten(1)
    cells = (grey - grey.mean(1, keepdim=True)) / (grey.std(1, keepdim=True) + GREY_LEVEL)
    found["noise"] = found["colour detail 0"] + found["grain 0"]
    levels, amplitudes, periods = (
        torch.stack([found[name] for name in names], 1) for names in (LEVELS, AMPLITUDES, PERIODS)
    )
    return torch.cat([3 * levels, (amplitudes + GREY_LEVEL / 2).log(), periods / 2, cells], 1)


def _exposure(grey: Tensor, value: Tensor, colour: Tensor) -> dict[str, Tensor]:
    brightness, cast = grey.mean((1, 2)), colour.mean((2, 3))
    return {
        "brightness": brightness,
        "red": cast[:, 0],
        "yellow": cast[:, 1],
        "darkest": grey.amin((1, 2)),
        "brightest": grey.amax((1, 2)),
        "least value": value.amin((1, 2)),
        "value": value.mean((1, 2)),
        "contrast": _size(grey - brightness[:, None, None]),
        "colour contrast": _size(colour - cast[..., None, None]),
        "saturation": _size(colour.clone()),
    }


def _lens(down: Tensor, across: Tensor, corner: Tensor) -> dict[str, Tensor]:
    """A lens blurs the rim, or along the radius."""
    down, across = down[:, :, 1:] + down[:, :, :-1], across[:, 1:] + across[:, :-1]
    height, width = corner.shape[1:]
    y = torch.linspace(-1, 1, height, device=corner.device)[:, None]
    x = torch.linspace(-1, 1, width, device=corner.device)
    return {
        "radial": _size((down * y).addcmul_(across, x)),
        "tangential": _size((down * x).addcmul_(across, -y)),
        "centre": corner[:, height // 4 : -(height // 4), width // 4 : -(width // 4)].mean((1, 2)),
    }


def _blocks(steps: Tensor) -> Tensor:
    """How much larger the steps between rows are at the edges of JPEG's blocks."""
    edges = steps[:, JPEG_BLOCK - 1 :: JPEG_BLOCK].mean(1)
    return ((edges + GREY_LEVEL / 4) / (steps.mean(1) + GREY_LEVEL / 4)).log()


def _stripes(steps: Tensor) -> Tensor:
    """How uneven those steps are, as in an image that was enlarged."""
    return ((_size(steps.diff(dim=1)) + GREY_LEVEL / 40) / (steps.mean(1) + GREY_LEVEL / 4)).log()


PERIODS = {"blocks": _blocks, "stripes": _stripes}


def _halved(maps: Tensor) -> Tensor:
    """Means of 2 x 2 pixels. On a CPU this is several times as quick as `avg_pool2d`."""
    rows = maps[..., :-1:2, :] + maps[..., 1::2, :]
    return (rows[..., :-1:2] + rows[..., 1::2]).div_(4)


def _size(differences: Tensor) -> Tensor:
    """Each image's mean absolute value. It overwrites its argument."""
    return differences.abs_().mean(tuple(range(1, differences.ndim)))


def _root_mean_square(maps: Tensor) -> Tensor:
    return vector_norm(maps.flatten(1), dim=1) / maps[0].numel() ** 0.5
