"""Image operations on whole batches, (N, C, H, W) and square, that several shifts use."""

from collections.abc import Callable

import numpy as np
import torch
from PIL import Image
from torch import Generator, Tensor
from torch.nn import functional


def uniform(generator: Generator, *shape: int, low: float = 0, high: float = 1) -> Tensor:
    """Uniform random numbers on the generator's device."""
    return low + (high - low) * torch.rand(shape, generator=generator, device=generator.device)


def normal(generator: Generator, *shape: int) -> Tensor:
    """Standard normal numbers on the generator's device."""
    return torch.randn(shape, generator=generator, device=generator.device)


def gaussian_matrix(
    like: Tensor, sigma: float, *, mirror: bool = False, truncate: float = 4
) -> Tensor:
    """The (side, side) matrix that blurs one axis, with a kernel cut at `truncate` deviations.

    Beyond the edge the last pixel repeats, or the image is mirrored.
    """
    side, radius = like.shape[-1], int(truncate * sigma + 0.5)
    offsets = np.arange(-radius, radius + 1)
    weights = np.exp(-0.5 * (offsets / max(sigma, 1e-6)) ** 2)
    sources = np.arange(side)[:, None] + offsets
    if mirror:
        sources = np.minimum(sources % (2 * side), ~sources % (2 * side))
    matrix = np.zeros((side, side))
    np.add.at(
        matrix, (np.arange(side)[:, None], sources.clip(0, side - 1)), weights / weights.sum()
    )
    return torch.tensor(matrix, dtype=like.dtype, device=like.device)


def gaussian_blur(
    images: Tensor, sigma: float, *, mirror: bool = False, truncate: float = 4
) -> Tensor:
    """Blur along both axes."""
    matrix = gaussian_matrix(images, sigma, mirror=mirror, truncate=truncate)
    return matrix @ images @ matrix.T


def motion_blur(images: Tensor, radius: int, sigma: float, degrees: Tensor) -> Tensor:
    """Blur each image along its own direction, with a one-sided Gaussian trail."""
    count, channels, side, _ = images.shape
    weights = np.exp(-0.5 * (np.arange(2 * radius + 1) / sigma) ** 2)
    weights = weights[weights > 1e-4]
    line, angle = torch.arange(side, device=images.device), degrees.deg2rad()[:, None]
    flat = images.flatten(2).contiguous()
    total = torch.zeros_like(flat)
    for step, weight in enumerate((weights / weights.sum()).tolist()):
        rows = (line + (step * angle.sin()).round().long()).clamp(0, side - 1)
        columns = (line + (step * angle.cos()).round().long()).clamp(0, side - 1)
        sources = (rows[:, :, None] * side + columns[:, None, :]).view(count, 1, -1)
        total.add_(flat.gather(2, sources.expand(-1, channels, -1)), alpha=weight)
    return total.view(images.shape)


def zoom(images: Tensor, factor: float) -> Tensor:
    """Enlarge about the centre, keeping the size."""
    side = images.shape[-1]
    kept = int(np.ceil(side / factor))
    top, grown = (side - kept) // 2, max(round(kept * factor), side)
    centre = images[..., top : top + kept, top : top + kept]
    large = functional.interpolate(centre, (grown, grown), mode="bilinear", align_corners=True)
    trim = (grown - side) // 2
    return large[..., trim : trim + side, trim : trim + side]


def plasma(generator: Generator, count: int, side: int, decay: float) -> Tensor:
    """(count, 1, side, side) diamond-square fractals, each scaled to [0, 1] before it is cropped.

    As in ImageNet-C, the noise shrinks by `decay` squared at each finer level.
    """
    field, amplitude = torch.zeros(count, 1, 1, device=generator.device), 1.0
    while (cells := field.shape[-1]) < side:
        noise = uniform(generator, 3, count, cells, cells, low=-amplitude, high=amplitude)
        below, right = field.roll(-1, 1), field.roll(-1, 2)
        centres = (field + below + right + below.roll(-1, 2)) / 4 + noise[0]
        tops = (field + right + centres + centres.roll(1, 1)) / 4 + noise[1]
        lefts = (field + below + centres + centres.roll(1, 2)) / 4 + noise[2]
        quarters = torch.stack([field, tops, lefts, centres], 1)
        field, amplitude = functional.pixel_shuffle(quarters, 2)[:, 0], amplitude / decay**2
    field = field - field.amin((1, 2), keepdim=True)
    return (field / field.amax((1, 2), keepdim=True))[:, None, :side, :side]


def apply_with_pillow(images: Tensor, change: Callable[[Image.Image], Image.Image]) -> Tensor:
    """Apply a Pillow operation to each image, on the CPU."""
    pixels = (images * 255).round().byte().permute(0, 2, 3, 1).cpu().numpy()
    changed = np.stack([np.asarray(change(Image.fromarray(image))) for image in pixels])
    return torch.from_numpy(changed).to(images).permute(0, 3, 1, 2) / 255
