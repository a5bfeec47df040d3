"""Held-out source images, restyled like the target: a labelled stand-in for it."""

from collections.abc import Mapping

import torch
from torch import Tensor

from zoo import Model, Source
from zoo_builtin.stats.restyle import Style, restyle

MOST_PIXELS = 2**22
FEWEST_IMAGES = 128
MOST_IMAGES = 256
"""It rehearses on as many images as have those pixels, within these bounds."""
CHUNK = 64


def rehearsal_size(model: Model) -> int:
    """How many images a rehearsal of this model takes."""
    return min(max(MOST_PIXELS // model.size**2, FEWEST_IMAGES), MOST_IMAGES)


def calibrate_rehearsal(model: Model, source: Source) -> dict[str, Tensor]:
    """The images, with their labels, their features and the source's style."""
    count = rehearsal_size(model)
    held_out, style = source.validation[:count], Style.of(source.train.batch[:count].images)
    return {
        "rehearsal/images": (255 * held_out.batch.images).round().byte(),
        "rehearsal/labels": held_out.labels["class"],
        "rehearsal/features": held_out.batch.features,
        "rehearsal/mean": style.mean,
        "rehearsal/power": style.power,
    }


@torch.no_grad()
def rehearse(
    model: Model, stored: Mapping[str, Tensor], target: Style, *, white: bool = False
) -> Tensor:
    """The model's features of those images, in the target's style."""
    source = Style(stored["rehearsal/mean"].cpu(), stored["rehearsal/power"].cpu())
    images = restyle(stored["rehearsal/images"] / 255, source, target, white=white)
    return torch.cat([model.features(part) for part in images.split(CHUNK)])
