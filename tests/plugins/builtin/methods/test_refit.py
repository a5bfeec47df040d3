"""`refit`'s last layer, on features whose classes are known."""

from copy import deepcopy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from zoo import Target
from zoo_builtin.methods.few_shot.refit.corrections import correct
from zoo_builtin.methods.few_shot.refit.head import refit_layer
from zoo_builtin.methods.few_shot.refit.method import Refit
from zoo_builtin.methods.few_shot.refit.stand_ins import describe_classes

WIDTH = 32


def world(classes, distance=4.0):
    """Normal classes, the best layer for them, and what a reference would hold."""
    torch.manual_seed(0)
    means = distance * nn.functional.normalize(torch.randn(classes, WIDTH))
    layer = nn.Linear(WIDTH, classes).requires_grad_(False)
    layer.weight.copy_(means)
    layer.bias.zero_()

    def draw(labels):
        return means[labels] + torch.randn(len(labels), WIDTH)

    everyone = torch.arange(classes).repeat(max(1000 // classes, 2))
    stored = describe_classes(draw(everyone), everyone, classes)
    return SimpleNamespace(means=means, layer=layer, draw=draw, everyone=everyone, stored=stored)


def refitted(own, x, labels):
    layer = deepcopy(own.layer)
    refit_layer(layer, x, labels, correct(x, layer(x), labels), own.stored, forget=False)
    return layer


def accuracy(layer, x, labels):
    return (layer(x).argmax(1) == labels).float().mean().item()


@pytest.mark.parametrize(("classes", "rare_labels"), [(2, 0), (2, 1), (10, 0), (10, 1), (1000, 1)])
def test_twenty_labels_of_a_lopsided_site_keep_the_rare_and_the_absent_classes(
    classes, rare_labels
):
    own = world(classes, 2.5 if classes == 2 else 4.5)
    labels = torch.tensor([1] * rare_labels + [0] * 190 + [1] * 9)
    layer = refitted(own, own.draw(labels), labels[:20])
    for tested, loss in ((labels.repeat(5), 0.02), (labels[-1:].repeat(500), 0.1)):
        x = own.draw(tested)
        assert accuracy(layer, x, tested) > accuracy(own.layer, x, tested) - loss
    x = own.draw(own.everyone)
    assert accuracy(layer, x, own.everyone) > accuracy(own.layer, x, own.everyone) - 0.05


def test_one_label_of_a_rare_class_does_not_cost_it_its_guard():
    own, labels, rare = (
        world(2, 1.0),
        torch.tensor([1] + [0] * 190 + [1] * 9),
        torch.ones(500).long(),
    )
    layer, x = refitted(own, own.draw(labels), labels[:20]), own.draw(rare)
    assert accuracy(layer, x, rare) > accuracy(own.layer, x, rare) - 0.05


def test_unlabelled_images_carry_a_few_labels_further_and_confidence_follows():
    own, labels = world(5, 5), torch.arange(5).repeat(80)
    x = own.draw(labels) + 1.5 * own.means[0]
    layer, alone = refitted(own, x, labels[:15]), refitted(own, x[:15], labels[:15])
    found = accuracy(layer, x[15:], labels[15:])
    assert accuracy(own.layer, x, labels) < 0.4 and found > 0.85
    assert 1 - found < (1 - accuracy(alone, x[15:], labels[15:])) / 2
    assert layer(x).softmax(1).amax(1).mean() == pytest.approx(found, abs=0.15)


def test_a_new_class_leaves_the_old_ones_their_confidence():
    own, new = world(5, 6), torch.full((15,), 4)
    old = own.everyone[own.everyone < 4]
    own.stored = describe_classes(own.draw(old), old, 4)
    own.layer.weight[4], own.layer.bias[4] = own.layer.weight[:4].mean(0), -1
    layer, x = refitted(own, own.draw(new), new), own.draw(old)
    assert accuracy(layer, own.draw(new.repeat(10)), new.repeat(10)) > 0.9
    assert accuracy(layer, x, old) > 0.97 and layer(x).softmax(1).amax(1).mean() > 0.9


@pytest.mark.parametrize(
    ("shift", "classes", "part"),
    [("inverted", 10, "whole network"), ("inverted", 5, "classifier"), ("clean", 10, "classifier")],
)
def test_the_body_trains_only_if_the_model_is_poor_and_every_class_is_there(
    learned, learned_source, shifted_digits, shift, classes, part
):
    target, options = shifted_digits(shift)[:300], Refit(steps=1, source_images=200)
    target = target[np.flatnonzero(target.labels["class"] < classes)]
    method = options.begin(learned, options.calibrate(learned, learned_source))
    method.fit(Target(support=target[:30], stream=target[30:].batch))
    assert f"refitted the {part}" in method.explain()
