"""Replays give the plain passes' results: with fake graphs and, where there is a GPU, real ones."""

import pickle
import random
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from zoo import Adapter, Method, Model, OnlineMethod
from zoo.core.device import move_to, seeded
from zoo.core.graphs import cuda, passes
from zoo.engine.preparation import parse_component
from zoo.testing.bench import Small
from zoo.testing.trial import Trial
from zoo_builtin.nn.losses import entropy


def play(trial):
    """Nine batches and a short one. All the logits are read at the end, then the model."""
    session = trial.session()
    return trial.logits(session, trial.stream.split(10)), session.method.model.state_dict()


def small(graphs, layer=None):
    model = Model(Small(pretrained=False), 16, {"class": "abc"}).eval().requires_grad_(False)
    if layer:
        model.body.conv1.append(layer)
    return move_to(model, graphs.device)


def answers(model, sizes=(4,) * 8, before=lambda step: None):
    found = []
    for step, size in enumerate(sizes):
        before(step)
        found.append(model.features(torch.rand(size, 3, 16, 16).to(model.device)))
    return found


GRAPHS_A_STEP = {"bn": 1, "tent": 2, "eata": 2, "sar": 4, "roid": 4, "cmf": 4, "deyo": 3}


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    "name", ["bn", "tent", "eata, margin: 1", "sar, margin: 1", "roid", "cmf", "deyo, margin: 1"]
)
def test_a_method_predicts_and_ends_as_without_graphs(name, precision, graphs, monkeypatch):
    monkeypatch.setattr("zoo.engine.masks.is_read_directly", lambda tensor: False)  # As on a GPU.
    trial = Trial(parse_component(Method, f"{{use: {name}}}", ""), graphs.device.type, precision)
    graphs.both(lambda: play(trial))
    assert graphs.replays >= 7 * GRAPHS_A_STEP[name.partition(",")[0]]


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_auto_corrects_and_learns_inside_its_graphs(precision, graphs):
    trial = Trial(parse_component(Method, "auto", ""), graphs.device.type, precision)

    def long_play():
        session = trial.session()
        logits = trial.logits(session, list(trial.stream.split(32)) * 4)
        assert "moments, and took" in session.method.explain()
        return logits, session.method.model.state_dict()

    graphs.both(long_play)
    assert graphs.replays >= 2 * 8


class Wilful(OnlineMethod):
    """Counts, rebinds, draws on the host and branches on a value: no graph could hold its step."""

    lr: float = 0.05

    def start(self):
        super().start()
        self.count, self.mean = 0, 0

    def adapt(self, images):
        self.count += 1
        if self.count == 7:
            self.restore()
        return super().adapt(images)

    def loss(self, logits):
        self.mean = 0.5 * self.mean + logits.detach().std()
        loss = entropy(logits / self.mean) * random.random() * torch.rand(()).item() * self.count
        return loss[loss < loss.max()] if logits[0, 0] > 0 else loss


class Views(OnlineMethod):
    """More passes wait for one backward pass than get a graph, and it is run twice."""

    lr: float = 0.05

    def adapt(self, images):
        views = [self.forward(images.roll(shift, 3)) for shift in range(passes.MAX_PENDING + 1)]
        losses = [entropy(view["class"]).mean() for view in views]
        losses[0].backward(retain_graph=True)
        self.forward(images / 2)
        self.step(losses)
        return views[0]


class Curvature(OnlineMethod):
    """Takes a second derivative."""

    lr: float = 0.05

    def adapt(self, images):
        logits = self.forward(images)
        slopes = torch.autograd.grad(
            entropy(logits["class"]).mean(), self.trained, create_graph=True
        )
        self.step([slope.square().sum() for slope in slopes])
        return logits


@pytest.mark.parametrize("method", [Wilful(), Views(), Curvature()], ids=lambda m: type(m).__name__)
def test_a_plugin_gains_whatever_its_step_does(method, graphs):
    trial = Trial(method, graphs.device.type)
    # A second derivative sums its terms in another order.
    graphs.both(lambda: play(trial), rounding=1e-5 if isinstance(method, Curvature) else 0)
    assert graphs.replays >= 7


SETTINGS = {"scale": 1}


class Scaled(nn.Module):
    factor = 1

    def __init__(self):
        super().__init__()
        self.options = SimpleNamespace(scale=1)
        self.weight = nn.Parameter(torch.ones(()), requires_grad=False)

    def forward(self, x):
        return x * self.weight * self.options.scale * self.factor * SETTINGS["scale"]


