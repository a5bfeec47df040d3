"""Among many classes, two views' agreement shows a gain that the original model cannot see."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import normalize

import zoo
from zoo.data.activations import Activations
from zoo.data.batches import labelled
from zoo_builtin.monitors.accuracy_estimate import AccuracyEstimate
from zoo_builtin.stats.second_view import agreement

CLASSES, SIDE = 100, 16
TURNS, HEIGHTS = 2.4 * torch.arange(CLASSES), torch.linspace(-0.99, 0.99, CLASSES)
COLOURS = normalize(torch.stack([TURNS.cos(), TURNS.sin(), HEIGHTS.asin().tan()], 1))
"""Spread over a sphere around grey."""


def reading(side):
    """A classifier of the mean colour in the top left square of this side."""
    convolution, head = nn.Conv2d(3, 3, SIDE, bias=False), nn.Linear(3, CLASSES, bias=False)
    convolution.weight.data.zero_()[..., :side, :side] = torch.eye(3)[..., None, None] / side**2
    head.weight.data = 50 * COLOURS
    network, names = nn.Sequential(convolution, nn.Flatten(), head), map(str, range(CLASSES))
    return zoo.load(network, classes=list(names), size=SIDE, mean=[0.5] * 3, std=[0.5] * 3)


@pytest.fixture(scope="module")
def estimated(make_split):
    """The accuracies of reading a corner and the whole image, and a function to estimate them."""
    original, adapted, rng = reading(2), reading(SIDE), np.random.default_rng(0)

    def images(count, noise, brightness):
        labels = rng.permutation(count) % CLASSES
        pixels = brightness + 50 * COLOURS.numpy()[labels, None, None]
        pixels = pixels + rng.normal(0, noise, (count, SIDE, SIDE, 3))
        split = make_split({"class": labels}, pixels.clip(0, 255).astype(np.uint8))
        return labelled(split, Activations(original))

    source, target = images(600, 14, 128), images(300, 20, 131)
    calibration = AccuracyEstimate().calibrate(original, zoo.Source(source[:400], source[400:]))
    with torch.no_grad():
        logits = adapted(target.batch.images)

    def estimate(counts_views):
        monitor = AccuracyEstimate().begin(original, calibration)
        monitor.adapted, monitor.counts_views = adapted, counts_views
        monitor.observe(target.batch, logits)
        return monitor.report()

    before, after = (
        (own["class"].argmax(1) == target.labels["class"]).float().mean().item()
        for own in (target.batch.logits, logits)
    )
    return before, after, estimate


def test_a_model_that_surpasses_its_reference_is_seen_to_gain(estimated):
    before, after, estimate = estimated
    found = estimate(counts_views=True)
    assert found.gain_low > 0 and found.gain > (after - before) / 2
    assert found.accuracy == pytest.approx(after, abs=0.1)


@pytest.mark.xfail(
    strict=True, reason="This noise leaves no offset, so the original's accuracy is overrated."
)
def test_that_gain_lies_in_its_interval(estimated):
    before, after, estimate = estimated
    found, gain = estimate(counts_views=True), after - before
    assert gain > 0.3 and 0 < found.gain_low <= gain <= found.gain_high


def test_agreement_that_may_have_been_trained_does_not_count(estimated):
    before, after, estimate = estimated
    assert estimate(counts_views=False).gain < (after - before) / 2


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [([0, 1, 2], [0, 1, 2], (1, 0)), ([1, 1, 1], [1, 1, 1], (1, 1)), ([0, 1], [1, 0], (0, 1))],
)
def test_agreement_is_told_from_chance(first, second, expected):
    assert agreement(torch.eye(3)[first], torch.eye(3)[second]) == expected
