"""How much say the original model keeps beside the corrected one."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import one_hot

import zoo
from zoo_builtin.methods.auto.hedge import LARGEST_SHARE, Hedge

IMAGES = 240
SCENES = np.ones(IMAGES, bool)


def hedge_of(classes):
    usual = torch.full((classes,), 1 / classes)
    return Hedge({"temperature/class": torch.tensor(1.5), "expected/class": usual})


def logits_for(labels, classes, signal, bias, seed):
    """The labels show by `signal`, and class 0 is favoured by `bias`."""
    logits = torch.randn(len(labels), classes, generator=torch.Generator().manual_seed(seed))
    logits[:, 0] += bias
    return {"class": 2 * (logits + signal * one_hot(labels, classes))}


def accuracy(logits, labels):
    return (logits["class"].argmax(1) == labels).float().mean().item()


@pytest.mark.parametrize("classes", [2, 10])
@pytest.mark.parametrize("bias", [3, 50])
def test_a_bias_that_correction_removed_stays_out(classes, bias):
    labels = torch.arange(IMAGES) % classes
    original, corrected = (
        logits_for(labels, classes, 1, bias, 0),
        logits_for(labels, classes, 2, 0, 1),
    )
    hedged = hedge_of(classes).apply(corrected, original, SCENES, blame=0)
    assert accuracy(hedged, labels) > accuracy(corrected, labels) - 0.02
    assert accuracy(hedged, labels) > accuracy(original, labels) + 0.2


@pytest.mark.parametrize("classes", [2, 10])
def test_a_leaning_that_survives_brings_back_what_correction_erased(classes):
    labels = torch.zeros(IMAGES).long()
    original, corrected = logits_for(labels, classes, 2, 0, 0), logits_for(labels, classes, 1, 0, 1)
    hedged = hedge_of(classes).apply(corrected, original, SCENES, blame=0)
    erased = accuracy(original, labels) - accuracy(corrected, labels)
    assert erased > 0.1
    assert accuracy(original, labels) - accuracy(hedged, labels) < erased / 4


def test_a_leaning_that_is_blamed_on_the_network_gives_the_original_no_say():
    labels = torch.zeros(IMAGES).long()
    original, corrected = logits_for(labels, 3, 2, 0, 0), logits_for(labels, 3, 1, 0, 1)
    hedged = hedge_of(3).apply(corrected, original, SCENES, blame=1)
    torch.testing.assert_close(hedged["class"].softmax(1), corrected["class"].softmax(1))


@pytest.mark.parametrize("batch", [1, IMAGES])
def test_an_original_with_one_answer_for_all_has_no_say_though_some_bias_survives(batch):
    labels, hedge = torch.arange(IMAGES) % 4, hedge_of(4)
    original, corrected = logits_for(labels, 4, 1, 20, 0), logits_for(labels, 4, 2, 1, 1)
    for part in torch.arange(IMAGES).split(batch):
        new, old = ({"class": logits["class"][part]} for logits in (corrected, original))
        hedged = hedge.apply(new, old, SCENES[part.numpy()], blame=0)
        torch.testing.assert_close(hedged, new, atol=0.01, rtol=0)


@pytest.mark.parametrize("classes", [20, 58, 1000])
def test_an_original_that_is_as_informative_evens_out_the_errors_that_correcting_added(classes):
    labels, hedge = torch.arange(IMAGES) % classes, hedge_of(classes)
    original, corrected = (logits_for(labels, classes, np.log10(classes) + 1, 0, s) for s in (0, 1))
    hedged = hedge.apply(corrected, original, SCENES, blame=0, has_few_classes=False)
    assert accuracy(hedged, labels) > accuracy(corrected, labels) + 0.03
    assert hedge.original_keeps_up


def test_an_original_that_the_shift_has_blunted_is_spared_its_pass():
    labels, hedge = torch.arange(IMAGES) % 50, hedge_of(50)
    original, corrected = logits_for(labels, 50, 1, 0, 0), logits_for(labels, 50, 4, 0, 1)
    assert hedge.original_keeps_up
    hedged = hedge.apply(corrected, original, SCENES, blame=0, has_few_classes=False)
    torch.testing.assert_close(hedged, corrected)
    assert not hedge.original_keeps_up


def test_repeated_frames_are_no_evidence():
    hedge, logits = hedge_of(3), logits_for(torch.zeros(IMAGES).long(), 3, 2, 0, 0)
    hedge.apply(logits, logits, ~SCENES, blame=0)
    assert hedge.share == 0
    hedge.apply(logits, logits, SCENES, blame=0)
    assert hedge.share == LARGEST_SHARE


def test_an_export_goes_that_share_of_the_way_back():
    network = nn.Sequential(
        nn.BatchNorm2d(3), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 3)
    )
    original = zoo.load(network, classes="rgb", size=32, mean=[0.5] * 3, std=[0.5] * 3)
    corrected, hedge = deepcopy(original), hedge_of(3)
    (norm,) = zoo.batch_norms(corrected)
    norm.running_mean += 3
    hedge.fold_into(corrected, original)
    assert norm.running_mean.eq(3).all()
    logits = logits_for(torch.zeros(IMAGES).long(), 3, 2, 0, 0)
    hedge.apply(logits, logits, SCENES, blame=0)
    hedge.fold_into(corrected, original)
    torch.testing.assert_close(norm.running_mean, torch.full((3,), 1.5))
