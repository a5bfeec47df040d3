from copy import deepcopy

import pytest
import torch
from torch import nn

from zoo_builtin.backbones.frozen_convolution import quicken
from zoo_builtin.kernels import winograd


@pytest.mark.parametrize("shape", [(2, 2), (4, 4), (3, 2), (7, 7), (5, 14), (16, 16)])
def test_outputs_and_gradients_match_torchs(shape, monkeypatch):
    monkeypatch.setattr(winograd, "CHUNK", 3000)
    weight, x = torch.randn(5, 11, 3, 3) / 10, torch.randn(3, 11, *shape, requires_grad=True)
    found, expected = winograd.Winograd(weight)(x), nn.functional.conv2d(x, weight, padding=1)
    torch.testing.assert_close(found, expected, atol=3e-5, rtol=0)
    pull = torch.randn_like(found)
    torch.testing.assert_close(
        *(torch.autograd.grad(y, x, pull) for y in (found, expected)), atol=3e-5, rtol=0
    )


def test_a_frozen_layer_follows_every_change_of_its_weights():
    layer, x = (
        quicken(nn.Conv2d(32, 32, 3, padding=1).requires_grad_(False)),
        torch.randn(4, 32, 8, 8),
    )
    for change in (lambda w: None, lambda w: w.mul_(2), lambda w: w.data.add_(0.1)):
        change(layer.weight)
        expected = nn.functional.conv2d(x, layer.weight, layer.bias, padding=1)
        for _ in range(2):
            torch.testing.assert_close(layer(x), expected, atol=2e-4, rtol=0)
        assert "forward" in vars(layer._winograd)
    layer.requires_grad_()(x).sum().backward()
    assert layer.weight.grad is not None


def test_copies_share_their_transformed_weights_until_these_differ():
    layer = quicken(nn.Conv2d(32, 32, 3, padding=1).requires_grad_(False))
    x, same, changed = torch.randn(4, 32, 8, 8), deepcopy(layer), deepcopy(layer)
    first = layer(x)
    assert torch.equal(same(x), first) and same._winograd is layer._winograd
    changed.weight.neg_()
    expected = nn.functional.conv2d(x, changed.weight, changed.bias, padding=1)
    torch.testing.assert_close(changed(x), expected, atol=2e-4, rtol=0)
    assert torch.equal(layer(x), first) and torch.equal(deepcopy(layer)(x), first)


def test_a_copy_has_gradients_after_its_original_ran_in_inference_mode():
    layer, x = quicken(nn.Conv2d(32, 32, 3, padding=1)), torch.randn(4, 32, 2, 2)
    with torch.inference_mode():
        layer.requires_grad_(False)(x)
    expected = nn.functional.conv2d(x.requires_grad_(), layer.weight, padding=1)
    found = (torch.autograd.grad(y.sum(), x) for y in (deepcopy(layer)(x), expected))
    torch.testing.assert_close(*found, atol=2e-4, rtol=0)
