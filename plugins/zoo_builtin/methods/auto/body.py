"""Choose how much of the body gets the source's moments back: none, its early layers, or all.

Early layers respond to how images look, and late ones to what they show. So correcting the early
ones is safe under any mix of classes, and their result tells what mix the late ones should aim at.
"""

from collections.abc import Callable
from copy import deepcopy
from functools import cached_property
from math import ceil, log
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, one_hot

from zoo import Model, Source, batch_norms
from zoo_builtin.nn.moments import restore_moments, restored_features
from zoo_builtin.stats.source_summary import SourceSummary

Depth = Literal["none", "first", "early", "all"]

COMPARED_IMAGES = 64
"""Corrections are compared on this many of the latest images."""
MILD_AGREEMENT = 0.5
"""A change is mild if correcting it leaves this share of the predictions as they were."""
SLIGHT_AGREEMENT = 0.8
"""If it leaves this share, the change is slight. A video's is then left alone."""
HARMLESS_AGREEMENT = 0.95
"""If it leaves this share, the change does not matter to the model."""
CONTRAST_RATIO = 1.5
"""A model that does not tolerate moments has its first layer tried if contrast is this far off."""
DECISIVE_LEAD = 1.1
"""That correction must multiply the margin by this."""
NEGATIVE_DISTANCE = 0.5
"""Images may be negatives if inverting them shrinks their squared distance from the source so."""
TRIAL_IMAGES = 48
TOLERATED_LOSS = 0.05


class Choice(NamedTuple):
    """A correction of the body, with its evidence."""

    depth: Depth = "none"
    margins: tuple[tuple[str, float], ...] = ()
    """By depth, for those that were compared: the best logit's mean lead over the mean logit."""
    is_wide: bool = False
    """Whether the images show most classes."""
    agreement: float = 0.0
    """The share of the predictions that correcting the early layers leaves as they were."""
    is_negative: bool = False
    has_other_mix: bool = False

    @property
    def is_repeatable(self) -> bool:
        """Whether it corrects every layer for the source's mix, which needs no comparison."""
        return self.depth == "all" and self.is_wide


@torch.no_grad()
def tolerates_moments(model: Model, source: Source, summary: SourceSummary) -> bool:
    """Whether restoring moments helps on noisy, blurred and faint validation images.

    Batch normalisation is made for it, and is not tried. Nor is layer normalisation: a transformer
    may pass, and yet lose half its accuracy in another domain.
    """
    if batch_norms(model.body):
        return True
    if not summary.moments or any(
        isinstance(part, nn.LayerNorm | nn.RMSNorm) for part in model.body.modules()
    ):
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


