"""Copy a module that `deepcopy` alone refuses, or leaves tied to the original.

A computed tensor is detached. What cannot be copied, such as a lock or an open file, is shared.
A lambda or a hook that closes over parts of the module is bound to the copy's parts.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import deepcopy
from functools import partial
from types import CellType, FunctionType
from typing import Any

from torch import Tensor, nn
from torch.nn.parameter import UninitializedBuffer

Memo = dict[int, Any]
"""As `deepcopy` has it: each object's copy, by the original's id."""


def copy_module(module: nn.Module, memo: Memo | None = None) -> nn.Module:
    """A copy that runs its own weights."""
    memo = {} if memo is None else memo
    return _copy(module, memo, lambda: deepcopy(module, memo))


def is_awkward(module: nn.Module) -> bool:
    """Whether it holds something that `deepcopy` alone gets wrong."""
    return next(_awkward(module, {}), None) is not None


def make_copyable(module: nn.Module) -> None:
    """Have every `deepcopy` of this module, and of its copies, do as `copy_module` does."""
    vars(module)["__deepcopy__"] = partial(_copy_attributes, module)


def _copy_attributes(module: nn.Module, memo: Memo) -> nn.Module:
    def make() -> nn.Module:
        copy = memo[id(module)] = object.__new__(type(module))
        vars(copy).update(deepcopy(vars(module), memo))
        return copy

    return _copy(module, memo, make)


def _copy(module: nn.Module, memo: Memo, make: Callable[[], nn.Module]) -> nn.Module:
    awkward = [value for value in _awkward(module, {}) if id(value) not in memo]
    for value in awkward:
        if isinstance(value, FunctionType):
            cells = tuple(CellType() for _ in value.__closure__ or ())
            memo[id(value)] = FunctionType(value.__code__, value.__globals__, closure=cells)
        elif isinstance(value, UninitializedBuffer):  # Of a lazy layer that has not run yet.
            memo[id(value)] = UninitializedBuffer()
        else:
            memo[id(value)] = value.detach().clone() if isinstance(value, Tensor) else value
    copy = make()
    for value in awkward:
        if isinstance(value, FunctionType):
            _bind(memo[id(value)], value, memo)
    return copy


def _bind(copy: FunctionType, original: FunctionType, memo: Memo) -> None:
    """Give a function the original's variables, or their copies where they have any."""

    def copied(value: Any) -> Any:
        return memo.get(id(value), value)

    vars(copy).update(vars(original))
    copy.__defaults__ = tuple(map(copied, original.__defaults__ or ()))
    copy.__kwdefaults__ = {name: copied(v) for name, v in (original.__kwdefaults__ or {}).items()}
    for cell, own in zip(copy.__closure__ or (), original.__closure__ or (), strict=True):
        with suppress(ValueError):  # A variable that was never set.
            cell.cell_contents = copied(own.cell_contents)


def _awkward(value: Any, seen: dict[int, Any]) -> Iterator[Any]:
    """The computed tensors, closures and uncopyable objects that a copy of this value meets."""
    if id(value) in seen or isinstance(value, type | str | int | float | None):
        return
    seen[id(value)] = value  # Kept alive, so that no later object gets its id.
    inside: Any = ()
    if isinstance(value, Tensor):
        if isinstance(value, UninitializedBuffer) or not value.is_leaf:
            yield value
    elif isinstance(value, FunctionType):
        if value.__closure__ or any(isinstance(v, nn.Module) for v in value.__defaults__ or ()):
            yield value
    elif isinstance(value, nn.Module):
        inside = vars(value).values()
    elif isinstance(value, dict | list | tuple | set):
        inside = value.values() if isinstance(value, dict) else value
    elif not hasattr(value, "__deepcopy__"):
        try:
            recipe = value.__reduce_ex__(4)
        except Exception:  # Each class refuses in its own way.
            yield value
        else:
            inside = recipe[1:3] if isinstance(recipe, tuple) else ()
    for item in inside:
        yield from _awkward(item, seen)
