"""A fake accelerator. Its tensors hold real values, so methods that branch on them can run."""

import sys
from collections import Counter
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field

import numpy as np
import pytest
import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

FAKE, CPU = torch.device("meta"), torch.device("cpu")
CROSSING = {"copy_", "__set__", "_has_compatible_shallow_copy_type"}
INDEXING = {"__getitem__", "__setitem__"}
MAKING = {"tensor", "as_tensor", "asarray", "new_tensor"}
MASKS = (torch.bool, torch.uint8)


@dataclass
class Traffic:
    """By the function that caused them, waits for the device and copies to or from it."""

    waits: Counter = field(default_factory=Counter)
    copies: Counter = field(default_factory=Counter)


class ValueReads(TorchDispatchMode):
    """Counts the operators whose result, or its shape, the host reads from the device."""

    def __init__(self, traffic, name):
        super().__init__()
        self.traffic, self.name = traffic, name

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        kind, tags = operator.overloadpacket.__name__, operator.tags
        if kind in ("index", "index_put", "index_put_", "_index_put_impl_"):
            masks = [i for i in arguments[1] if i is not None and i.dtype in MASKS]
            # `x[mask] = number` becomes `masked_fill_`.
            reads = masks and (kind == "index" or len(masks) > 1 or arguments[2].numel() > 1)
        else:
            reads = torch.Tag.data_dependent_output in tags or kind == "_linalg_check_errors"
            reads |= torch.Tag.dynamic_output_shape in tags
        if reads and not (options or {}).get("output_size"):
            self.traffic.waits[self.name] += 1
        return operator(*arguments, **(options or {}))


class FakeDevice(TorchFunctionMode):
    """Marks CPU tensors as being elsewhere, and refuses what CUDA would refuse."""

    def __init__(self):
        super().__init__()
        self.marked, self.traffic = {}, None

    @contextmanager
    def counting(self):
        """The block's `Traffic`."""
        self.traffic = Traffic()
        try:
            yield self.traffic
        finally:
            self.traffic = None

    def copied(self, name, options=None):
        if self.traffic:
            self.traffic.copies[name] += 1
            if not (options or {}).get("non_blocking"):
                self.traffic.waits[name] += 1

    def holds(self, tensor):
        return tensor.untyped_storage()._cdata in self.marked

    def mark(self, result):
        for tensor in tree_leaves(result):
            if isinstance(tensor, torch.Tensor):  # The reference keeps its address from reuse.
                self.marked[tensor.untyped_storage()._cdata] = StorageWeakRef(
                    tensor.untyped_storage()
                )
        return result

    def __torch_function__(self, function, types, arguments=(), options=None):
        options, name = options or {}, function.__name__
        leaves = tree_leaves((arguments, options))
        tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
        there = [self.holds(tensor) for tensor in tensors]
        devices = [torch.device(options["device"])] if options.get("device") else []
        devices += [leaf for leaf in leaves if isinstance(leaf, torch.device)]
        if name == "__get__" and there[0]:
            answers = {"device": FAKE, "is_cpu": False}
            if (attribute := function.__self__.__name__) in answers:
                return answers[attribute]
        if name in ("_parse_to", "device"):
            return function(*arguments, **options)
        if name in ("numpy", "__array__") and there[0]:
            raise RuntimeError("numpy cannot read a tensor on the device")
        if name == "tolist" and there[0]:
            self.copied(name)
        real = tree_map(lambda x: CPU if isinstance(x, torch.device) else x, (arguments, options))
        if name in ("to", "cpu"):
            goes = name == "to" and (devices[0] == FAKE if devices else there[-1])
            if goes != there[0]:
                self.copied(name, options)
            result = function(*real[0], **real[1])
            result = result.clone() if goes != there[0] else result
            return self.mark(result) if goes else result
        stray = [t for t, held in zip(tensors, there, strict=True) if not held and t.dim()]
        if name in INDEXING and there[0]:
            listed = any(isinstance(i, list | np.ndarray) for i in _indices(arguments[1]))
            if listed or any(not t.is_floating_point() for t in stray):
                self.copied(name)
            stray = [t for t in stray if t.is_floating_point()]
        if any(there) and stray and name not in CROSSING:
            raise RuntimeError(f"{name} got tensors on two devices")
        goes = devices[0] == FAKE if devices else there[0] if name in CROSSING else any(there)
        if name in MAKING and goes and not any(there[name == "new_tensor" :]):
            self.copied(name)
        if name == "copy_" and len(set(there)) > 1:
            self.copied(name, options)
        # Only on a CPU does `one_hot` read its input, when it is given the number of classes.
        is_counted = self.traffic and any(there) and not (name == "one_hot" and len(leaves) > 1)
        with ValueReads(self.traffic, name) if is_counted else nullcontext():
            result = function(*real[0], **real[1]) if devices else function(*arguments, **options)
        return self.mark(result) if goes else result


def _indices(index):
    return index if isinstance(index, tuple) else (index,)


@pytest.fixture
def fake_device(monkeypatch):
    class Generator(torch.Generator):
        device = FAKE

        def __new__(cls, device=CPU):
            return super().__new__(cls) if device == FAKE else real(device)

        def __init__(self, device=CPU):
            super().__init__()

    real = torch.Generator
    # A model that an earlier test trained here would have lost its marks.
    monkeypatch.setattr("zoo.testing.trial._models", {})
    monkeypatch.setattr(torch, "Generator", Generator)
    for optimizer in (torch.optim.SGD, torch.optim.Adam):
        home = sys.modules[optimizer.__module__]
        monkeypatch.setattr(home, "_device_dtype_check_for_fused", lambda *_: None)
    group = torch.optim.Optimizer._group_tensors_by_device_and_dtype  # It sees through the marks.

    def grouped(lists, with_indices=False):
        groups = group(lists, with_indices).items()
        return {(found[0][0][0].device, dtype): found for (_, dtype), found in groups}

    monkeypatch.setattr(torch.optim.Optimizer, group.__name__, staticmethod(grouped))
    with FakeDevice() as device:
        yield device
