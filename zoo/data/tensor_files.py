"""Tensors in the cache, and their hashes. A damaged file counts as a missing one."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from zlib import crc32

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor, nn

from zoo.core.files import write

CHECKSUM = "checksum"


def read_tensors(path: Path) -> dict[str, Tensor] | None:
    """What `write_tensors` wrote, if it is whole."""
    try:
        tensors = load(path.read_bytes())
    except (FileNotFoundError, SafetensorError):
        return None
    written = tensors.pop(CHECKSUM, None)
    return tensors if written is not None and int(written) == tensors_checksum(tensors) else None


def write_tensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    """Store tensors with their checksum."""
    plain = {
        name: tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }
    write(path, save(plain | {CHECKSUM: torch.tensor(tensors_checksum(plain))}))


def tensors_checksum(tensors: Mapping[str, Tensor]) -> int:
    """A CRC-32 of the tensors' names, shapes, types and values."""
    checksum = 0
    for name, tensor in sorted(tensors.items()):
        checksum = crc32(f"{name}{tuple(tensor.shape)}{tensor.dtype}".encode(), checksum)
        checksum = crc32(_raw_bytes(tensor), checksum)
    return checksum


def weights_digest(module: nn.Module) -> str:
    """A hash of a module's parameters and buffers. Adapters' stored states hold it."""
    content = hashlib.sha256()
    for name, tensor in module.state_dict().items():
        content.update(name.encode())
        content.update(_raw_bytes(tensor))
    return content.hexdigest()


def _raw_bytes(tensor: Tensor) -> memoryview:
    """The tensor's bytes in row-major order. NumPy has no bfloat16, so they are viewed as uint8."""
    return tensor.cpu().flatten().contiguous().view(torch.uint8).numpy().data
