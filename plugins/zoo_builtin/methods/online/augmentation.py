"""The strong augmentation of CoTTA, RoTTA and ROID. One draw serves the whole batch."""

from math import cos, radians, sin

import torch
from torch import Tensor
from torch.nn.functional import grid_sample
from torchvision.transforms import RandomAffine
from torchvision.transforms.v2 import functional

JITTERS = (
    (functional.adjust_brightness, 0.6, 1.4),
    (functional.adjust_contrast, 0.7, 1.3),
    (functional.adjust_saturation, 0.5, 1.5),
    (functional.adjust_hue, -0.06, 0.06),
    (lambda images, gamma: images.clamp(1e-8, 1) ** gamma, 0.7, 1.3),
)
"""Each adjustment, and the range of its factor."""
BLUR = 5
"""The side of the blur's kernel, in pixels."""


def strong(images: Tensor, *, noisy: bool = True, flip: bool = True) -> Tensor:
    """Jitter, turn, move, scale and mirror [0, 1] images.

    If `noisy`, they are padded with their edge, blurred and given noise; else they are padded
    with their reflection, as in ROID.
    """
    images = images.contiguous()
    for place in torch.randperm(len(JITTERS)).tolist():
        adjust, low, high = JITTERS[place]
        images = adjust(images, _uniform(low, high))
    if noisy:
        edge = BLUR // 2
        images = _warp(images, "border", edge)
        images = functional.gaussian_blur(images, [BLUR] * 2, [_uniform(0.001, 0.5)] * 2)
        images = images[..., edge:-edge, edge:-edge]
    else:
        images = _warp(images, "reflection", 0)
    if _uniform(0, 1) < 0.5 and flip:
        images = images.flip(-1)
    return (images + 0.005 * torch.randn_like(images) if noisy else images).clamp(0, 1)


def _uniform(low: float, high: float) -> float:
    return torch.empty(()).uniform_(low, high).item()


def _warp(images: Tensor, padding: str, edge: int) -> Tensor:
    """Padding by half a side, a random affine map and a centre crop, sampling only the crop."""
    side = images.shape[-1]
    padded = [side + side // 2 * 2] * 2
    angle, move, scale, _ = RandomAffine.get_params(
        [-15, 15], [1 / 16] * 2, [0.9, 1.1], None, padded
    )
    c, s = (f(radians(angle)) / (scale * (side - 1) / 2) for f in (cos, sin))
    line = torch.arange(-edge, side + edge, device=images.device) - (side - 1) / 2
    x, y = line[None] - move[0], line[:, None] - move[1]
    grid = torch.stack([c * x + s * y, c * y - s * x], -1).expand(len(images), -1, -1, -1)
    if padding == "border" and images.is_mps:  # It lacks this padding, which only clamps the grid.
        grid, padding = grid.clamp(-1, 1), "zeros"
    return grid_sample(images, grid, padding_mode=padding, align_corners=True)
