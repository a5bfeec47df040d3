"""Read the tensors of a pickled checkpoint, without importing or calling anything that it names."""

import pickle
from collections import OrderedDict
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, BinaryIO
from warnings import catch_warnings

import torch

TENSOR_BUILDERS = ("_rebuild_tensor_v2", "_rebuild_tensor_v3", "_rebuild_parameter")
"""The functions of `torch._utils` that make a tensor from a file's bytes."""


class Inert:
    """Takes the place of any other class or function, and only keeps what the pickle gives it."""

    items: dict[object, object]
    state: object

    def __new__(cls, *args: object, **kwargs: object) -> "Inert":
        inert = super().__new__(cls)
        inert.items, inert.state = {}, None
        return inert

    def __init__(self, *args: object, **kwargs: object) -> None:
        pass

    def __call__(self, *args: object) -> "Inert":
        return Inert()

    def __setstate__(self, state: object) -> None:
        self.state = state

    def __setitem__(self, key: object, value: object) -> None:
        self.items[key] = value

    def extend(self, values: object) -> None:
        """Called for the entries of a list's subclass, which hold no weights."""

    append = extend

    def contents(self) -> dict[object, object]:
        """What it held, by name. For a pickled module, that is its state dict."""
        if not (isinstance(self.state, dict) and "_modules" in self.state):
            return self.items
        unsaved = self.state.get("_non_persistent_buffers_set", ())
        groups = (self.state.get(group, {}) for group in ("_parameters", "_buffers", "_modules"))
        return {name: own for group in groups for name, own in group.items() if name not in unsaved}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        # Fresh objects, so that a pickle which sets their attributes changes nothing of ours.
        if module == "torch._utils" and name in TENSOR_BUILDERS:
            return partial(getattr(torch._utils, name))
        if (module, name) == ("torch._utils", "_rebuild_parameter_with_state"):
            return lambda tensor, *attributes: tensor
        if (module, name) == ("torch._tensor", "_rebuild_from_type_v2"):
            return lambda build, subclass, arguments, attributes: build(*arguments)
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if module in ("builtins", "__builtin__") and name == "set":
            return set
        if module == "torch" and isinstance(vars(torch).get(name), torch.dtype):
            return vars(torch)[name]
        return type("Inert", (Inert,), {})


def _load(file: BinaryIO, **options: Any) -> object:
    return _Unpickler(file, **options).load()


def read_pickle(path: Path) -> object:
    """A `torch.save` file, with `Inert` objects for the classes that torch does not trust.

    torch's `weights_only` refuses a whole file for one such class, be it only a trainer's settings.
    It is still tried first, since it also refuses TorchScript, which the second call would run.
    """
    with catch_warnings(action="ignore"):
        with suppress(pickle.UnpicklingError):
            return torch.load(path, map_location="cpu", weights_only=True)
        inert_pickle = SimpleNamespace(__name__=__name__, Unpickler=_Unpickler, load=_load)
        return torch.load(path, map_location="cpu", pickle_module=inert_pickle, weights_only=False)
