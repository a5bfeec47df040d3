"""A module's habits are worked around, or refused with their cause, as it is loaded."""

import threading
from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.nn import functional

import zoo

IMAGES = torch.rand(4, 3, 16, 16, generator=torch.Generator().manual_seed(0))
PLAIN = {"size": 16, "mean": [0] * 3, "std": [1] * 3}


def plain(net, x):
    return net.fc(net.body(x))


class Net(nn.Module):
    """The same weights each time, under any `forward`."""

    def __init__(self, run=plain, norm=nn.BatchNorm2d, **attributes):
        super().__init__()
        torch.manual_seed(0)
        blocks = [nn.Sequential(nn.Conv2d(n, 8, 3, 2, 1), norm(8), nn.Tanh()) for n in (3, 8, 8)]
        self.body = nn.Sequential(*blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten())
        self.fc, self.run = nn.Linear(8, 4), run
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, x):
        return self.run(self, x)


def between(step, **attributes):
    return Net(lambda net, x: net.fc(step(net.body(x))), **attributes)


def under(context):
    def run(net, x):
        with context():
            features = net.body(x)
        return net.fc(features.clone())

    return Net(run)


def keeps_features(net, x):
    net.latest = {"features": net.body(x)}
    return net.fc(net.latest["features"])


def with_closure():
    net = Net()
    net.run = lambda _, x: net.fc(net.body(x))
    return net


def with_hook():
    def run(net, x):
        net.body(x)
        return net.fc(net.seen)

    net = Net(run)
    net.body.register_forward_hook(lambda part, inputs, output: setattr(net, "seen", output))
    return net


class ReturnsNothing(Net):
    def train(self, mode=True):
        super().train(mode)


class StaysInTraining(Net):
    def train(self, mode=True):
        super().train(mode)
        self.body.train()
        return self


class HasLoops(Net):
    def train(self, loader, epochs):
        raise AssertionError

    def eval(self, loader):
        raise AssertionError


REPAIRED = {
    "no_grad": lambda: under(torch.no_grad),
    "inference_mode": lambda: under(torch.inference_mode),
    "set_grad_enabled": lambda: under(lambda: torch.set_grad_enabled(False)),
    "decorator": lambda: Net(torch.no_grad()(plain)),
    "inference decorator": lambda: Net(torch.inference_mode()(plain)),
    "inside a Sequential": lambda: nn.Sequential(under(torch.no_grad), nn.Identity()),
    "detach": lambda: between(lambda f: f.detach()),
    "data": lambda: between(lambda f: f.data),
    "dropout": lambda: between(functional.dropout),
    "squeeze": lambda: between(lambda f: f.squeeze()),
    "squeeze, then an axis": lambda: between(lambda f: f.squeeze().flatten(1)),
    "train returns nothing": ReturnsNothing,
    "train keeps training": StaysInTraining,
    "train is a loop": HasLoops,
    "lock": lambda: Net(guard={"lock": threading.Lock()}, numbers=(n for n in "ab")),
    "computed tensor": lambda: Net(doubled=2 * torch.ones(1, requires_grad=True)),
    "keeps its features": lambda: Net(keeps_features),
    "closure": with_closure,
    "hook": with_hook,
    "changes its input": lambda: Net(lambda net, x: plain(net, x.mul_(2) / 2)),
}


