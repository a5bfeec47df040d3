"""Refit a classifier to source images that are restyled like the stream.

It learns from pairs of a clean and a restyled image, so it leaves the body alone, and does not
take the stream to have the source's mix of classes.
"""

from collections import deque
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity

from zoo import Model, Source
from zoo_builtin.methods.auto.class_means import class_means
from zoo_builtin.nn.heads import penultimate
from zoo_builtin.stats.rehearsal import rehearsal_size
from zoo_builtin.stats.restyle import Style, restyle
from zoo_builtin.stats.source_summary import SourceSummary, balanced
from zoo_builtin.stats.stored import flattened, group_of

CHUNK = 64
MOST_FEATURES = 1200
"""The features of this many of a segment's latest scenes are kept."""
RIDGE = 1.0
"""Times the mean squared length of the centred features."""
CLASS_SHARE = 0.3
"""An image's aim is its clean logits, moved this far to the mean of its class's."""
CLASS_DIRECTIONS = 32
"""At most this many directions between the classes are left out when shifts are compared."""
UNLIKE = 0.4
ALIKE = 0.6
"""Between these cosines of the rehearsal's shift to the stream's, the correction fades in."""


def calibrate_head(model: Model, source: Source, summary: SourceSummary) -> dict[str, Tensor]:
    """Training images to rehearse on, and where the source's features lie."""
    sample = balanced(source.train, rehearsal_size(model))
    style, features = Style.of(sample.batch.images), summary.features.flatten(1)
    means = class_means(features, summary.labels["class"])[summary.labels["class"].unique()].cpu()
    count = min(len(means) - 1, CLASS_DIRECTIONS, means.shape[1] // 2)
    between = torch.linalg.svd(means - means.mean(0), full_matrices=False).Vh[:count]
    stored = {
        "images": (255 * sample.batch.images).round().byte(),
        "features": sample.batch.features,
        "centre": means.mean(0),
        "between": between.contiguous(),
        **style._asdict(),
    }
    aims, everything = {}, model.classify(summary.features)
    for head, logits in sample.batch.logits.items():
        typical = class_means(everything[head], summary.labels[head], logits.shape[1])
        aims[head] = logits.lerp(typical[sample.labels[head]], CLASS_SHARE)
    return flattened(head=stored, aims=aims)


class Rehearsal:
    """The rehearsal for one segment of the stream. It grows as the segment does."""

    def __init__(self, model: Model, calibration: Mapping[str, Tensor]) -> None:
        self.model = model
        self.stored, self.aims = group_of(calibration, "head"), group_of(calibration, "aims")
        self.restart()

    def restart(self) -> None:
        """Begin a new segment."""
        self.restyled = self.stored["features"][:0]
        """The features of the first of the stored images, in the segment's style."""
        self.features = deque[Tensor](maxlen=MOST_FEATURES)
        self.frames = 0

    def observe(self, features: Tensor, frames: int) -> None:
        """Take in the features of new scenes, which had this many frames together."""
        self.features.extend(features)
        self.frames += frames

    def extend(self, images: Tensor) -> None:
        """Restyle more like these: one for each of the stream's, so at most one more pass."""
        due = self.stored["images"][len(self.restyled) : max(self.frames, CHUNK)]
        if len(due):
            source = Style(self.stored["mean"].cpu(), self.stored["power"].cpu())
            fresh = restyle(due / 255, source, Style.of(images))
            self.restyled = torch.cat(
                [self.restyled, *map(self.model.features, fresh.split(CHUNK))]
            )

    def change(self, head: str, layer: nn.Linear) -> tuple[Tensor, Tensor, Tensor]:
        """What to add to the layer's weight and bias, and how far restyling moved its inputs."""
        x, clean = (
            penultimate(self.model.heads[head], self.model.neck(features))
            for features in (self.restyled, self.stored["features"][: len(self.restyled)])
        )
        weight, bias = _ridge(x, self.aims[head][: len(x)] - layer(x))
        return weight, bias, (x - clean).mean(0).float().cpu()

    def strength(self, features: Tensor) -> float:
        """From 0 to 1: whether these features' mean moved as the rehearsal's did, and as far.

        The directions between the classes are left out, as another mix moves it along those.
        """
        between, clean = self.stored["between"], self.stored["features"][: len(self.restyled)]
        means = (self.restyled - clean).flatten(1).mean(0), features.flatten(1).mean(0)
        shifts = torch.stack([means[0], means[1] - self.stored["centre"]])
        rehearsed, actual = shifts - shifts @ between.T @ between
        reach = actual @ rehearsed / rehearsed.square().sum().clamp_min(1e-12)
        likeness = (cosine_similarity(actual, rehearsed, 0) - UNLIKE) / (ALIKE - UNLIKE)
        return (reach.clamp(0, 1) * likeness.clamp(0, 1)).item()

    def state_dict(self) -> dict[str, Any]:
        """What the segment has shown."""
        features = torch.stack(list(self.features)) if self.features else self.restyled[:0].clone()
        return {"restyled": self.restyled.clone(), "features": features, "frames": self.frames}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The inverse of `state_dict`."""
        self.restart()
        self.restyled = state["restyled"]
        self.observe(state["features"], state["frames"])


def _ridge(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """The weight and bias of a ridge regression from x to y, solved in its dual form."""
    centred = x - x.mean(0)
    gram = (centred @ centred.T).cpu().double()
    gram += (RIDGE * gram.diagonal().mean() + 1e-12) * torch.eye(len(x))
    weight = torch.linalg.solve(gram, (y - y.mean(0)).cpu().double()).float().to(x).T @ centred
    return weight, y.mean(0) - weight @ x.mean(0)
