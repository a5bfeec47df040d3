"""Tensors in the cache. A damaged file counts as a missing one."""

from collections.abc import Mapping
from pathlib import Path
from zlib import crc32

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from zoo.files import write

CHECKSUM = "checksum"


def read_tensors(path: Path) -> dict[str, Tensor] | None:
    """What `write_tensors` wrote, if it is whole."""
    try:
        tensors = load(path.read_bytes())
    except (FileNotFoundError, SafetensorError):
        return None
    written = tensors.pop(CHECKSUM, None)
    return tensors if written is not None and int(written) == _checksum(tensors) else None


def write_tensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    """Store tensors with their checksum."""
    plain = {
        name: tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }
    write(path, save(plain | {CHECKSUM: torch.tensor(_checksum(plain))}))


def _checksum(tensors: Mapping[str, Tensor]) -> int:
    checksum = 0
    for name, tensor in sorted(tensors.items()):
        checksum = crc32(f"{name}{tuple(tensor.shape)}{tensor.dtype}".encode(), checksum)
        checksum = crc32(tensor.reshape(-1).view(torch.uint8).numpy().data, checksum)
    return checksum
