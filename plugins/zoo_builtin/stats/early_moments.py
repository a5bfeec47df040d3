"""Give a convolutional network's first stages the reference's moments, without changing it.

Their units answer to colour and texture, so unlike later ones they hardly depend on the mix of
classes. A network without batch normalisation is left alone: transformers gain nothing by this.
"""

import torch
from torch import Tensor

from zoo import Model, batch_norms

EARLY = 3
"""One in so many stages counts as early."""
IMAGES_A_PASS = 64
VARIANCE_FLOOR = 0.01
"""As a share of the mean variance. It keeps a silent channel from being amplified."""


@torch.no_grad()
def early_moments(model: Model, images: Tensor) -> Tensor:
    """(2, channels), on the CPU: the mean and variance of each early stage's output, in turn."""
    found = []
    for x in _parts(model, images):
        columns = [x.new_zeros(2, 0)]
        for stage in range(_early_stages(model)):
            x = model.features(x, stage, stage + 1)
            columns += [_moments(x)] if x.dim() == 4 else []
        found.append(torch.cat(columns, 1).float().cpu())
    return torch.stack(found).mean(0)


@torch.no_grad()
def corrected_features(model: Model, images: Tensor, moments: Tensor) -> Tensor:
    """On the CPU, from a pass in which those outputs are scaled and shifted to these moments."""
    early, found = _early_stages(model), []
    for x in _parts(model, images):
        rest = moments.to(x.device)
        for stage in range(early):
            x = model.features(x, stage, stage + 1)
            if x.dim() == 4:
                x, rest = _matched(x, rest[:, : x.shape[1]]), rest[:, x.shape[1] :]
        found.append(model.features(x, early).float().cpu())
    return torch.cat(found)


def _early_stages(model: Model) -> int:
    return model.stage_count // EARLY if batch_norms(model) else 0


def _parts(model: Model, images: Tensor) -> list[Tensor]:
    """Of about equal size, as each is corrected by its own moments."""
    return list(images.to(model.device).tensor_split(-(-len(images) // IMAGES_A_PASS)))


def _moments(x: Tensor) -> Tensor:
    variance, mean = torch.var_mean(x.float(), (0, 2, 3), correction=0)
    return torch.stack([mean, variance])


def _matched(x: Tensor, usual: Tensor) -> Tensor:
    mean, variance = _moments(x)[..., None, None]
    usual_mean, usual_variance = usual[..., None, None]
    floor = VARIANCE_FLOOR * usual_variance.mean() + 1e-12
    scale = ((usual_variance + floor) / (variance + floor)).sqrt()
    return ((x - mean) * scale + usual_mean).to(x.dtype)