@pytest.mark.parametrize("make", REPAIRED.values(), ids=REPAIRED)
def test_a_repaired_module_answers_learns_and_goes_back_as_a_plain_one(make):
    model, reference, images = zoo.load(make(), **PLAIN), zoo.load(Net(), **PLAIN), IMAGES.clone()
    expected = reference(IMAGES)["class"]
    torch.testing.assert_close(model(images[:1])["class"], expected[:1])
    for stage in range(len(model.stages)):
        torch.testing.assert_close(
            model(model.features(images, 0, stage), stage)["class"], expected
        )
    assert images.equal(IMAGES) and model.body.train().eval() is model.body

    copies = [deepcopy(one).requires_grad_() for one in (model, reference)]
    for copy in copies:
        copy(IMAGES)["class"].square().sum().backward()
        torch.optim.SGD(copy.body.parameters(), 0.5).step()
    adapted, wanted = (deepcopy(copy)(IMAGES)["class"] for copy in copies)
    torch.testing.assert_close(adapted, wanted)
    assert not torch.allclose(adapted, expected, atol=1e-3)
    torch.testing.assert_close(model(IMAGES)["class"], expected)

    zoo.save(copies[0], "adapted.safetensors")
    again = zoo.load(make(), weights="adapted.safetensors")
    torch.testing.assert_close(again(IMAGES)["class"], wanted)
    zoo.save_native(again, "native.pt")
    make().load_state_dict(torch.load("native.pt"))


def remembers(net, x):
    net.calls += 1
    return net.fc(net.body(x) * net.calls)


def attends():
    attention = nn.MultiheadAttention(8, 2)
    return Net(lambda n, x: n.fc(n.mix(*[n.body(x)[:, None]] * 3)[0][:, 0]), mix=attention)


def with_stranger():
    stranger = Net().eval()
    return Net(lambda net, x: net.fc(stranger.body(x)))


def with_nan():
    net = Net()
    net.body[1][1].running_var.fill_(torch.nan)
    return net


REFUSED = {
    r"'body.0.1' \(BatchNorm2d\) keeps no running": lambda: Net(
        norm=lambda width: nn.BatchNorm2d(width, track_running_stats=False)
    ),
    "batch of one image": lambda: between(
        lambda f: functional.batch_norm(f, None, None, training=True)
    ),
    "rest of the batch": lambda: Net(lambda net, x: plain(net, (x - x.mean()) / x.std())),
    r"'mix' \(MultiheadAttention\) depends": attends,
    "keeps state": lambda: Net(remembers, calls=0),
    "is random even": lambda: between(lambda f: f + torch.randn_like(f)),
    "is random": lambda: between(lambda f: -f if torch.rand(()) < 0.3 else f),
    "fixes the batch size": lambda: between(lambda f: f.view(1, 8)),
    "any batch size": lambda: between(lambda f: f.view(2, 8)),
    "not its own": with_stranger,
    "NaN.*body.1.1.running_var": with_nan,
}


@pytest.mark.parametrize(("cause", "make"), REFUSED.items(), ids=range(len(REFUSED)))
def test_the_rest_is_refused_with_its_cause(cause, make):
    with pytest.raises(zoo.ZooError, match=cause):
        zoo.load(make(), **PLAIN)


def test_a_straight_through_estimator_keeps_its_detach():
    net = between(lambda f: f + (f.sign() - f).detach(), unused=nn.Linear(1, 1))
    model = zoo.load(net, **PLAIN).requires_grad_()
    model(IMAGES)["class"].sum().backward()
    assert model.body.body[0][0].weight.grad.any()


@pytest.mark.parametrize("habit", ["inference_mode", "detach"])
@pytest.mark.parametrize("method", ["tent", "{use: rotta, capacity: 4}"])
def test_a_method_adapts_a_repaired_module_as_it_does_a_plain_one(method, habit):
    adapters = [zoo.Adapter(zoo.load(m(), **PLAIN), method=method) for m in (REPAIRED[habit], Net)]
    for _ in range(4):
        torch.testing.assert_close(*(adapter(IMAGES) for adapter in adapters))


def through_numpy():
    return between(lambda f: torch.from_numpy(np.array(f.detach().numpy())))


@pytest.mark.parametrize("method", ["tent", "shot", "finetune", "lp_ft", "surprise"])
def test_a_method_is_refused_if_no_gradient_reaches_its_layers(method):
    with pytest.raises(zoo.ZooError, match=r"no gradient reaches.*NumPy"):
        zoo.Adapter(zoo.load(through_numpy(), **PLAIN), ".", method=method)


