"""`auto` on streams in which each image has its own shift."""

import numpy as np
import pytest
import torch
from torch.nn.functional import interpolate

from zoo_builtin.methods.auto.equaliser import Equaliser
from zoo_builtin.stats.pixel_reference import PixelReference, with_frames
from zoo_builtin.stats.spectrum import image_spectra, with_spectra_moved


@pytest.fixture(scope="module")
def clouds():
    generator = torch.Generator().manual_seed(0)
    coarse, fine = (torch.rand(428, 3, side, side, generator=generator) for side in (4, 16))
    return sum(interpolate(x, (32, 32), mode="bilinear") for x in (0.7 * coarse, 0.3 * fine))


@pytest.fixture(scope="module")
def reference(clouds):
    measured = with_frames(clouds[:300], torch.Generator().manual_seed(0))
    return PixelReference.of(measured, np.arange(300) % 3)


def faded(images):
    return 0.4 + 0.2 * images


def test_a_move_of_the_spectra_is_a_filter_for_each_image(clouds):
    images = clouds[:2, :, :, :24]
    moves = torch.zeros_like(image_spectra(images))
    moves[1, :3], moves[1, 3:] = 0.1, np.log(0.5)
    mean = images[1].mean((1, 2), keepdim=True)
    expected = torch.stack([images[0], (images[1] + mean) / 2 + 0.1])
    torch.testing.assert_close(with_spectra_moved(images, moves), expected)


def test_images_of_one_shift_pass_untouched(clouds, reference):
    images = faded(clouds[300:])
    assert Equaliser(reference).apply(images, np.ones(128, bool)) is images


@pytest.mark.parametrize("size", [1, 32])
def test_faded_images_among_clean_ones_get_their_contrast_back(clouds, reference, size):
    clean, equaliser = clouds[300:], Equaliser(reference)
    mixed = torch.where(torch.arange(128)[:, None, None, None] % 2 == 1, faded(clean), clean)
    found = torch.cat([equaliser.apply(part, np.ones(size, bool)) for part in mixed.split(size)])
    contrast = (found.std((2, 3)) / clean.std((2, 3)))[64:]
    assert contrast[::2].mean() == pytest.approx(1, abs=0.15)
    assert contrast[1::2].mean() == pytest.approx(1, abs=0.25)


def test_it_goes_on_from_its_state(clouds, reference):
    mixed = torch.stack([clouds[300:348], faded(clouds[348:396])], 1).flatten(0, 1)
    first, second = Equaliser(reference), Equaliser(reference)
    first.apply(mixed[:88], np.ones(88, bool))
    second.load_state_dict(first.state_dict())
    one, other = (own.apply(mixed[88:], np.ones(8, bool)) for own in (first, second))
    assert one.equal(other) and not one.equal(mixed[88:])
