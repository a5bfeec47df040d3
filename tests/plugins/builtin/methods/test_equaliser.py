"""The filter that `auto` puts in front of the network."""

import numpy as np
import pytest
import torch
from torch.nn.functional import interpolate

from zoo_builtin.methods.auto.equaliser import STRENGTH, Equaliser
from zoo_builtin.stats.pixel_reference import PixelReference, with_frames
from zoo_builtin.stats.spectrum import (
    FAINTEST_POWER,
    image_spectra,
    power_spectrum,
    with_spectra_moved,
)


@pytest.fixture(scope="module")
def clouds():
    generator = torch.Generator().manual_seed(0)
    coarse, fine = (torch.rand(428, 3, side, side, generator=generator) for side in (4, 16))
    return sum(interpolate(x, (32, 32), mode="bilinear") for x in (0.7 * coarse, 0.3 * fine))


@pytest.fixture(scope="module")
def reference(clouds):
    measured = with_frames(clouds[:300], torch.Generator().manual_seed(0))
    pixels = PixelReference.of(measured, np.arange(300) % 3)
    spectra = image_spectra(clouds[:300])
    return pixels.stored() | {"spectrum": torch.stack([spectra.mean(0), spectra.var(0)])}


def filtered(equaliser, images):
    equaliser.observe(images)
    return found(images) if (found := equaliser.filter()) else images


def faded(images):
    return 0.4 + 0.2 * images


def test_a_move_of_the_spectra_is_a_filter_for_each_image(clouds):
    images = clouds[:2, :, :, :24]
    moves = torch.zeros_like(image_spectra(images))
    moves[1, :3], moves[1, 3:] = 0.1, np.log(0.5)
    mean = images[1].mean((1, 2), keepdim=True)
    expected = torch.stack([images[0], (images[1] + mean) / 2 + 0.1])
    torch.testing.assert_close(with_spectra_moved(images, moves), expected)


@pytest.mark.parametrize("tint", [0, 0.2])
def test_images_with_the_usual_spectrum_pass_untouched(clouds, reference, tint):
    images = clouds[300:] + tint
    assert filtered(Equaliser(reference), images) is images


def test_images_of_one_shift_share_a_filter(clouds, reference):
    clean, equaliser = clouds[300:], Equaliser(reference)
    contrast = filtered(equaliser, faded(clean)).std((2, 3)) / clean.std((2, 3))
    assert contrast.mean() == pytest.approx(0.2 ** (1 - STRENGTH), abs=0.05)
    assert equaliser.filter().slopes is None


@pytest.mark.parametrize("side", [32, 31])
def test_a_smooth_ramp_has_no_fine_detail(side):
    """A transform that joins opposite edges would find some in the seam."""
    ramp = torch.linspace(0, 1, side).expand(1, 3, side, side)
    assert power_spectrum(ramp)[0, side // 2 :].max() < FAINTEST_POWER


@pytest.mark.parametrize("size", [1, 32])
def test_faded_images_among_clean_ones_get_their_contrast_back(clouds, reference, size):
    clean, equaliser = clouds[300:], Equaliser(reference)
    mixed = torch.where(torch.arange(128)[:, None, None, None] % 2 == 1, faded(clean), clean)
    found = torch.cat([filtered(equaliser, part) for part in mixed.split(size)])
    contrast = (found.std((2, 3)) / clean.std((2, 3)))[64:]
    assert contrast[::2].mean() == pytest.approx(1, abs=0.15)
    assert contrast[1::2].mean() == pytest.approx(1, abs=0.25)


def test_it_goes_on_from_its_state(clouds, reference):
    mixed = torch.stack([clouds[300:348], faded(clouds[348:396])], 1).flatten(0, 1)
    first, second = Equaliser(reference), Equaliser(reference)
    first.observe(mixed[:88])
    second.load_state_dict(first.state_dict())
    one, other = (filtered(own, mixed[88:]) for own in (first, second))
    assert one.equal(other) and not one.equal(mixed[88:])
