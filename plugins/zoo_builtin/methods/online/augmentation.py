"""The strong augmentation of CoTTA, RoTTA and ROID. One draw serves the whole batch."""

from math import cos, radians, sin

import torch
from torch import Tensor
from torch.nn.functional import grid_sample
from torchvision.transforms import RandomAffine
from torchvision.transforms.v2 import functional


def adjust_hue(images: Tensor, turn: float) -> Tensor:
    """torchvision's result, in fewer passes and with no table to copy to the device.

    The hue h is in sixths of a circle, on which red, green and blue lie at 0, 2 and 4. With the
    value v and the chroma c, a channel that is d from h is v - c clamp(d - 1, 0, 1).
    """
    red, green, blue = images.split(1, 1)
    value = images.amax(1, keepdim=True)
    chroma = value - images.amin(1, keepdim=True)
    hue = (blue - red + 2 * chroma).where(value == green, red - green + 4 * chroma)
    hue = (green - blue).where(value == red, hue) / chroma.clamp_min(1e-12) + 6 * turn
    opposites = torch.arange(3, 9, 2, device=images.device).view(3, 1, 1)
    distances = (hue - opposites).remainder_(6).sub_(3).abs_()
    return value.addcmul(chroma, distances.sub_(1).clamp_(0, 1), value=-1)


JITTERS = (
    (functional.adjust_brightness, 0.6, 1.4),
    (functional.adjust_contrast, 0.7, 1.3),
    (functional.adjust_saturation, 0.5, 1.5),
    (adjust_hue, -0.06, 0.06),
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
    line = torch.arange(-edge, side + edge, device=images.device).to(images) - (side - 1) / 2
    x, y = line[None] - move[0], line[:, None] - move[1]
    grid = torch.stack([c * x + s * y, c * y - s * x], -1).expand(len(images), -1, -1, -1)
    if padding == "border" and images.is_mps:  # It lacks this padding, which only clamps the grid.
        grid, padding = grid.clamp(-1, 1), "zeros"
    return grid_sample(images, grid, padding_mode=padding, align_corners=True)
