"""The step that makes a network's units unsurprised. `docs/auto.md` gives the formulas."""

from copy import deepcopy
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot
from torch.nn.utils import parameters_to_vector

from zoo import Logits, Model
from zoo_builtin.methods.auto.units import Norm, UnitReference, measure_units, probed_layers
from zoo_builtin.nn.losses import likelihood_ratio
from zoo_builtin.nn.moments import restore_moments

WINDOW = 32
"""A step reads this many images: enough for a mean, and twice the steps of the usual batch."""
RATE = 0.016
"""Adam's, as a share of a normalisation's typical scale, at full surprise and WINDOW classes."""
MOMENTUM = 0.5
"""Half of Adam's usual memory, so that a short stream's steps do not overshoot."""
SELF_TRAINING = 0.06
"""The weight of the likelihood ratio beside the units' distance."""
PULL_BACK = 0.01
"""After each step, the weights go this share of the way back to the source's, as in ROID."""


class Fit(NamedTuple):
    """How some images' units lie to the reference."""

    distance: Tensor
    """The mean, in the source's deviations, of what the mix of classes cannot explain."""
    squares: Tensor
    """Each unit's squared gap, in those deviations."""
    surprise: Tensor
    """From 0 to 1: the share of the squared gap that neither the mix nor chance explains."""


def compare(units: Tensor, logits: Tensor, reference: UnitReference) -> Fit:
    """Hold the units' means and deviations against the source's."""
    deviation = reference.variance.sqrt()
    units = (units - reference.mean) / deviation
    gaps = torch.stack([units.mean(0), (units.var(0) + 1e-3).sqrt() - 1])
    allowed = mix_change(logits.detach(), reference.mix) * reference.between / reference.variance
    excess = (gaps.abs() - allowed.sqrt()).relu()
    squares = gaps.detach().square()
    ratio = (squares / (allowed + 1 / len(units))).mean(1).max()
    return Fit(excess.sum(0).mean(), squares.sum(0), (1 - 1 / ratio).clamp_min(0))


def mix_change(logits: Tensor, source_mix: Tensor) -> Tensor:
    """The squared distance of the predicted mix from the source's, without sampling noise.

    It is scaled so that, times a unit's variance between the classes, it is the square of how far
    that mix can be expected to move the unit's mean.
    """
    offsets, count = logits.softmax(1) - source_mix, len(logits)
    products = offsets.sum(0).square().sum() - offsets.square().sum()
    diversity = (1 - source_mix.square().sum()).clamp_min(1e-3)
    return products.clamp_min(0) / (count * (count - 1) * diversity)


def self_training_loss(logits: Tensor) -> Tensor:
    """Each image is to be surer of its answer, but the batch as a whole is to favour no class.

    The gradient of the mean logit is taken out, so the model cannot collapse onto one answer.
    """
    mean = logits.mean(0)
    return likelihood_ratio(logits - (mean - mean.detach())).mean()


def classes_shown(logits: Tensor) -> Tensor:
    """The effective number of classes among the answers: 1 over the sum of their squared shares."""
    return 1 / one_hot(logits.argmax(1), logits.shape[1]).float().mean(0).square().sum()


