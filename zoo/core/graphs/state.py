"""All that a module's forward pass depends on, besides its input and its tensors' values."""

from collections import deque
from collections.abc import Collection, Iterator
from enum import Enum
from functools import lru_cache, partial
from inspect import unwrap
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from types import SimpleNamespace as Namespace
from typing import Any

import torch
from torch import Tensor, nn

_VALUES = frozenset({type(None), bool, int, float, str, bytes, torch.dtype, torch.device})
_CODE = (type, ModuleType, FunctionType, BuiltinFunctionType, property, staticmethod, classmethod)
_BOOKKEEPING = frozenset(vars(nn.Module())) - {"training", "_parameters", "_buffers", "_modules"}
_Place = tuple[Any, str]
"""A namespace, and a name in it."""


class State:
    """A module's attributes at one moment, and the class attributes and globals of its code."""

    def __init__(self, module: nn.Module, device: torch.device) -> None:
        self._device = device
        self.tensors: list[Tensor] = []
        self.obstacle = ""
        """Why no replay can stand for its pass, if that shows here."""
        self._values: list[Any] = []
        self._seen: dict[int, int] = {}
        self._code: dict[Any, None] = {}
        self._add(module)
        for code in self._code:
            for namespace, name in _settings(code):
                # Not to any depth, since a global such as a logger leads to the whole program.
                setting = namespace.get(name)
                self._values.append(_outline([setting, getattr(setting, "__dict__", None)], 4))
        self.key = (*self._values, self.obstacle)
        """Equal keys mean the same operators on the same memory."""

    def _add(self, value: Any) -> None:
        kind = type(value)
        if kind is dict and not value:  # A short cut: most modules have two.
            self._values.append(dict)
            return
        if id(value) in self._seen:
            self._values += (State, self._seen[id(value)])
            return
        self._seen[id(value)] = len(self._values)
        self._values.append(kind)
        if kind in (Tensor, nn.Parameter) and value.layout is torch.strided:
            self.tensors.append(value)
            # Operators take a number on the host by value.
            number = value.item() if not value.dim() and value.device != self._device else None
            place = (value.data_ptr(), value.shape, value.stride(), value.dtype)
            self._values += (place, value.requires_grad, number)
        elif isinstance(value, nn.Module):
            self._add_module(value)
        elif isinstance(value, dict):
            self._add_all(value)
            self._add_all(value.values())
        elif isinstance(value, list | tuple | set | frozenset):
            self._add_all(value)
        elif isinstance(value, partial):
            for part in (value.func, value.args, value.keywords):
                self._add(part)
        elif isinstance(value, MethodType):
            self._add(value.__self__)
            self._add(value.__func__)
        elif _is_constant(value):
            self._values.append(value)
            self._code[value] = None
        elif kind is Namespace or (kind.__new__ is object.__new__ and hasattr(value, "__dict__")):
            self._code[kind] = None
            self._add(vars(value))
        else:
            self.obstacle = f"it holds a {kind.__name__}, whose changes cannot be seen"

    def _add_all(self, values: Collection[Any]) -> None:
        if _VALUES.issuperset(map(type, values)):
            self._values.append(tuple(values))
            return
        self._values.append(len(values))
        for value in values:
            if type(value) in _VALUES:
                self._values.append(value)
            else:
                self._add(value)

    def _add_module(self, module: nn.Module) -> None:
        self._code[type(module)] = None
        own = vars(module)
        if own["_backward_hooks"] or own["_backward_pre_hooks"]:
            self.obstacle = "a layer has a backward hook"
        for hooks in (own["_forward_pre_hooks"], own["_forward_hooks"]):
            self._values.append(len(hooks))
            for hook in hooks.values():
                if _is_constant(hook):  # A bare function is just more of the layer's code.
                    self._add(hook)
                else:
                    self.obstacle = "a layer has a hook"
        self._values.append(tuple(own))
        self._add_all([value for name, value in own.items() if name not in _BOOKKEEPING])


def _outline(value: Any, depth: int) -> Any:
    """The numbers in nested containers. Other objects count by their identity."""
    if type(value) in _VALUES:
        return value
    if depth and isinstance(value, dict | list | tuple | set | deque):
        parts = list(value.values() if isinstance(value, dict) else value)
        return tuple(_outline(part, depth - 1) for part in parts)
    return id(value)


def _is_constant(value: Any) -> bool:
    """Whether it is code or a name, with no object or closure behind it."""
    if isinstance(value, FunctionType):
        return value.__closure__ is None
    if isinstance(value, BuiltinFunctionType):
        return isinstance(value.__self__, ModuleType | type | None)
    return isinstance(value, type | ModuleType | Enum | torch.memory_format)


@lru_cache(1024)
def _settings(code: Any) -> list[_Place]:
    """The data among a class's attributes, and among the globals that its functions name."""
    if isinstance(code, FunctionType):
        function = unwrap(code)
        scope = getattr(function, "__globals__", {})
        names = _names(function.__code__) if scope else ()
        return [(scope, name) for name in names if _is_data(scope.get(name, State))]
    places: list[_Place] = []
    for base in code.__mro__ if isinstance(code, type) else ():
        if base not in nn.Module.__mro__:
            for name, value in vars(base).items():
                if isinstance(value, FunctionType):
                    places += _settings(value)
                elif _is_data(value) and not name.startswith("__"):
                    places.append((vars(base), name))
    return list({(id(namespace), name): (namespace, name) for namespace, name in places}.values())


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _is_data(value: Any) -> bool:
    return not isinstance(value, _CODE)
