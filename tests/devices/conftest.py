"""A fake accelerator. Its tensors hold real values, so methods that branch on them can run."""

import sys

import pytest
import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

FAKE, CPU = torch.device("meta"), torch.device("cpu")
CROSSING = {"copy_", "__set__", "_has_compatible_shallow_copy_type"}
INDEXING = {"__getitem__", "__setitem__"}
WAITING = {"item", "tolist", "__bool__", "__int__", "__float__", "cpu"}


class FakeDevice(TorchFunctionMode):
    """Marks CPU tensors as being elsewhere, and refuses what CUDA would refuse."""

    def __init__(self):
        super().__init__()
        self.marked, self.waits = {}, 0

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
        self.waits += name in WAITING and there[0]
        real = tree_map(lambda x: CPU if isinstance(x, torch.device) else x, (arguments, options))
        if name in ("to", "cpu"):
            goes = name == "to" and (devices[0] == FAKE if devices else there[-1])
            self.waits += goes and not there[0] and not options.get("non_blocking")
            result = function(*real[0], **real[1])
            result = result.clone() if goes != there[0] else result
            return self.mark(result) if goes else result
        stray = [t for t, held in zip(tensors, there, strict=True) if not held and t.dim()]
        if name in INDEXING and there[0]:
            self.waits += any(not t.is_floating_point() for t in stray)
            stray = [t for t in stray if t.is_floating_point()]
        if any(there) and stray and name not in CROSSING:
            raise RuntimeError(f"{name} got tensors on two devices")
        result = function(*real[0], **real[1]) if devices else function(*arguments, **options)
        goes = devices[0] == FAKE if devices else there[0] if name in CROSSING else any(there)
        return self.mark(result) if goes else result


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
    with FakeDevice() as device:
        yield device
