import pickle
from copy import deepcopy

import pytest
import torch
from torch import nn

from zoo.engine.norms import choose_statistics
from zoo.models.fast_layers import convolution, use_fast_layers, use_plain_layers, winograd

TOLERANCE = {"atol": 3e-5, "rtol": 0}


def layers(stride=1, *, frozen=True):
    """A fast convolution, and a plain one with the same weights."""
    torch.manual_seed(0)
    plain = nn.Conv2d(6, 7, 3, stride, padding=1).requires_grad_(not frozen)
    return use_fast_layers(deepcopy(plain)), plain


def maps(height=8, width=8, count=16):
    return torch.randn(count, height, width, 6).permute(0, 3, 1, 2)


@pytest.fixture(autouse=True, params=[6, 7], ids=["both_axes", "one_axis"])
def few_channels_are_enough(request, monkeypatch):
    monkeypatch.setattr(convolution, "MIN_CHANNELS", 6)
    monkeypatch.setattr(convolution, "MIN_CHANNELS_FOR_BOTH_AXES", request.param)


@pytest.fixture
def winograd_calls(monkeypatch):
    """The `Winograd`s that have been called."""
    calls, call = [], winograd.Winograd.__call__
    monkeypatch.setattr(winograd.Winograd, "__call__", lambda *a: calls.append(a[0]) or call(*a))
    return calls


@pytest.mark.parametrize("chunk", [400, 2**22])
@pytest.mark.parametrize(
    ("height", "width", "stride"),
    [(2, 2, 1), (4, 4, 1), (3, 2, 1), (7, 7, 1), (5, 14, 1), (16, 16, 1), (4, 4, 2)],
)
def test_outputs_and_gradients_match_torchs(
    height, width, stride, chunk, monkeypatch, winograd_calls
):
    monkeypatch.setattr(winograd, "MAX_VALUES", chunk)
    fast, plain = layers(stride)
    x = maps(height, width, 23).requires_grad_()
    found, expected = fast(x), plain(x)
    assert winograd_calls and found.is_contiguous(memory_format=torch.channels_last)
    torch.testing.assert_close(found, expected, **TOLERANCE)
    incoming = torch.randn_like(found)
    gradients = (torch.autograd.grad(y, x, incoming) for y in (found, expected))
    torch.testing.assert_close(*gradients, **TOLERANCE)


def test_a_trainable_layer_on_a_small_map_has_torchs_gradients():
    x, incoming = maps(2, 2).requires_grad_(), torch.randn(16, 7, 2, 2)
    results = [
        (layer(x), torch.autograd.grad(layer(x), [x, *layer.parameters()], incoming))
        for layer in layers(frozen=False)
    ]
    torch.testing.assert_close(*results, **TOLERANCE)


def double_backward(layer, x):
    (first,) = torch.autograd.grad(layer(x.requires_grad_()).sin().sum(), x, create_graph=True)
    return torch.autograd.grad(first.square().sum() / 100, x)


def forward_mode(layer, x):
    with torch.autograd.forward_ad.dual_level():
        dual = layer(torch.autograd.forward_ad.make_dual(x, x.cos()))
        return torch.autograd.forward_ad.unpack_dual(dual).tangent


def changed_in_place(layer, x):
    layer.bias = None
    return torch.autograd.grad(layer(x.requires_grad_()).tanh_().sum(), x)


def after_inference_mode(layer, x):
    with torch.inference_mode():
        results = [layer(x), deepcopy(layer)(x)]
    return results, double_backward(deepcopy(layer), x)


def hooked(layer, x):
    layer.register_forward_hook(lambda _, inputs, output: -output)
    return layer(x)


def reconfigured(layer, x):
    layer(x)
    layer.padding_mode = "reflect"
    return layer(x)


def under_autocast(layer, x):
    with torch.autocast("cpu", torch.bfloat16):
        return layer(x[:4])


