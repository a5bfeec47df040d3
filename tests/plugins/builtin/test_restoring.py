"""The restored images that give the estimator its second opinion."""

import pytest
import torch

from zoo_builtin.stats.beliefs import chances, infer
from zoo_builtin.stats.early_moments import corrected_features, early_moments
from zoo_builtin.stats.spectrum import mean_colour, power_spectrum, restored


@pytest.fixture
def images(shifted_digits):
    return shifted_digits("clean").batch[:64].images


def test_the_references_own_images_are_left_as_they_are(learned, images):
    again = restored(images, mean_colour(images), power_spectrum(images))
    torch.testing.assert_close(again, images, atol=1e-4, rtol=0)
    features = corrected_features(learned, images, early_moments(learned, images))
    torch.testing.assert_close(features, learned.features(images), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("shift", ["faint", "blurred"])
def test_the_filter_undoes_most_of_a_linear_shift(images, shifted_digits, shift):
    shifted = shifted_digits(shift).batch[:64].images
    again = restored(shifted, mean_colour(images), power_spectrum(images))
    assert (again - images).square().mean() < (shifted - images).square().mean() / 2


def test_early_moments_bring_the_features_back(learned, images, shifted_digits):
    faint, clean = shifted_digits("faint").batch[:64].images, learned.features(images)
    features = corrected_features(learned, faint, early_moments(learned, images))
    assert (features - clean).norm() < (learned.features(faint) - clean).norm() / 2


def test_one_blank_image_stays_finite(learned, images):
    blank = restored(torch.zeros_like(images[:1]), mean_colour(images), power_spectrum(images))
    assert corrected_features(learned, blank, early_moments(learned, images)).isfinite().all()


def test_among_many_classes_no_image_confirms_its_own_answer():
    logits, answers = 7 * torch.eye(1000)[:200], torch.arange(200)
    beliefs = infer(logits, 1, torch.full((1000,), 1e-3), 0, torch.zeros_like)
    assert chances(beliefs, answers).mean() == pytest.approx(logits.softmax(1)[0, 0], abs=0.02)
