"""Augment a whole batch at once, on its device."""

from collections.abc import Sequence

import torch
from torch import Tensor


def augment(images: Tensor, kinds: Sequence[str]) -> Tensor:
    """Mirror and move each [0, 1] image by its own random amount, repeating the edges."""
    if not kinds:
        return images
    count, _, height, width = images.shape
    rows = torch.arange(height, device=images.device).expand(count, -1)
    columns = torch.arange(width, device=images.device).expand(count, -1)
    if "flip" in kinds:
        mirrored = torch.rand(count, 1, device=images.device) < 0.5
        columns = torch.where(mirrored, width - 1 - columns, columns)
    if "crop" in kinds:
        reach = max(height // 16, 1)
        down, right = torch.randint(-reach, reach + 1, (2, count, 1), device=images.device)
        rows, columns = (rows + down).clamp(0, height - 1), (columns + right).clamp(0, width - 1)
    which = torch.arange(count, device=images.device)[:, None, None]
    moved = images.permute(0, 2, 3, 1)[which, rows[:, :, None], columns[:, None, :]]
    return moved.permute(0, 3, 1, 2)