USES = {
    use.__name__: use
    for use in (
        double_backward,
        forward_mode,
        changed_in_place,
        after_inference_mode,
        hooked,
        reconfigured,
        under_autocast,
    )
} | {
    "state_dict": lambda layer, x: layer.state_dict(),
    "pickled": lambda layer, x: (layer(x), pickle.loads(pickle.dumps(layer))(x)),
    "fx": lambda layer, x: torch.fx.symbolic_trace(nn.Sequential(layer))(x),
    "vmap": lambda layer, x: torch.vmap(layer)(x[None]),
    "func_grad": lambda layer, x: torch.func.grad(lambda x: layer(x).sin().sum())(x),
    "other_weights": lambda layer, x: torch.func.functional_call(
        layer, {"weight": -layer.weight}, x
    ),
    "contiguous": lambda layer, x: layer(x.contiguous()).view(-1),
    "unbatched": lambda layer, x: layer(x[0]),
    "empty": lambda layer, x: layer(x[:0]),
    "float64": lambda layer, x: layer.double()(x.double()),
}


@pytest.mark.parametrize("use", USES)
def test_what_a_plugin_does_to_a_plain_layer_works_on_a_fast_one(use):
    x = maps()
    torch.testing.assert_close(*(USES[use](layer, x.clone()) for layer in layers()), **TOLERANCE)


def test_a_frozen_layer_follows_every_change_of_its_weights(winograd_calls):
    (fast, plain), x = layers(), maps()
    for change in (lambda w: None, lambda w: w.mul_(2), lambda w: w.data.add_(0.01)):
        change(fast.weight), change(plain.weight)
        winograd_calls.clear()
        for _ in range(2):
            torch.testing.assert_close(fast(x), plain(x), atol=2e-4, rtol=0)
        assert winograd_calls
    fast.requires_grad_()(x).sum().backward()
    assert fast.weight.grad is not None


def test_copies_share_their_transformed_weights_until_these_differ(winograd_calls):
    (fast, plain), x = layers(), maps()
    same, changed = deepcopy(fast), deepcopy(fast)
    first = fast(x)
    assert torch.equal(same(x), first) and winograd_calls[0] is winograd_calls[1]
    changed.weight.neg_(), plain.weight.neg_()
    torch.testing.assert_close(changed(x), plain(x), **TOLERANCE)
    assert torch.equal(fast(x), first) and torch.equal(deepcopy(fast)(x), first)


def test_plain_layers_come_back_without_a_trace():
    fast, plain = layers()
    fast(maps())
    assert type(use_plain_layers(fast)) is nn.Conv2d and vars(fast).keys() == vars(plain).keys()


@pytest.mark.parametrize("statistics", ["stored", "batch", "batch_and_store"])
def test_pooling_before_the_normalisation_keeps_outputs_gradients_and_statistics(statistics):
    plain = nn.Sequential(nn.BatchNorm2d(6), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1))
    plain[0].weight.data, plain[0].bias.data = torch.linspace(-1, 2, 6), torch.linspace(1, -1, 6)
    choose_statistics(plain, statistics)
    x, results = 3 * maps() + 1, []
    for stem in (use_fast_layers(deepcopy(plain)), plain):
        gradients = torch.autograd.grad((y := stem(x)).sin().mean(), list(stem.parameters()))
        results.append((y, gradients, stem.state_dict()))
    torch.testing.assert_close(*results)


def test_pooling_first_changes_no_bit_and_gives_way_to_hooks():
    plain = nn.Sequential(nn.BatchNorm2d(6), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1))
    fast, x = use_fast_layers(deepcopy(plain)), maps().requires_grad_()
    assert type(fast) is not nn.Sequential
    results = [
        (stem(x), torch.autograd.grad(stem(x).sin().sum(), [x, *stem.parameters()]))
        for stem in (fast, plain)
    ]
    torch.testing.assert_close(*results, atol=0, rtol=0)
    seen = []
    fast[1].register_forward_hook(lambda _, inputs, output: seen.append(output.shape))
    fast(x)
    assert seen == [x.shape] and type(use_plain_layers(fast)) is nn.Sequential
