"""What the repairs, and `auto`, keep of the source. It is read in one pass."""

from math import isqrt

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, one_hot

from zoo import Labelled, Model
from zoo_builtin.nn.moments import class_moments
from zoo_builtin.stats.image_statistics import Looks

REPLAY_PIXELS = 2**20
LARGEST_MAP = 2**14
LATE_STAGES = 2


def stage_outputs(model: Model, images: Tensor) -> list[Tensor]:
    """Each stage's output."""
    outputs = [images]
    for stage in range(len(model.stages)):
        outputs.append(model.features(outputs[-1], stage, stage + 1))
    return outputs[1:]


def flat(x: Tensor) -> Tensor:
    """One row for each image. A large map is pooled first."""
    if x.dim() == 4 and x[0].numel() > LARGEST_MAP:
        x = adaptive_avg_pool2d(x, max(isqrt(LARGEST_MAP // x.shape[1]), 1))
    return x.flatten(1)


def describe_source(model: Model, source: Labelled) -> dict[str, Tensor]:
    """Its looks, moments, features and labels, the late stages' class means, and a few images."""
    classes, sums, features = len(model.classes["class"]), dict[str, Tensor](), []

    def run(part: Labelled) -> None:
        members = one_hot(part.labels["class"], classes).float()
        outputs = stage_outputs(model, part.batch.images)
        found = {
            f"maps/{s}": torch.stack([x.sum(0), x.square().sum(0)])
            for s, x in enumerate(map(flat, outputs))
        }
        for stage in range(len(outputs))[-LATE_STAGES:]:
            rows = flat(outputs[stage])
            found[f"means/{stage}"] = members.T @ rows
            found[f"variance/{stage}"] = (rows - rows.mean(0)).square().mean(1).sum()
        sums.update({name: sums.get(name, 0) + value for name, value in found.items()})
        features.append(outputs[-1])

    stored = class_moments(model, source, run) | Looks.of(source).stored()
    sizes = source.labels["class"].bincount(minlength=classes).clamp_min(1)[:, None]
    stored |= {
        n: own / (sizes if n.startswith("means") else len(source)) for n, own in sums.items()
    }
    stored |= {f"labels/{head}": labels for head, labels in source.labels.items()}
    replayed = source.batch[: min(max(REPLAY_PIXELS // model.size**2, 32), 256)].images
    return stored | {"features": torch.cat(features), "replay": (replayed * 255).round().byte()}
