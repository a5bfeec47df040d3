"""`auto` on a whole folder, for a model that has learned its classes."""

import numpy as np
import pytest
import torch

from zoo import Target
from zoo_builtin.methods.auto.method import Auto
from zoo_builtin.methods.auto.strong_views import strong_views, tolerates_recolouring
from zoo_builtin.methods.offline.base import crop_and_flip
from zoo_builtin.stats.second_view import tolerates_mirror

CLUSTERS = "trained the model on their clusters"


@pytest.fixture(scope="module")
def fit(learned, learned_source):
    options = Auto(whole_target=True)
    calibration = options.calibrate(learned, learned_source)

    def fit(target):
        torch.manual_seed(0)
        method = options.begin(learned, calibration)
        method.fit(Target(stream=target.batch))
        assert method.trains_for_consistency == (CLUSTERS in method.explain())
        answers = method.export()(target.batch.images)["class"].argmax(1)
        return (answers == target.labels["class"]).float().mean().item(), method.explain()

    return fit


def test_it_gains_over_the_targets_statistics_alone(fit, accuracy_of, shifted_digits):
    accuracy, explanation = fit(shifted_digits("recoloured")[200:])
    assert accuracy > accuracy_of("adabn", "recoloured") + 0.05 and CLUSTERS in explanation


def test_a_third_of_the_classes_is_not_split_into_all(fit, shifted_digits):
    target = shifted_digits("faint")
    target = target[np.flatnonzero(target.labels["class"] < 3)]
    before = (target.batch.logits["class"].argmax(1) == target.labels["class"]).float().mean()
    accuracy, explanation = fit(target)
    assert accuracy > before and CLUSTERS not in explanation


def test_digits_are_not_mirrored_and_symmetric_images_may_be(learned, shifted_digits):
    digits = shifted_digits("clean").batch[:128].images
    for images, expected in ((digits, False), (digits.maximum(digits.flip(-1)), True)):
        assert tolerates_mirror(learned, images, learned(images)["class"].argmax(1)) is expected


def test_images_may_be_recoloured_unless_some_head_goes_by_colour():
    torch.manual_seed(0)
    images = torch.rand(128, 3, 1, 1).expand(-1, -1, 28, 28)

    def by_brightness(images):
        level = images.mean((1, 2, 3))
        return {"class": torch.stack([level, 1 - level], 1)}

    def by_hue_too(images):
        return by_brightness(images) | {"colour": images.mean((2, 3))}

    assert tolerates_recolouring(by_brightness, images, by_brightness(images))
    assert not tolerates_recolouring(by_hue_too, images, by_hue_too(images))
    views = strong_views(images, mirror=True, recolour=False)
    torch.testing.assert_close(views, images)


def test_jitter_keeps_the_shape_of_images_that_are_not_square():
    assert crop_and_flip(torch.rand(2, 3, 28, 56), flip=True).shape == (2, 3, 28, 56)


@pytest.mark.parametrize("mirror", [False, True])
def test_strong_views_differ_but_swap_sides_only_if_they_may_mirror(mirror):
    torch.manual_seed(0)
    images = torch.linspace(0.2, 0.6, 56).expand(200, 3, 28, 56)
    views = strong_views(images, mirror=mirror)
    assert views.shape == images.shape and views.min() >= 0 and views.max() <= 1
    assert len(views.mean((1, 2, 3)).unique()) == len(views)
    left, right = (half.mean((1, 2, 3)) for half in views.chunk(2, 3))
    assert (left > right).float().mean().item() == pytest.approx(0.5 * mirror, abs=0.1)
