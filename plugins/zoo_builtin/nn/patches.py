"""The parts of images that excite given units most."""

import torch
from torch import Tensor, nn

from zoo_builtin.nn.units import Units, watching

SIDE = 28
CHUNK = 32


def strongest_patches(
    model: nn.Module, units: Units, chosen: dict[str, Tensor], images: Tensor
) -> dict[str, Tensor]:
    """For each layer's chosen units, a uint8 (28, 28, 3) picture of the best receptive field."""
    peaks: dict[str, Tensor] = {}

    def see(name: str, output: Tensor) -> None:
        samples = units[name].samples(output)[:, chosen[name]]
        peaks[name] = samples.view(len(batch), -1, len(chosen[name])).amax(1)

    watched, found = {name: units[name] for name in chosen}, []
    with watching(watched, see, activated=False, detached=False):
        with torch.no_grad():
            for batch in images.split(CHUNK):
                model(batch)
                found.append(dict(peaks))
        patches = {}
        for name in chosen:
            batch = images[torch.cat([part[name] for part in found]).argmax(0)].requires_grad_()
            with torch.enable_grad():
                model(batch)
                # A receptive field is wherever the gradient reaches.
                (reach,) = torch.autograd.grad(peaks[name].diagonal().sum(), batch)
            pairs = zip(batch.detach(), reach.abs().sum(1) > 0, strict=True)
            patches[name] = torch.stack([_crop(image, field) for image, field in pairs])
    return patches


def _crop(image: Tensor, field: Tensor) -> Tensor:
    if field.any():
        (top, left), (bottom, right) = field.nonzero().amin(0), field.nonzero().amax(0)
        image = image[:, top : bottom + 1, left : right + 1]
    resized = nn.functional.interpolate(image[None], (SIDE, SIDE))[0]
    return (255 * resized).byte().permute(1, 2, 0)
