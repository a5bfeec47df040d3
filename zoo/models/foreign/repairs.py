"""Work around habits of a user's code, without changing its classes or its state dict."""

import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

Repair = Literal["dropout", "squeeze", "no_grad", "detach"]
"""What is undone in a `forward`: dropout in evaluation mode; `squeeze()` taking the axis of a
batch of one; `no_grad` and its like; and `detach()` or `.data`."""

DROPOUTS = (
    functional.dropout,
    functional.dropout1d,
    functional.dropout2d,
    functional.dropout3d,
    functional.alpha_dropout,
    functional.feature_alpha_dropout,
    torch.dropout,
)
DETACHES = (Tensor.detach, Tensor.detach_, torch.detach, Tensor.data.__get__)  # type: ignore[attr-defined]


def repair_forward(module: nn.Module, repairs: frozenset[Repair]) -> None:
    """Run the module's own code with these repairs from now on."""
    homes = frozenset(kind.__module__ for part in module.modules() for kind in type(part).__mro__)
    for part in _with_own_code(module):
        own = vars(part).get("forward")
        vars(part)["forward"] = partial(_forward, part, own, repairs, homes)


def _with_own_code(module: nn.Module) -> Iterator[nn.Module]:
    """The module or, as zoo runs a Sequential's children one by one, those of them."""
    if isinstance(module, nn.Sequential):
        for child in module.children():
            if any(not type(part).__module__.startswith("torch.nn.") for part in child.modules()):
                yield from _with_own_code(child) if type(child) is nn.Sequential else [child]
    else:
        yield module


def _forward(
    part: nn.Module,
    own: Callable[..., Any] | None,
    repairs: frozenset[Repair],
    homes: frozenset[str],
    /,
    *args: Any,
) -> Any:
    with _Repairing(repairs - {"dropout"} if part.training else repairs, homes):
        return own(*args) if own else type(part).forward(part, *args)


class _Repairing(TorchFunctionMode):
    """Sees each of torch's functions before it runs, in this thread alone."""

    def __init__(self, repairs: frozenset[Repair], homes: frozenset[str]) -> None:
        super().__init__()
        self.repairs = repairs
        self.homes = homes
        """The Python modules that define the network. A method's hooks keep their `detach`."""
        self.is_inference = torch.is_inference_mode_enabled()
        self.wants_gradients = torch.is_grad_enabled()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if "dropout" in self.repairs:
            if func in DROPOUTS:
                return args[0] if args else kwargs["input"]
            if func is functional.scaled_dot_product_attention:
                args = (*args[:4], 0.0, *args[5:]) if len(args) > 4 else args
                kwargs = {name: value for name, value in kwargs.items() if name != "dropout_p"}
        is_bare = len(args) == 1 and not kwargs
        if "squeeze" in self.repairs and func in (Tensor.squeeze, torch.squeeze) and is_bare:
            args = (args[0], tuple(range(1, args[0].dim())))
        is_detach = "detach" in self.repairs and func in DETACHES
        if is_detach and sys._getframe(1).f_globals.get("__name__") in self.homes:
            return args[0]
        if "no_grad" not in self.repairs or torch.compiler.is_compiling():
            return func(*args, **kwargs)
        if func in (Tensor.numpy, Tensor.__array__):
            args = (args[0].detach(), *args[1:])
        with torch.inference_mode(self.is_inference), torch.set_grad_enabled(self.wants_gradients):
            return func(*args, **kwargs)


def repair_modes(module: nn.Module) -> None:
    """Put it in evaluation mode, and have each part's `train` and `eval` do as torch's do.

    An override may return nothing, keep a part in training mode, or be a training loop.
    """
    for part in reversed(list(module.modules())):
        if type(part).train is not nn.Module.train and "train" not in vars(part):
            try:
                result = part.train(False)
            except Exception:  # It is no switch of modes.
                vars(part)["train"] = partial(nn.Module.train, part)
            else:
                if result is not part or any(inner.training for inner in part.modules()):
                    vars(part)["train"] = partial(_train, part)
    module.train(False)
    for part in module.modules():
        if type(part).eval is not nn.Module.eval:
            with suppress(Exception):  # It may set flags of its own, so it runs once.
                part.eval()
            vars(part)["eval"] = partial(nn.Module.eval, part)
    for part in module.modules():
        part.training = False


def _train(part: nn.Module, mode: bool = True) -> nn.Module:
    type(part).train(part, mode)
    for inner in [part] if mode else part.modules():
        inner.training = mode
    return part
