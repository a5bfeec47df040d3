"""How much say the original model keeps beside the corrected one."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import one_hot

import zoo
from zoo_builtin.methods.auto.hedge import Hedge
from zoo_builtin.methods.auto.objective import WINDOW, feature_surprise
from zoo_builtin.methods.auto.reference import Tally, UnitReference

IMAGES = 240
SCENES = np.ones(IMAGES, bool)


def hedge_of(classes):
    """For a network whose features are its logits."""
    labels, tally = torch.arange(3000) % classes, Tally(classes)
    tally.add(logits_for(labels, classes, 2, 0, 2)["class"], labels)
    usual = torch.full((classes,), 1 / classes)
    reference = UnitReference(*tally.summary(), usual, {}).stored()
    return Hedge(reference | {"temperature/class": torch.tensor(1.5), "expected/class": usual})


def hedged_by(hedge, corrected, original, scenes=SCENES, blame=0):
    hedge.observe(corrected, original, original["class"], scenes)
    latest = hedge.logits[-WINDOW:, 0]
    hedge.weigh(latest, feature_surprise(latest, latest, hedge.reference), blame)
    return hedge.apply(corrected, original)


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
    hedged = hedged_by(hedge_of(classes), corrected, original)
    assert accuracy(hedged, labels) > accuracy(corrected, labels) - 0.02
    assert accuracy(hedged, labels) > accuracy(original, labels) + 0.2


@pytest.mark.parametrize("classes", [2, 10])
def test_a_leaning_that_survives_brings_back_what_correction_erased(classes):
    labels = torch.zeros(IMAGES).long()
    original, corrected = logits_for(labels, classes, 2, 0, 0), logits_for(labels, classes, 1, 0, 1)
    hedged = hedged_by(hedge_of(classes), corrected, original)
    erased = accuracy(original, labels) - accuracy(corrected, labels)
    assert erased > 0.1
    assert accuracy(original, labels) - accuracy(hedged, labels) < erased / 4


@pytest.mark.parametrize("classes", [3, 10])
def test_a_leaning_that_the_answers_lost_but_the_features_still_show_comes_back(classes):
    labels, hedge = torch.zeros(IMAGES).long(), hedge_of(classes)
    original = logits_for(labels, classes, 1.5, 0, 0)
    corrected = logits_for(labels, classes, 1.5, -1.5, 1)
    features = logits_for(labels, classes, 1.5, -0.5, 1)["class"][-WINDOW:]
    latest = corrected["class"][-WINDOW:]
    hedge.observe(corrected, original, original["class"], SCENES)
    hedge.weigh(latest, feature_surprise(features, latest, hedge.reference), blame=0)
    erased = accuracy(original, labels) - accuracy(corrected, labels)
    assert erased > 0.3
    assert (
        accuracy(original, labels) - accuracy(hedge.apply(corrected, original), labels) < erased / 2
    )


def test_answers_of_many_classes_leave_the_original_little_say_however_surprised_the_features():
    labels, hedge = torch.arange(IMAGES) % 12, hedge_of(1000)
    original, corrected = logits_for(labels, 1000, 1, 0, 0), logits_for(labels, 1000, 8, 0, 1)
    hedge.observe(corrected, original, original["class"], SCENES)
    hedge.weigh(corrected["class"][-WINDOW:], torch.tensor(1000.0), blame=1)
    assert 0 < hedge.share < 1 / 3


def test_an_equal_has_no_say_while_a_bias_may_be_all_that_is_left():
    labels = torch.arange(IMAGES) % 50
    original, corrected = logits_for(labels, 50, 3, 0, 0), logits_for(labels, 50, 3, 0, 1)
    hedged = hedged_by(hedge_of(50), corrected, original, blame=1)
    torch.testing.assert_close(hedged["class"].softmax(1), corrected["class"].softmax(1))


@pytest.mark.parametrize("batch", [1, IMAGES])
def test_an_original_with_one_answer_for_all_has_no_say_though_some_bias_survives(batch):
    labels, hedge = torch.arange(IMAGES) % 4, hedge_of(4)
    original, corrected = logits_for(labels, 4, 1, 20, 0), logits_for(labels, 4, 2, 1, 1)
    for part in torch.arange(IMAGES).split(batch):
        new, old = ({"class": logits["class"][part]} for logits in (corrected, original))
        hedged = hedged_by(hedge, new, old, SCENES[part.numpy()])
        torch.testing.assert_close(hedged, new, atol=0.01, rtol=0)


@pytest.mark.parametrize("classes", [20, 58, 1000])
def test_an_original_that_is_as_informative_evens_out_the_errors_that_correcting_added(classes):
    labels, hedge = torch.arange(IMAGES) % classes, hedge_of(classes)
    original, corrected = (logits_for(labels, classes, np.log10(classes) + 1, 0, s) for s in (0, 1))
    hedged = hedged_by(hedge, corrected, original)
    assert accuracy(hedged, labels) > accuracy(corrected, labels) + 0.03
    assert hedge.needs_original(corrected["class"])


def test_an_original_that_the_shift_has_blunted_is_spared_its_pass():
    labels, hedge = torch.arange(IMAGES) % 50, hedge_of(50)
    original, corrected = logits_for(labels, 50, 1, 0, 0), logits_for(labels, 50, 4, 0, 1)
    assert hedge.needs_original(corrected["class"])
    hedged = hedged_by(hedge, corrected, original)
    torch.testing.assert_close(hedged, corrected)
    assert not hedge.needs_original(corrected["class"])


def test_repeated_frames_are_no_evidence():
    hedge, logits = hedge_of(3), logits_for(torch.zeros(IMAGES).long(), 3, 2, 0, 0)
    hedged_by(hedge, logits, logits, ~SCENES)
    assert hedge.share == 0
    hedged_by(hedge, logits, logits)
    assert hedge.share > 1 / 2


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
    hedge.share = 1 / 2
    hedge.fold_into(corrected, original)
    torch.testing.assert_close(norm.running_mean, torch.full((3,), 1.5))