def test_the_defaults_need_no_gradients(photos):
    source, target = photos("source", cat=20, dog=20), photos("target", cat=20, dog=20)
    for path in target.rglob("*.png"):
        Image.open(path).point(lambda value: value // 4 + 100).save(path)
    model = zoo.load(through_numpy(), classes=["cat", "dog", "fox", "owl"], **PLAIN)
    adapted = zoo.adapt(model, source, target, labels=True).model
    assert all(p.labels["class"] in p.path for p in zoo.predict(adapted, target))


class Doubling(nn.Sequential):
    def forward(self, x):
        return super().forward(2 * x)


def with_hooked_classifier():
    net = Net()
    net.fc.register_forward_pre_hook(lambda layer, inputs: 3 * inputs[0])
    return net


MEANINGS = {
    "Sequential with a forward": lambda: Doubling(*Net().children()),
    "hook on the classifier": with_hooked_classifier,
    "reads the classifier": lambda: Net(lambda n, x: n.fc(n.body(x).view(-1, n.fc.in_features))),
    "scaled": lambda: Net(lambda net, x: plain(net, x) / 0.1),
    "overwrites a stage's input": lambda: nn.Sequential(Net().body, nn.SiLU(True), Net().fc),
}


@pytest.mark.parametrize("make", MEANINGS.values(), ids=MEANINGS)
def test_the_logits_are_the_modules_own(make):
    model, expected = zoo.load(make(), **PLAIN), make().eval()(IMAGES)
    for stage in range(len(model.stages)):
        cached = model.features(IMAGES, 0, stage)
        for _ in range(2):
            torch.testing.assert_close(model(cached, stage)["class"], expected)


@pytest.mark.parametrize("outputs", [1, 4])
def test_a_sigmoid_of_scaled_logits_is_undone(outputs):
    net = Net(lambda n, x: torch.sigmoid(5 * plain(n, x)), fc=nn.Linear(8, outputs)).eval()
    logits = zoo.load(net, **PLAIN)(IMAGES)["class"]
    torch.testing.assert_close(logits[:, -outputs:], 5 * plain(net, IMAGES))


def test_lazy_layers_take_their_weights():
    def make():
        return nn.Sequential(
            nn.LazyConv2d(4, 3), nn.LazyBatchNorm2d(), nn.Flatten(), nn.LazyLinear(3)
        )

    expected = (net := make().eval())(IMAGES)
    torch.save(net.state_dict(), "lazy.pt")
    model = zoo.load(make(), weights="lazy.pt", **PLAIN)
    zoo.save(model, "lazy.safetensors")
    torch.testing.assert_close(
        zoo.load(make(), weights="lazy.safetensors")(IMAGES)["class"], expected
    )


@pytest.mark.parametrize("shape", [(12, 20), (23, 9), (16, 32)])
def test_a_model_that_is_not_square_takes_tensors_of_its_shape(shape):
    adapter = zoo.Adapter(zoo.load(Net(), **PLAIN | {"size": shape}), method="static")
    images = torch.randint(256, (3, 3, *shape)) / 255
    for given in (images, list(images), images.numpy()):
        torch.testing.assert_close(adapter(given)["class"], Net().eval()(images))


def test_onnx_has_the_models_shape_its_repairs_and_large_weights_beside_it(monkeypatch):
    runtime = pytest.importorskip("onnxruntime")
    monkeypatch.setattr("zoo.models.onnx.MOST_BYTES_INSIDE", 100)
    net = between(lambda f: functional.dropout(f.detach()))
    zoo.save_onnx(zoo.load(net, **PLAIN | {"size": (12, 20)}), "out/m.onnx")
    assert sorted(path.name for path in Path("out").glob("m*")) == ["m.onnx", "m.onnx.data"]
    graph, images = (
        runtime.InferenceSession(Path("out").rename("moved") / "m.onnx"),
        torch.rand(3, 3, 12, 20),
    )
    assert graph.get_inputs()[0].shape[1:] == [3, 12, 20]
    (logits,) = graph.run(None, {"images": images.numpy()})
    torch.testing.assert_close(torch.tensor(logits), Net().eval()(images))
