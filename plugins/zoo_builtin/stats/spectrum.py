"""Give images the reference's mean colour and power spectrum.

One linear filter for the whole target undoes much of its noise, blur, haze or colour cast. It acts
on the pixels, so it suits any network, and it hardly depends on the mix of classes.
"""

import torch
from torch import Tensor
from torch.fft import fftfreq, irfft2, rfft2, rfftfreq
from torch.nn.functional import normalize

OPPONENT = normalize(torch.tensor([[1.0, 1, 1], [1, 0, -1], [1, -2, 1]]))
"""An orthonormal basis of brightness and two hues, which vary more independently than RGB."""
FAINTEST_POWER = 1e-5
"""About that of rounding to 8 bits, which a filter should not amplify."""


def mean_colour(images: Tensor) -> Tensor:
    """(3, 1, 1), of float (N, 3, H, W) images on the CPU."""
    return images.mean((0, 2, 3))[:, None, None]


def power_spectrum(images: Tensor) -> Tensor:
    """(3, rings): the mean power of each opponent channel, at each radial frequency."""
    return _power(_transform(images), _rings(images))


def restored(images: Tensor, colour: Tensor, power: Tensor) -> Tensor:
    """The images with this `mean_colour` and `power_spectrum`, but for clipping."""
    waves, rings = _transform(images), _rings(images)
    gains = ((power + FAINTEST_POWER) / (_power(waves, rings) + FAINTEST_POWER)).sqrt()
    filtered = irfft2(waves * gains[:, rings], images.shape[2:], norm="ortho")
    return (torch.einsum("oc,nohw->nchw", OPPONENT, filtered) + colour).clamp(0, 1)


def _transform(images: Tensor) -> Tensor:
    opponent = torch.einsum("oc,nchw->nohw", OPPONENT, images - mean_colour(images))
    waves: Tensor = rfft2(opponent, norm="ortho")
    return waves


def _rings(images: Tensor) -> Tensor:
    """Each wave's frequency, in whole cycles across the image."""
    height, width = images.shape[2:]
    return (height * torch.hypot(fftfreq(height)[:, None], rfftfreq(width))).round().long()


def _power(waves: Tensor, rings: Tensor) -> Tensor:
    counts, power = rings.flatten().bincount(), waves.abs().square().mean(0).flatten(1)
    return torch.zeros(3, len(counts)).index_add_(1, rings.flatten(), power) / counts.clamp_min(1)
