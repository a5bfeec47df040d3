"""Optimisers that can skip a step, or start again, without waiting for the device."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from zoo.engine.masks import is_read_directly


def new_optimizer(kind: str, parameters: Sequence[Tensor], lr: float) -> Optimizer:
    """`adam`, or with momentum 0.9 `sgd` or `nesterov`. A state of zeros is a new one."""
    fused = not is_read_directly(parameters[0])
    optimizer = (
        torch.optim.Adam(parameters, lr, foreach=not fused, fused=fused)
        if kind == "adam"
        else torch.optim.SGD(
            parameters, lr, 0.9, nesterov=kind == "nesterov", foreach=not fused, fused=fused
        )
    )
    for parameter in parameters:
        state = optimizer.state[parameter]
        for name in ("exp_avg", "exp_avg_sq") if kind == "adam" else ("momentum_buffer",):
            state[name] = torch.zeros_like(parameter)
        if kind == "adam":
            state["step"] = torch.zeros((), device=parameter.device if fused else None)
    return optimizer


def descend(optimizer: Optimizer, when: Tensor | None = None) -> None:
    """Step, and drop the gradients. If `when` is false, weights and state stay as they are."""
    if when is not None and optimizer.defaults.get("fused"):
        # Fused kernels read this flag on the device. It is how `torch.amp.GradScaler` skips a step.
        vars(optimizer)["found_inf"] = (~when).float()
        optimizer.step()
        del vars(optimizer)["found_inf"]
    elif when is None or when:
        optimizer.step()
    optimizer.zero_grad()


def reset_optimizer(optimizer: Optimizer, when: Tensor) -> None:
    """Make it as new, if `when` is true."""
    state = [tensor for own in optimizer.state.values() for tensor in own.values()]
    keep = (~when).float() if optimizer.defaults.get("fused") else float(not when)
    torch._foreach_mul_(state, keep)


def load_optimizer(optimizer: Optimizer, saved: Mapping[str, Any]) -> None:
    """Go on from a `state_dict`, whichever device saved it.

    It may have trained more parameters, or fewer, counted from the first.
    """
    (group,) = optimizer.param_groups
    group["lr"] = saved["param_groups"][0]["lr"]
    for place, parameter in enumerate(group["params"]):
        own = optimizer.state[parameter]
        for name, value in saved["state"].get(place, {}).items():
            own.setdefault(name, value).copy_(value)
