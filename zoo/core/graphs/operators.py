"""Watch the operators of a pass, and stop at one that a graph could not repeat."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
_READING = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class UnrepeatableError(Exception):
    """Says why a pass cannot be replayed."""


class Operators(TorchDispatchMode):
    """Lists the operators that run in the block. They may read `known` and each other's results."""

    def __init__(self, known: Sequence[Tensor], device: torch.device) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.calls: list[str] = []
        """Each one but the views, with its numbers and the shapes of its tensors."""
        self._device = device
        self._known = set(map(id, known))
        self._memory = set(map(_address, known))

    def allow(self, tensor: Tensor) -> None:
        """Let them read this too."""
        self._memory.add(_address(tensor))

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, given = operator.overloadpacket.__name__, tree_leaves((args, kwargs))
        if name in _INDEXING:
            waits = any(i is not None and i.dtype in (torch.bool, torch.uint8) for i in args[1])
        else:
            waits = not _READING.isdisjoint(operator.tags) or name == "_linalg_check_errors"
        if waits:
            raise UnrepeatableError(f"it waits for a value on the device ({name})")
        inputs = [value for value in given if isinstance(value, Tensor)]
        for tensor in inputs:
            self._check(tensor, name)
        result = operator(*args, **(kwargs or {}))
        outputs = [value for value in tree_leaves(result) if isinstance(value, Tensor)]
        if name in ("_to_copy", "copy_") and len({t.device for t in inputs + outputs}) > 1:
            raise UnrepeatableError("it copies between devices")
        self._memory.update(map(_address, outputs))
        if not operator.is_view:
            self.calls.append(f"{operator}{[getattr(value, 'shape', value) for value in given]}")
        return result

    def _check(self, tensor: Tensor, name: str) -> None:
        if tensor.device != self._device:
            if tensor.numel() > 1:
                raise UnrepeatableError(f"it computes on another device ({name})")
        elif tensor.numel() and _address(tensor) not in self._memory:
            raise UnrepeatableError(f"it reads a tensor that the model does not hold ({name})")
        elif isinstance(tensor, torch.nn.Parameter) and id(tensor) not in self._known:
            raise UnrepeatableError(f"it reads a parameter from outside the model ({name})")


def _address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()
