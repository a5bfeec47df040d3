"""Any object's attributes as plain data: the state of a method that defines no `state_dict`."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from zoo.core.contracts.batch import Batch
from zoo.core.errors import ZooError


def capture(value: Any) -> tuple[str, Any]:
    """The value's kind and content."""
    if isinstance(value, nn.Module | Optimizer):
        return "state_dict", value.state_dict()
    if isinstance(value, Tensor):
        return "parameter" if isinstance(value, nn.Parameter) else "tensor", value.detach().clone()
    if isinstance(value, np.ndarray | np.generic):
        return "array", torch.tensor(np.array(value))
    if isinstance(value, list | tuple):
        return "list" if isinstance(value, list) else "tuple", list(map(capture, value))
    if isinstance(value, dict) and all(isinstance(key, str | int) for key in value):
        return "dict", {key: capture(item) for key, item in value.items()}
    if isinstance(value, str | int | float | None):
        return "plain", value
    # A batch leads to all of its dataset's images.
    if hasattr(value, "__dict__") and not callable(value) and not isinstance(value, dict | Batch):
        return "object", {n: capture(item) for n, item in vars(value).items()}
    raise ZooError(f"This method's state cannot be saved: it holds a {type(value).__name__}.")


def restore(captured: tuple[str, Any], fresh: Any, device: torch.device) -> Any:
    """The captured value. Modules, parameters and other objects are filled in, in `fresh`."""
    kind, content = captured
    if kind in ("list", "tuple"):
        olds = [*(fresh or ()), *[None] * len(content)]
        items = [restore(item, old, device) for item, old in zip(content, olds, strict=False)]
        return items if kind == "list" else tuple(items)
    if kind == "dict":
        return {key: restore(item, (fresh or {}).get(key), device) for key, item in content.items()}
    if kind == "tensor":
        return content.to(device)
    if kind == "array":
        return content.cpu().numpy()[()]
    if kind == "plain":
        return content
    if fresh is None:
        raise ZooError("This method's state cannot be loaded: `start` does not make all of it.")
    if kind == "state_dict":
        fresh.load_state_dict(content)
    elif kind == "parameter":
        fresh.detach().copy_(content)
    else:
        for name, item in content.items():
            vars(fresh)[name] = restore(item, getattr(fresh, name, None), device)
    return fresh
