"""Make source images look like the target's, so that a question has a labelled answer.

It imitates blur, noise, and changes of contrast and colour. It cannot imitate a sketch.
"""

from typing import NamedTuple

import torch
from torch import Tensor

TOLERANCE = 1.25
"""Powers within this ratio count as equal, as other content alone moves them that far."""
OPPONENT = ((3**-0.5,) * 3, (2**-0.5, -(2**-0.5), 0.0), (6**-0.5, 6**-0.5, -2 * 6**-0.5))
"""An orthonormal basis of colours: grey, red against green, and yellow against blue."""


class Style(NamedTuple):
    """How a set of images looks, in opponent colours."""

    mean: Tensor
    """(3, 1, 1): the mean colour."""
    power: Tensor
    """(3, H, W // 2 + 1): the mean power spectrum."""

    @classmethod
    def of(cls, images: Tensor) -> "Style":
        """Of (N, 3, H, W) images in [0, 1]."""
        meter = StyleMeter()
        meter.add(images)
        return meter.style()


class StyleMeter:
    """Measures the style of images that come a batch at a time."""

    def __init__(self) -> None:
        self.count, self._pixels = 0, 0
        self._colours = self._power = torch.zeros(())

    def add(self, images: Tensor) -> None:
        """Take in (N, 3, H, W) images in [0, 1]."""
        x = _opponent(images.float().cpu())
        self.count, self._pixels = self.count + len(x), x[0, 0].numel()
        self._colours = self._colours + x.mean((2, 3), keepdim=True).sum(0)
        self._power = self._power + torch.fft.rfft2(x, norm="ortho").abs().square().sum(0)

    def style(self) -> Style:
        """That of all the images so far."""
        mean, power = self._colours / self.count, self._power / self.count
        power[:, :1, :1] -= self._pixels * mean.square()  # The constant term, about the mean.
        return Style(mean, power.clamp_min(0))


def restyle(images: Tensor, source: Style, target: Style, *, white: bool = False) -> Tensor:
    """The images, with the target's mean colour and power spectrum.

    At each frequency, with powers Ps and Pt, they are scaled by sqrt(min(1, Pt / Ps)), and get
    Gaussian noise of power max(0, Pt - Ps). Much of it at low frequencies would paint over the
    content: `white` caps it at its median over the frequencies.
    """
    x = _opponent(images.float().cpu()) - source.mean
    gain = (TOLERANCE * (target.power + 1e-9) / (source.power + 1e-9)).clamp_max(1).sqrt()
    amplitude = (target.power - TOLERANCE * source.power).clamp_min(0).sqrt()
    if white:
        amplitude = amplitude.minimum(amplitude.flatten(1).median(1).values[:, None, None])
    noise = torch.randn(x.shape, generator=torch.Generator().manual_seed(0))
    spectrum = gain * torch.fft.rfft2(x) + amplitude * torch.fft.rfft2(noise)
    x = torch.fft.irfft2(spectrum, x.shape[2:]) + target.mean
    return torch.einsum("oc,nohw->nchw", torch.tensor(OPPONENT), x).clamp(0, 1).to(images)


def _opponent(images: Tensor) -> Tensor:
    return torch.einsum("oc,nchw->nohw", torch.tensor(OPPONENT), images)