class Body:
    """Writes corrections into the body of `corrected`, a copy of `model`."""

    def __init__(self, model: Model, corrected: Model, summary: SourceSummary, mix: Tensor) -> None:
        self.model, self.corrected, self.summary, self.source_mix = model, corrected, summary, mix
        self.layers = [name for name, _ in model.body.named_modules() if name in summary.moments]
        """The correctable ones, from the input on. A stored summary has them in no order."""
        self.choice = Choice()
        self.is_cautious = False
        """Set for a video: it shows few scenes, whose own looks must not pass for the camera's."""

    def layer_count(self, depth: Depth) -> int:
        """How many of the correctable layers a depth takes in."""
        count = len(self.summary.moments)
        return {"none": 0, "first": 1, "early": ceil(count / 2), "all": count}[depth]

    def choose(
        self,
        images: Tensor,
        original: Tensor,
        shows_most_classes: Callable[[Tensor, bool], bool],
        read_mix: Callable[[Tensor, float], Tensor | None],
    ) -> Tensor | None:
        """Correct for these images, and return their features, or None if it changes nothing.

        `original` is the source model's features of the last COMPARED_IMAGES. The functions take
        features: one with whether the change is mild, and `read_mix` with the agreement. That one
        gives None for the source's mix.
        """
        found = {"none": original, "early": self._restore("early", images)}
        if is_negative := self._may_be_negative(images):
            negative = self._restore("early", images, is_negative=True)
            is_negative = self._margin(negative) > self._margin(found["early"])
            found["early"] = negative if is_negative else self._restore("early", images)
        early = deepcopy(self.corrected.body.state_dict())
        agreement = (self._answers(original) == self._answers(found["early"])).float().mean().item()
        is_mild = agreement >= MILD_AGREEMENT
        is_wide = shows_most_classes(found["early"], is_mild)
        # Where most classes show, what looks like another mix is mostly the model's bias.
        mix = None if is_wide else read_mix(found["early"], agreement)
        is_harmless = agreement >= HARMLESS_AGREEMENT and len(original) == COMPARED_IMAGES
        is_harmless |= self.is_cautious and agreement >= SLIGHT_AGREEMENT
        if (is_wide or mix is not None or not is_mild) and not is_harmless:
            found["all"] = self._restore("all", images, mix, is_negative=is_negative)
        margins = {name: self._margin(features) for name, features in found.items()}
        depth: Depth
        if is_harmless:
            depth = "none"
        elif is_wide:  # The margin could mislead: a model that calls all one class has a large one.
            depth = "all"
        else:
            # Under a strong change the uncorrected model's margin is large, and means nothing.
            eligible = [name for name in margins if name != "none" or is_mild]
            depth = max(eligible, key=margins.__getitem__)  # type: ignore[arg-type]
        if depth != "all":
            self.corrected.body.load_state_dict(
                early if depth == "early" else self.model.body.state_dict()
            )
        self.choice = Choice(
            depth, tuple(margins.items()), is_wide, agreement, is_negative, mix is not None
        )
        return None if depth == "none" else found[depth]

    def choose_first_layer(self, images: Tensor, original: Callable[[], Tensor]) -> Tensor | None:
        """As `choose`, for a model that tolerates no more than a correction of its contrast."""
        ratio = _contrast(images) / self._source_contrast
        was_corrected, self.choice = self.choice.depth != "none", Choice()
        is_tried = bool(self.summary.moments) and abs(log(ratio)) > log(CONTRAST_RATIO)
        if is_tried:
            features = self._restore("first", images)
            margins = {"none": self._margin(original()), "first": self._margin(features)}
            is_better = margins["first"] > DECISIVE_LEAD * margins["none"]
            self.choice = Choice("first" if is_better else "none", tuple(margins.items()))
            if is_better:
                return features
        if is_tried or was_corrected:
            self.corrected.body.load_state_dict(self.model.body.state_dict())
        return None

    def repeat(self, images: Tensor) -> Tensor:
        """Make the last choice's correction for these images, and return their features."""
        return self._restore(self.choice.depth, images, is_negative=self.choice.is_negative)

    def _restore(
        self, depth: Depth, images: Tensor, mix: Tensor | None = None, *, is_negative: bool = False
    ) -> Tensor:
        base = self._negated if is_negative else self.model
        self.corrected.body.load_state_dict(base.body.state_dict())
        moments = {n: self.summary.moments[n] for n in self.layers[: self.layer_count(depth)]}
        aim = self.source_mix if mix is None else mix
        return restored_features(
            self.corrected, base, moments, images, aim, cautious=self.is_cautious
        )

    def _may_be_negative(self, images: Tensor) -> bool:
        statistics, latest = self.summary.statistics, images[-COMPARED_IMAGES:]
        own, inverted = (statistics.residual(statistics.points_of(x)) for x in (latest, 1 - latest))
        is_nearer = inverted @ inverted < NEGATIVE_DISTANCE * own @ own
        return bool(is_nearer) and _first_convolution(self.model) is not None

    @cached_property
    def _source_contrast(self) -> float:
        return _contrast(self.summary.replay / 255)

    @cached_property
    def _negated(self) -> Model:
        """It sees a negative as the model sees the image, but for an offset, which moments undo."""
        negated = deepcopy(self.model)
        if convolution := _first_convolution(negated):
            convolution.weight.neg_()
        return negated

    def _answers(self, features: Tensor) -> Tensor:
        return self.model.classify(features[-COMPARED_IMAGES:])["class"].argmax(1)

    def _margin(self, features: Tensor) -> float:
        logits = self.model.classify(features[-COMPARED_IMAGES:])["class"]
        return (logits.amax(1) - logits.mean(1)).mean().item()

    def explain(self) -> str:
        """The choice and its evidence, or nothing if there was none to make."""
        choice = self.choice
        if not choice.margins:
            return ""
        names = {"none": "no correction", "first": "the first layer", "early": "the early layers"}
        listed = ", ".join(f"{lead:.1f} with {names.get(key, key)}" for key, lead in choice.margins)
        evidence = f"The best class led by {listed}."
        if choice.depth == "none":
            return f"{evidence} It left the body alone."
        count = f"{self.layer_count(choice.depth)} of {len(self.summary.moments)} layers"
        action = f"restored the source's moments in {count}"
        if choice.depth == "all" and choice.has_other_mix:
            action += ", for the mix of classes that it found"
        if choice.is_negative:
            action = f"took the images for negatives, inverted the first layer, and {action}"
        return f"{evidence} It {action}."


def _contrast(images: Tensor) -> float:
    return images.float().std((2, 3)).mean().item() + 1e-3


def _first_convolution(model: Model) -> nn.Conv2d | None:
    """The layer that reads the pixels, if its weights are plain ones."""
    for layer in model.body.modules():
        if isinstance(layer, nn.Conv2d):
            is_plain = isinstance(layer.weight, nn.Parameter)
            return layer if is_plain and layer.in_channels == 3 else None
    return None
