"""Give images another mean colour and power spectrum, such as the reference's.

One linear filter for the whole target undoes much of its noise, blur, haze or colour cast. It acts
on the pixels, so it suits any network, and it hardly depends on the mix of classes.

The waves are those of the discrete cosine transform. Fourier's would join an image's opposite
edges, and that seam hides how little detail a blurred image has.
"""

import torch
from torch import Tensor
from torch.nn.functional import normalize

OPPONENT = normalize(torch.tensor([[1.0, 1, 1], [1, 0, -1], [1, -2, 1]]))
"""An orthonormal basis of brightness and two hues, which vary more independently than RGB."""
COLOURS = 3
"""So many of the first columns of `image_spectra` are the mean colour."""
FAINTEST_POWER = 1e-5
"""About that of rounding to 8 bits, which a filter should not amplify."""


def mean_colour(images: Tensor) -> Tensor:
    """(3, 1, 1), of float (N, 3, H, W) images on the CPU."""
    return images.mean((0, 2, 3))[:, None, None]


def power_spectrum(images: Tensor) -> Tensor:
    """(3, rings): the mean power of each opponent channel, at each radial frequency."""
    return _power(_transform(images - mean_colour(images)), _rings(images)).mean(0)


def restored(images: Tensor, colour: Tensor, power: Tensor) -> Tensor:
    """The images with this `mean_colour` and `power_spectrum`, but for clipping."""
    waves, rings = _transform(images - mean_colour(images)), _rings(images)
    gains = ((power + FAINTEST_POWER) / (_power(waves, rings).mean(0) + FAINTEST_POWER)).sqrt()
    return (_inverse(waves * gains[:, rings]) + colour).clamp(0, 1)


def image_spectra(images: Tensor) -> Tensor:
    """A row for each image: its mean colour, and then the log amplitudes of its own spectrum."""
    colours = images.mean((2, 3), keepdim=True)
    power = _power(_transform(images - colours), _rings(images))
    return torch.cat([colours.flatten(1), (power + FAINTEST_POWER).log().flatten(1) / 2], 1)


def with_spectra_moved(images: Tensor, moves: Tensor) -> Tensor:
    """The images with these rows added to their `image_spectra`, but for clipping."""
    colours = images.mean((2, 3), keepdim=True)
    gains = moves[:, COLOURS:].exp().unflatten(1, (3, -1))[:, :, _rings(images)]
    filtered = _inverse(_transform(images - colours) * gains)
    return (filtered + colours + moves[:, :COLOURS, None, None]).clamp(0, 1)


def _transform(images: Tensor) -> Tensor:
    rows, columns = (_cosines(side).to(images) for side in images.shape[2:])
    return rows @ torch.einsum("oc,nchw->nohw", OPPONENT.to(images), images) @ columns.T


def _inverse(waves: Tensor) -> Tensor:
    rows, columns = (_cosines(side).to(waves) for side in waves.shape[2:])
    return torch.einsum("oc,nohw->nchw", OPPONENT.to(waves), rows.T @ waves @ columns)


def _cosines(side: int) -> Tensor:
    """The transform's orthonormal matrix. Row k has k half cycles."""
    steps = torch.arange(side, dtype=torch.float64)
    return normalize((torch.pi * torch.outer(steps, steps + 0.5) / side).cos())


def _rings(images: Tensor) -> Tensor:
    """Each wave's frequency, in whole cycles across the image."""
    height, width = images.shape[2:]
    down, across = (torch.arange(side) / (2 * side) for side in (height, width))
    return (height * torch.hypot(down[:, None], across)).round().long()


def _power(waves: Tensor, rings: Tensor) -> Tensor:
    """(N, 3, rings). A CPU does the sums, as a GPU's would round differently in each run."""
    counts = rings.flatten().bincount().clamp_min(1)
    power = waves.square().flatten(2).cpu()
    sums = power.new_zeros(*power.shape[:2], len(counts))
    return (sums.index_add_(2, rings.flatten(), power) / counts).to(waves.device)