class Learner:
    """Changes `model`, a copy of `source`, in place."""

    def __init__(self, model: Model, source: Model, reference: UnitReference) -> None:
        self.model, self.source, self.reference = model, source, reference
        self.layers, self.pixel_weights = probed_layers(model), _pixel_weights(model)
        self.trained: list[nn.Parameter] = []
        initial, scales = [], []
        for name, parameter in source.body.named_parameters():
            norm = source.body.get_submodule(name.rpartition(".")[0])
            if isinstance(norm, Norm) and name not in source.without_gradients:
                self.trained.append(model.body.get_parameter(name).requires_grad_())
                initial.append(parameter.detach())
                scales.append(norm.weight.detach().square().mean().sqrt().expand_as(parameter))
        empty = model.mean.new_zeros(0)
        self.initial = parameters_to_vector([empty, *initial])
        self.scales = torch.cat([empty, *(scale.flatten() for scale in scales)])
        self.change = torch.zeros_like(self.initial)
        """The trained parameters less the source's, in `scales`: one rate then suits them all."""
        self.optimizer = torch.optim.Adam([self.change], RATE, (MOMENTUM, 0.999))
        self.steps, self.is_corrected = 0, False

    @torch.no_grad()
    def correct(self, images: Tensor) -> None:
        """Give the early layers the source's moments, if that brings the features nearer too.

        Small steps would take too long to undo a change of contrast, and cannot undo a negative.
        """
        if not (moments := self.reference.moments):
            return
        self._undo_correction()
        (surprise, gap), base, few = self._measure(images), self.source, images[: WINDOW // 4]
        if self.pixel_weights and 2 * self._measure(1 - few)[1] < self._measure(few)[1]:
            base = deepcopy(self.model)  # It sees negatives as positives, but for an offset.
            for model in (base, self.model):
                model.body.get_parameter(self.pixel_weights).neg_()
        share = (2 * surprise).clamp_max(1)
        restore_moments(self.model, base, moments, images, images.new_ones(1), share)
        self.is_corrected = bool(self._measure(images)[1] < gap)
        if not self.is_corrected:
            self._undo_correction()

    def _undo_correction(self) -> None:
        self.model.load_state_dict(self.source.state_dict(), strict=False)
        self._apply_change()

    def _measure(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The surprise, and the features' mean squared gap."""
        features, units = measure_units(self.model, self.layers, images)
        fit = compare(units, self.model.classify(features)["class"], self.reference)
        return fit.surprise, fit.squares[-features.shape[1] :].mean()

    def step(self, images: Tensor, pace: float = 1) -> Logits:
        """Answer two or more images, and then learn from them, at this share of the rate."""
        if not self.trained:
            return self.model(images)
        features, units = measure_units(self.model, self.layers, images)
        logits = self.model.classify(features)
        fit = compare(units, logits["class"], self.reference)
        # Images of one class say much the same, so they count as a smaller batch.
        worth = (classes_shown(logits["class"]) / WINDOW).sqrt().clamp_max(1)
        loss = fit.distance + worth * SELF_TRAINING * sum(map(self_training_loss, logits.values()))
        gradients = torch.autograd.grad(loss, self.trained, materialize_grads=True)
        self.change.grad = torch.cat([gradient.flatten() for gradient in gradients])
        before = self.change.clone()
        self.optimizer.step()  # The rate is applied after it, so that nothing waits for a GPU.
        self.change.copy_(before.lerp(self.change, pace * fit.surprise * worth) * (1 - PULL_BACK))
        self._apply_change()
        self.steps += 1
        return {head: scores.detach() for head, scores in logits.items()}

    @torch.no_grad()
    def _apply_change(self) -> None:
        if self.trained:
            values = (self.initial + self.scales * self.change).split(
                [p.numel() for p in self.trained]
            )
            shaped = [value.view_as(p) for value, p in zip(values, self.trained, strict=True)]
            torch._foreach_copy_(list[Tensor](self.trained), shaped)

    def account(self) -> str:
        """What it has done, if anything, in a sentence."""
        done = ["restored the early layers' moments"] if self.is_corrected else []
        if self.steps:
            done.append(f"took {self.steps} steps that bring the units back to their usual range")
        return f"It {', and '.join(done)}." if done else ""

    def state_dict(self) -> dict[str, Any]:
        """All but the model's weights."""
        adam = dict(self.optimizer.state.get(self.change, {}))
        return {
            "change": self.change.clone(),
            "adam": adam,
            "steps": self.steps,
            "corrected": self.is_corrected,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The inverse of `state_dict`."""
        self.change.copy_(state["change"])
        self.steps, self.is_corrected = state["steps"], state["corrected"]
        if adam := {name: value.clone() for name, value in state["adam"].items()}:
            self.optimizer.state[self.change] = adam | {"step": adam["step"].cpu()}


def _pixel_weights(model: Model) -> str:
    """The name of the weights of the convolution that reads the pixels, if those are plain."""
    for name, layer in model.body.named_modules():
        if isinstance(layer, nn.Conv2d):
            is_plain = isinstance(layer.weight, nn.Parameter) and layer.in_channels == 3
            return f"{name}.weight" if is_plain else ""
    return ""
