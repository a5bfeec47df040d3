"""How `auto` tells a moved target from one that lacks classes."""

import pytest
import torch
from torch import nn

from zoo_builtin.methods.auto.class_means import ClassMeans

CLASSES = 8


@pytest.fixture
def world():
    """A classifier, its class means, and a function that draws features of given classes."""
    torch.manual_seed(0)
    centres, layer = 5 * torch.eye(CLASSES, 32), nn.Linear(32, CLASSES).requires_grad_(False)
    layer.weight.copy_(centres)
    layer.bias.zero_()

    def draw(labels):
        return centres[labels] + torch.randn(len(labels), 32)

    labels = torch.arange(800) % CLASSES
    return layer, ClassMeans(layer, draw(labels), labels, torch.ones(CLASSES)), draw


@pytest.mark.parametrize(("present", "is_wide"), [(8, True), (2, False), (1, False)])
def test_breadth_sees_the_classes_whatever_the_offset(world, present, is_wide):
    _, means, draw = world
    x = draw(torch.arange(200) % present)
    assert means.shows_most_classes(x + 4 * torch.eye(32)[3]) is is_wide
    assert means.breadth(x + 3 * torch.randn(32)) == pytest.approx(means.breadth(x), abs=1e-3)


@pytest.mark.parametrize("across", [0, 10])
def test_recentring_undoes_an_offset_and_uses_clusters_only_in_another_domain(world, across):
    layer, means, draw = world
    labels = torch.arange(200) % CLASSES
    x = draw(labels) + 7 * torch.eye(32)[3] + across * torch.eye(32)[20]
    assert (layer(x).argmax(1) == labels).float().mean() < 0.3
    assert means.recentre(layer, x).is_clustered is bool(across)
    assert (layer(x).argmax(1) == labels).float().mean() > 0.95
