"""Find a network's weights in a file that other code wrote. No code in it is run."""

from argparse import Namespace
from collections.abc import Iterator, Mapping
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from zoo.errors import ZooError

HARMLESS: list[Any] = [Namespace, np.dtype, np.float64(0).__reduce__()[0]]
HARMLESS += [type(np.dtype(name)) for name in ("float64", "float32", "int64")]
"""What training scripts often save beside the weights."""
LIKELIEST = ("state_dict", "model", "model_state_dict")


def read_weights(path: Path, wanted: list[str], architecture: str) -> dict[str, Tensor]:
    """The tensors of these names, wherever they are nested and whatever prefix they share."""
    found = dict(_flattened(_contents(path), ""))
    prefixes = [name.removesuffix(wanted[0]) for name in found if name.endswith(wanted[0])]
    needed = [name for name in wanted if not name.endswith("num_batches_tracked")]
    for prefix in sorted(prefixes, key=lambda prefix: prefix.partition(".")[0] not in LIKELIEST):
        if all(prefix + name in found for name in needed):
            return {n.removeprefix(prefix): t for n, t in found.items() if n.startswith(prefix)}
    missing = next(name for name in needed if next(iter(prefixes), "") + name not in found)
    raise ZooError(f"{path} does not hold the weights of {architecture}: it has no '{missing}'.")


def _contents(path: Path) -> object:
    if not path.is_file():
        raise ZooError(f"{path} is no file.")
    try:
        if path.suffix.lower() == ".safetensors":
            return load_file(path)
        with torch.serialization.safe_globals(HARMLESS):
            return torch.load(path, map_location="cpu", weights_only=True)
    except UnpicklingError as error:
        raise ZooError(
            f"{path} holds more than weights, and zoo never unpickles code. "
            "Save it again with torch.save(model.state_dict(), path)."
        ) from error
    except (SafetensorError, RuntimeError, EOFError, KeyError, IndexError, OSError) as error:
        raise ZooError(f"{path} is truncated, or is no file of weights.") from error


def _flattened(value: object, name: str, depth: int = 4) -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor):
        yield name, value
    elif isinstance(value, Mapping) and depth:
        for key, child in value.items():
            yield from _flattened(child, f"{name}.{key}" if name else str(key), depth - 1)
