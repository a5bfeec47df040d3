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


def test_the_filter_undoes_a_loss_of_contrast(images):
    again = restored(images / 4 + 0.5, mean_colour(images), power_spectrum(images))
    torch.testing.assert_close(again, images, atol=0.02, rtol=0)


def test_the_filter_takes_out_noise(images):
    noisy = images + 0.3 * torch.randn(images.shape, generator=torch.Generator().manual_seed(0))
    again = restored(noisy, mean_colour(images), power_spectrum(images))
    assert (again - images).square().mean() < (noisy - images).square().mean() / 2


def test_early_moments_bring_answers_back(learned, images):
    faint, clean = images / 4 + 0.5, learned(images)["class"].argmax(1)
    features = corrected_features(learned, faint, early_moments(learned, images))
    before, after = (
        own["class"].argmax(1) == clean for own in (learned(faint), learned.classify(features))
    )
    assert after.float().mean() > before.float().mean() + 0.2


def test_one_blank_image_stays_finite(learned, images):
    blank = restored(torch.zeros_like(images[:1]), mean_colour(images), power_spectrum(images))
    assert corrected_features(learned, blank, early_moments(learned, images)).isfinite().all()


def test_among_many_classes_no_image_confirms_its_own_answer():
    logits, answers = 7 * torch.eye(1000)[:200], torch.arange(200)
    beliefs = infer(logits, 1, torch.full((1000,), 1e-3), 0, lambda mix: 0 * mix)
    confidence = logits.softmax(1)[0, 0].item()
    assert chances(beliefs, answers).mean().item() == pytest.approx(confidence, abs=0.03)
