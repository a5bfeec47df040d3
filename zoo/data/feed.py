"""Bring images, as bytes, and indices to the device without waiting for it."""

import numpy as np
import torch
from torch import Tensor

_cannot_pin: set[torch.device] = set()


def to_device(values: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """The values on the device. On the CPU they are not copied.

    Only a copy from pinned memory runs beside the host. torch keeps a pool of such memory, and
    reuses a block once its copy has ended, so the caller may overwrite `values` at once.
    """
    tensor = torch.from_numpy(values) if isinstance(values, np.ndarray) else values
    # On MPS a non-blocking copy may start after its source is freed, so there it blocks.
    if device.type in ("cpu", "mps") or not tensor.is_cpu:
        return tensor.to(device)
    if device not in _cannot_pin:
        try:
            tensor = tensor.pin_memory()
        except RuntimeError:  # The system limits pinned memory. The driver then stages the copy.
            _cannot_pin.add(device)
    return tensor.to(device, non_blocking=True)


def rows_of(table: Tensor, positions: np.ndarray) -> Tensor:
    """A copy of these rows."""
    return table[to_device(positions.copy(), table.device)]
