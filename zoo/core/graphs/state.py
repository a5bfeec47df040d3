"""All that a module's forward pass depends on, besides its input and its tensors' values."""

from collections import deque
from collections.abc import Collection, Iterator
from enum import Enum
from functools import lru_cache, partial
from inspect import unwrap
from itertools import chain
from operator import attrgetter, is_
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from types import SimpleNamespace as Namespace
from typing import Any

import torch
from torch import Tensor, nn

SETTING_DEPTH = 3
"""A global's containers are opened this deep, and its other parts count by their identity. To
follow those would lead from any logger to the whole program."""

_VALUES = frozenset({type(None), bool, int, float, str, bytes, torch.dtype, torch.device})
_CODE = (type, ModuleType, FunctionType, BuiltinFunctionType, property, staticmethod, classmethod)
_BOOKKEEPING = frozenset(vars(nn.Module())) - {"training", "_parameters", "_buffers", "_modules"}
_CONTAINERS = (dict, list, tuple, set, frozenset, deque)
_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
_Place = tuple[Any, str]
"""A namespace, and a name in it."""


class State:
    """A module's attributes at one moment, and the class attributes and globals of its code.

    Equal states mean the same operators on the same memory.
    """

    def __init__(self, module: nn.Module, device: torch.device) -> None:
        self.tensors: list[Tensor] = []
        self.obstacle = ""
        """Why no replay can stand for its pass, if that shows here."""
        self._module, self._values, self._seen = module, list[Any](), dict[int, int]()
        self._code: dict[Any, None] = {}
        # All that can change in place, for `is_current` to go through without a loop in Python.
        self._objects: list[Any] = []
        self._tables: list[dict[Any, Any]] = []
        self._collections: list[Collection[Any]] = []
        self._add(module)
        self._places = [place for code in self._code for place in _settings(code)]
        for namespace, name in self._places:
            setting = namespace.get(name)
            self._add_setting(setting, SETTING_DEPTH)
            self._add_setting(getattr(setting, "__dict__", None), SETTING_DEPTH)
        # Operators take a number on the host by value.
        self._numbers = [t for t in self.tensors if not t.dim() and t.device != device]
        self._contents, self._forms = list(self._read_contents()), self._read_forms()
        self._key = (*self._values, *self._forms[2:], self.obstacle)
        self._hash = hash(self._key)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, State) and self._key == other._key

    def is_current(self, module: nn.Module) -> bool:
        """Whether the module still has these very objects. It is much quicker than a new state."""
        return (
            module is self._module
            and all(map(is_, self._read_contents(), self._contents))
            and self._read_forms() == self._forms
        )

    def _read_contents(self) -> Iterator[Any]:
        return chain(
            map(type, self._objects),
            chain.from_iterable(map(dict.values, self._tables)),
            chain.from_iterable(self._collections),
            (namespace.get(name) for namespace, name in self._places),
        )

    def _read_forms(self) -> tuple[tuple[Any, ...], ...]:
        """The sizes of the containers, and then all about the tensors but their values."""
        return (
            tuple(map(len, self._tables)),
            tuple(map(len, self._collections)),
            tuple(map(Tensor.data_ptr, self.tensors)),
            tuple(map(Tensor.stride, self.tensors)),
            tuple(map(attrgetter("shape", "dtype", "requires_grad"), self.tensors)),
            tuple(map(Tensor.item, self._numbers)),
        )

    def _add(self, value: Any) -> None:
        if (kind := type(value)) in _VALUES:
            self._values.append(value)
            return
        if id(value) in self._seen:
            self._values += (State, self._seen[id(value)])
            return
        self._seen[id(value)] = len(self._values)
        self._values.append(kind)
        if kind in (Tensor, nn.Parameter) and value.layout is torch.strided:
            self.tensors.append(value)
        elif isinstance(value, nn.Module):
            self._add_hooks(value)
            self._add_object(value, _BOOKKEEPING)
        elif isinstance(value, _CONTAINERS):
            for part in self._open(value):
                self._add(part)
        elif isinstance(value, partial):
            for part in (value.func, value.args, value.keywords):
                self._add(part)
        elif isinstance(value, MethodType):
            self._add(value.__self__)
            self._add(value.__func__)
        elif _is_constant(value):
            self._values.append(value)
            self._code[value] = None
        elif kind is Namespace or (_is_plain_class(kind) and hasattr(value, "__dict__")):
            self._add_object(value, frozenset())
        else:
            self.obstacle = f"it holds a {kind.__name__}, whose changes cannot be seen"

    def _open(self, container: Collection[Any]) -> list[Any]:
        """Its items, or its keys and values. From now on it is watched."""
        self._values.append(len(container))
        self._collections.append(container)
        if not isinstance(container, dict):
            return list(container)
        self._tables.append(container)
        return [*container, *container.values()]

    def _add_object(self, owner: Any, ignored: frozenset[str]) -> None:
        self._code[type(owner)] = None
        self._objects.append(owner)
        self._tables.append(attributes := vars(owner))
        self._values.append(tuple(attributes))
        for name, value in attributes.items():
            if name not in ignored:
                self._add(value)

    def _add_hooks(self, module: nn.Module) -> None:
        for kind in _HOOKS:
            self._collections.append(hooks := vars(module)[kind])
            self._values.append(len(hooks))
            for hook in hooks.values():
                if "forward" in kind and _is_constant(hook):  # Just more of the layer's code.
                    self._add(hook)
                else:
                    self.obstacle = "a layer has a hook"

    def _add_setting(self, value: Any, depth: int) -> None:
        if depth and isinstance(value, _CONTAINERS):
            for part in self._open(value):
                self._add_setting(part, depth - 1)
        else:
            self._values.append(value if type(value) in _VALUES else id(value))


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


def _is_plain_class(kind: Any) -> bool:
    """Whether its instances hold nothing but their attributes."""
    return kind.__new__ is object.__new__