CHANGES = {
    "attribute": lambda layer, patch: setattr(layer.options, "scale", 2),
    "class": lambda layer, patch: patch.setattr(Scaled, "factor", 2),
    "global": lambda layer, patch: patch.setitem(SETTINGS, "scale", 2),
    "new attribute": lambda layer, patch: setattr(layer, "factor", 2),
    "new class": lambda layer, patch: setattr(layer, "__class__", nn.Identity),
    "in place": lambda layer, patch: layer.weight.data.mul_(2),
    "rebound": lambda layer, patch: setattr(layer.weight, "data", layer.weight * 2),
    "hook": lambda layer, patch: layer.register_forward_hook(lambda _, x, y: 2 * y),
    "forward": lambda layer, patch: setattr(layer, "forward", lambda x: x + layer.weight),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_after_the_capture_shows_at_once(change, graphs, monkeypatch):
    def work():
        model = small(graphs, layer := Scaled())
        with monkeypatch.context() as patch:
            return answers(model, before=lambda step: step == 4 and CHANGES[change](layer, patch))

    graphs.both(work)
    assert graphs.replays >= 3


class Layer(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.count, self.last = function, 0, None

    def forward(self, x):
        return self.function(self, x)


def counts(layer, x):
    layer.count += 1
    return x * (layer.count > 5)


def remembers(layer, x):
    last, layer.last = layer.last, x.mean()
    return x if last is None else x - last


OUTSIDE = SimpleNamespace(deep=SimpleNamespace(tensor=None))
UNSAFE = {
    "counts": (counts, None),
    "rebinds": (remembers, None),
    "draws in Python": (lambda _, x: x * (random.random() > 0.1), "draws random numbers"),
    "draws in torch": (lambda _, x: nn.functional.dropout(x), "draws random numbers"),
    "branches": (lambda _, x: x if x.mean() > 0.4 else -x, "waits for a value"),
    "selects": (lambda _, x: x - x[x > 0].mean(), "waits for a value"),
    "copies": (lambda _, x: x * x.new_tensor([2.0]), "does not hold"),
    "reads outside": (lambda _, x: x * OUTSIDE.deep.tensor, "does not hold"),
}


@pytest.mark.parametrize("kind", UNSAFE)
def test_an_unsafe_model_is_never_replayed(kind, graphs, capsys):
    function, reason = UNSAFE[kind]

    def rebind(step):
        OUTSIDE.deep.tensor = torch.full((1,), step, device=graphs.device)

    graphs.both(lambda: answers(small(graphs, Layer(function)), before=rebind))
    assert graphs.replays == 0
    if reason:
        (line,) = capsys.readouterr().err.splitlines()
        assert reason in line


SEEN = {"outputs": []}


@pytest.mark.parametrize("is_closure", [False, True])
def test_a_hook_that_collects_activations_sees_each_pass_once(is_closure, graphs):
    def work():
        model, own, seen = small(graphs), SEEN["outputs"], []
        hooks = (lambda _, x, y: SEEN["outputs"].append(y), lambda _, x, y: own.append(y))
        model.body.conv1.register_forward_hook(hooks[is_closure])
        for _ in range(6):
            answers(model, sizes=[4])
            seen.append(own.copy())
            own.clear()
        return seen

    graphs.both(work)


@pytest.mark.parametrize("fault", ["capture", "replay", "memory"])
def test_a_failure_leaves_the_method_as_it_was_and_is_said_once(fault, graphs, monkeypatch, capsys):
    capture = cuda.Graph.capture

    def fail(graph, work, after=None):
        def broken():
            work()
            if graphs.device.type == "cuda":
                torch.cuda.current_stream().synchronize()  # CUDA itself ends the capture.
            raise RuntimeError("CUDA error: out of sorts\nMore about it.")

        return capture(graph, broken if after else work, after)

    trial = Trial(Wilful(), graphs.device.type)
    if fault == "memory":
        monkeypatch.setattr(cuda, "has_room", lambda device: False)
    else:
        monkeypatch.setattr(cuda.Graph, fault, fail if fault == "capture" else lambda graph: None)
    graphs.both(lambda: [play(trial), play(trial), torch.rand(2, device=graphs.device)])
    (line,) = capsys.readouterr().err.splitlines()
    assert "without a CUDA graph" in line and graphs.replays == 0


def test_a_restored_session_goes_on_as_the_unbroken_one(graphs):
    trial = Trial(parse_component(Method, "{use: tent, lr: 0.05}", ""), graphs.device.type)
    graphs.replays = 0
    with seeded(0, graphs.device):
        unbroken, resumed = trial.session(), trial.session()
        trial.logits(unbroken, trial.stream[:48].split(8))
        resumed.restore(deepcopy(unbroken.state()))
        rest = [trial.logits(s, trial.stream[48:].split(8)) for s in (unbroken, resumed)]
        exports = [s.export().state_dict() for s in (unbroken, resumed)]
    torch.testing.assert_close(*zip(rest, exports, strict=True), rtol=0, atol=0)
    assert graphs.replays


def test_threads_share_a_frozen_model_at_any_batch_size(graphs):
    def work():
        model = small(graphs)
        batches = [torch.rand(1 + step % 3, 3, 16, 16).to(graphs.device) for step in range(30)]
        with ThreadPoolExecutor(4) as pool:
            return list(pool.map(torch.inference_mode()(model.features), batches))

    graphs.both(work)
    assert graphs.replays >= 12


def test_a_copy_of_a_model_has_graphs_of_its_own(graphs):
    def work():
        answers(model := small(graphs))
        copies = [deepcopy(model), pickle.loads(pickle.dumps(model))]
        model.body.conv1[0].weight.neg_()
        return [answers(each) for each in (model, *copies)]

    graphs.both(work)


@pytest.mark.parametrize("method", ["static", "tent"])
def test_an_adapter_replays(method, graphs):
    def work():
        adapter = Adapter(small(graphs), method=method, device=graphs.device.type)
        return [adapter(torch.rand(size, 3, 16, 16)) for size in (4, 4, 1, 4, 4, 3, 4)]

    graphs.both(work)
    assert graphs.replays >= 3


def test_a_network_trains_from_a_middle_stage_as_without_graphs(graphs):
    def work():
        model = small(graphs).train().requires_grad_()
        steps = torch.optim.SGD(model.parameters(), 0.01)
        for _ in range(4):
            with torch.no_grad():
                entering = model.features(torch.rand(2, 3, 16, 16).to(graphs.device), 0, 1)
            entropy(model(entering, 1)["class"]).mean().backward()
            steps.step()  # The gradients accumulate, so none may be the graph's own.
        return model.state_dict()

    graphs.both(work)
    assert graphs.replays >= 6
