"""CUDA graphs on a CPU: a capture changes nothing, and a replay runs no Python of the model's."""

import random
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from zoo.core.device import seeded
from zoo.core.graphs import cuda, passes
from zoo.core.progress import note_once


def tensors_in(value):
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


class FakeGraph(TorchDispatchMode):
    """Keeps each operator with its numbers, and with the memory of its inputs and outputs."""

    def __init__(self):
        super().__init__()
        self.calls, self.before, self.made = [], {}, {}

    def capture(self, work, after=None):
        try:
            with self:
                return work()
        finally:
            for storage, content in self.before.values():
                storage.copy_(content)
            for storage in self.made.values():
                storage.fill_(255)  # NaN, as a float.

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        if torch.Tag.data_dependent_output in operator.tags:
            raise RuntimeError("CUDA error: operation not permitted when stream is capturing")
        for storage in (tensor.untyped_storage() for tensor in tensors_in((arguments, options))):
            if storage._cdata not in self.made | self.before:
                self.before[storage._cdata] = storage, storage.clone()
        result = operator(*arguments, **(options or {}))
        for storage in (tensor.untyped_storage() for tensor in tensors_in(result)):
            if storage._cdata not in self.before:
                self.made[storage._cdata] = storage
        if not operator.is_view:
            call = (arguments, options or {}, result)
            self.calls.append((operator, *tree_map_only(torch.Tensor, lambda t: t.data, call)))
        return result

    @torch.no_grad()
    def replay(self):
        for operator, arguments, options, result in self.calls:
            fresh = tensors_in(operator(*arguments, **options))
            for place, value in zip(tensors_in(result), fresh, strict=True):
                if place.data_ptr() != value.data_ptr():
                    place.copy_(value)


def use_fake_graphs(monkeypatch):
    monkeypatch.setattr(cuda, "Graph", FakeGraph)
    monkeypatch.setattr(cuda, "can_replay", lambda x: True)
    monkeypatch.setattr(cuda, "has_room", lambda device: True)
    monkeypatch.setattr(cuda, "generator_state", lambda device: b"")
    monkeypatch.setattr(cuda, "capture_stream", lambda device: nullcontext())


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def graphs(request, monkeypatch):
    """The device, a count of replays, and `both`, which does some work without and with graphs."""
    if request.param == "cpu":
        use_fake_graphs(monkeypatch)
    found, replay = (
        SimpleNamespace(device=torch.device(request.param), replays=0),
        cuda.Graph.replay,
    )

    def counted(graph):
        found.replays += 1
        replay(graph)

    def both(work, rounding=0):
        results, found.replays = [], 0
        for setting in "01":
            monkeypatch.setenv("ZOO_GRAPHS", setting)
            random.seed(0)
            with seeded(0, found.device):
                results.append(work())
        tolerance = rounding if request.param == "cpu" else 1e-3
        torch.testing.assert_close(*results, rtol=tolerance, atol=tolerance)

    found.both = both
    monkeypatch.setattr(cuda.Graph, "replay", counted)
    monkeypatch.setattr(passes, "PATIENCE", 2)
    note_once.cache_clear()
    return found
