"""Correct only the classifier, from source images that are restyled like the stream.

Restoring moments harms many transformers. This leaves the body alone. It learns from pairs of a
clean and a restyled image, so it does not take the stream to have the source's mix of classes.
"""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, cosine_similarity, one_hot

from zoo import Model, Source
from zoo_builtin.nn.heads import bias_of, classifier, penultimate
from zoo_builtin.nn.moments import restore_moments
from zoo_builtin.nn.norms import batch_norms
from zoo_builtin.stats.rehearsal import rehearsal_size
from zoo_builtin.stats.restyle import Style, restyle
from zoo_builtin.stats.source_summary import SourceSummary, balanced
from zoo_builtin.stats.stored import flattened, group_of

CHUNK = 64
FEWEST_SCENES = 8
"""With fewer, the stream's style is not known."""
RIDGE = 1.0
"""Times the mean squared length of the centred features."""
CLASS_SHARE = 0.3
"""An image's aim is its clean logits, moved this far to the mean of its class's."""
CLASS_DIRECTIONS = 32
"""At most this many directions between the classes are left out when shifts are compared."""
UNLIKE = 0.4
ALIKE = 0.6
"""Between these cosines of the rehearsal's shift to the stream's, the correction fades in."""
TRIAL_IMAGES = 48
TOLERATED_LOSS = 0.05


@torch.no_grad()
def tolerates_moments(model: Model, source: Source, summary: SourceSummary) -> bool:
    """Whether restoring moments helps on noisy, blurred and faint validation images.

    Batch normalisation is made for it, and is not tried.
    """
    if batch_norms(model.body):
        return True
    if not summary.moments:
        return False
    trial, gains = source.validation[:TRIAL_IMAGES], []
    x, labels = trial.batch.images, trial.labels["class"]
    mix = one_hot(labels, len(model.classes["class"])).float().mean(0)
    reach, corrected = max(model.size // 48, 1), deepcopy(model)
    noisy = (x + 0.1 * torch.randn_like(x)).clamp(0, 1)
    blurred = avg_pool2d(x, 2 * reach + 1, 1, reach, count_include_pad=False)
    for images in (noisy, blurred, x.lerp(x.mean((2, 3), keepdim=True), 0.75)):
        after = restore_moments(corrected, model, summary.moments, images, mix)
        hits = [(z["class"].argmax(1) == labels).float().mean() for z in (after, model(images))]
        gains.append((hits[0] - hits[1]).item())
    return min(gains) >= -TOLERATED_LOSS and sum(gains) >= 0


def calibrate_head(model: Model, source: Source, summary: SourceSummary) -> dict[str, Tensor]:
    """Training images to rehearse on, and where the source's features lie."""
    sample = balanced(source.train, rehearsal_size(model))
    style, features = Style.of(sample.batch.images), summary.features.flatten(1)
    means = _class_means(features, summary.labels["class"])[summary.labels["class"].unique()].cpu()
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
        typical = _class_means(everything[head], summary.labels[head], logits.shape[1])
        aims[head] = logits.lerp(typical[sample.labels[head]], CLASS_SHARE)
    return flattened(head=stored, aims=aims)


class RehearsedHead:
    """The rehearsal for one segment of the stream. It grows as the segment does."""

    def __init__(self, model: Model, calibration: Mapping[str, Tensor]) -> None:
        self.model, self.heads = model, deepcopy(model.heads)
        for layer in map(classifier, self.heads.values()):
            if isinstance(layer, nn.Linear):
                bias_of(layer)  # A correction needs one.
        self.stored, self.aims = group_of(calibration, "head"), group_of(calibration, "aims")
        self.restart()

    def restart(self) -> None:
        """Begin a new segment."""
        self.restyled = self.stored["features"][:0]
        """The features of the first of the stored images, in the segment's style."""
        self.total = torch.zeros_like(self.stored["centre"])
        self.scenes = self.frames = 0
        self.strength = 0.0

    def observe(self, features: Tensor, frames: int) -> None:
        """Take in the features of new scenes, which had this many frames together."""
        self.total = self.total + features.flatten(1).sum(0)
        self.scenes, self.frames = self.scenes + len(features), self.frames + frames

    @torch.no_grad()
    def correct(self, corrected: Model, images: Tensor) -> None:
        """Give `corrected` heads for images like these."""
        corrected.heads.load_state_dict(self.heads.state_dict())
        if self.scenes < FEWEST_SCENES:
            return
        # One rehearsed image for each of the stream's, so that it costs at most one more pass.
        due = self.stored["images"][len(self.restyled) : max(self.frames, CHUNK)]
        if len(due):
            source = Style(self.stored["mean"].cpu(), self.stored["power"].cpu())
            fresh = restyle(due / 255, source, Style.of(images))
            self.restyled = torch.cat(
                [self.restyled, *map(self.model.features, fresh.split(CHUNK))]
            )
        self.strength = self._faithfulness()
        for name, head in corrected.heads.items():
            if isinstance(layer := classifier(head), nn.Linear):
                x = penultimate(head, corrected.neck(self.restyled))
                weight, bias = _ridge(x, self.aims[name][: len(x)] - layer(x))
                layer.weight.add_(self.strength * weight)
                layer.bias.add_(self.strength * bias)

    def _faithfulness(self) -> float:
        """From 0 to 1: whether the stream's mean feature moved as the rehearsal's did, and as far.

        The directions between the classes are left out, as another mix moves it along those.
        """
        between, clean = self.stored["between"], self.stored["features"][: len(self.restyled)]
        means = (self.restyled - clean).flatten(1).mean(0), self.total / self.scenes
        shifts = torch.stack([means[0], means[1] - self.stored["centre"]])
        rehearsed, actual = shifts - shifts @ between.T @ between
        reach = actual @ rehearsed / rehearsed.square().sum().clamp_min(1e-12)
        likeness = (cosine_similarity(actual, rehearsed, 0) - UNLIKE) / (ALIKE - UNLIKE)
        return (reach.clamp(0, 1) * likeness.clamp(0, 1)).item()

    def explain(self) -> str:
        """What it did for the latest segment."""
        text = "Restoring moments does not suit this model, as a trial on source images showed."
        if not self.strength:
            return f"{text} No rehearsal matched the latest images, so it corrected nothing."
        return (
            f"{text} It refitted the classifier to {len(self.restyled)} source images restyled "
            f"like the latest ones, and applied {self.strength:.0%} of the change, by how well the "
            "two sets' features agreed."
        )

    def state_dict(self) -> dict[str, Any]:
        """All but the corrected heads."""
        return {
            "restyled": self.restyled.clone(),
            "total": self.total,
            "counts": [self.scenes, self.frames],
            "strength": self.strength,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The inverse of `state_dict`."""
        self.restyled, self.total, self.strength = (
            state[key] for key in ("restyled", "total", "strength")
        )
        self.scenes, self.frames = state["counts"]


def _class_means(rows: Tensor, labels: Tensor, classes: int = -1) -> Tensor:
    members = one_hot(labels, classes).to(rows)
    return members.T @ rows / members.sum(0).clamp_min(1)[:, None]


def _ridge(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """The weight and bias of a ridge regression from x to y, solved in its dual form."""
    centred = x - x.mean(0)
    gram = (centred @ centred.T).cpu().double()
    gram += (RIDGE * gram.diagonal().mean() + 1e-12) * torch.eye(len(x))
    weight = torch.linalg.solve(gram, (y - y.mean(0)).cpu().double()).float().to(x).T @ centred
    return weight, y.mean(0) - weight @ x.mean(0)
