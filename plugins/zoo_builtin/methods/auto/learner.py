"""Make a network's units unsurprised: by setting moments outright, and by gradient steps."""

from copy import deepcopy
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from zoo import Logits, Model, batch_norms
from zoo_builtin.methods.auto.objective import (
    WINDOW,
    compare,
    coverage,
    mix_change,
    self_training_loss,
)
from zoo_builtin.methods.auto.units import (
    Norm,
    UnitReference,
    early_half,
    measure_units,
    probed_layers,
)
from zoo_builtin.nn.moments import restore_moments

LEAST_SURPRISE = 3
"""Below this it leaves the model alone. Held-out images reach 2, as the model fits the source's."""
RATE = 0.01
"""Adam's greatest, as a share of each normalisation's typical scale."""
MOMENTUM = 0.8
"""Less than Adam's usual, so that a short stream's steps do not overshoot."""
SELF_TRAINING = 0.15
"""The weight of the likelihood ratio beside the units' distance, at full coverage."""
FROZEN_NORM_SHARE = 1 / 3
"""Of that weight, under batch normalisation: its stored statistics do not rein in a drift."""
PULL_BACK = 0.01
"""After each step, the weights go this share of the way back to the source's, as in ROID."""


class Learner:
    """Changes `model`, a copy of `source`, in place."""

    def __init__(self, model: Model, source: Model, reference: UnitReference) -> None:
        self.model, self.source, self.reference = model, source, reference
        self.layers, self.pixel_weights = probed_layers(model), _pixel_weights(model)
        names = (name for name, _ in model.body.named_modules() if name in reference.moments)
        self.moments = {name: reference.moments[name] for name in names}  # A file sorts by name.
        self.trained: list[Tensor] = []
        initial, scales = [model.mean.new_zeros(0)], [model.mean.new_zeros(0)]
        for name, parameter in source.body.named_parameters():
            norm = source.body.get_submodule(name.rpartition(".")[0])
            if isinstance(norm, Norm) and name not in source.without_gradients:
                self.trained.append(model.body.get_parameter(name).requires_grad_())
                initial.append(parameter.detach().flatten())
                scales.append(
                    norm.get_parameter("weight")
                    .detach()
                    .square()
                    .mean()
                    .sqrt()
                    .expand(parameter.numel())
                )
        self.initial, self.scales = torch.cat(initial), torch.cat(scales)
        self.change = torch.zeros_like(self.initial)
        """The trained parameters less the source's, in `scales`: one rate then suits them all."""
        self.optimizer = torch.optim.Adam([self.change], RATE, (MOMENTUM, 0.999))
        self.self_training = SELF_TRAINING * (FROZEN_NORM_SHARE if batch_norms(model.body) else 1)
        self.steps, self.is_corrected = 0, False

    @property
    def has_begun(self) -> bool:
        """Whether the model differs from the source."""
        return self.is_corrected or self.steps > 0

    @torch.no_grad()
    def correct(self, images: Tensor) -> None:
        """Give layers the source's moments, if that brings the features nearer to the source's too.

        Small steps would take too long to undo a change of contrast, and cannot undo a negative.
        """
        if not self.moments:
            return
        self._undo_correction()
        surprise, gap = self._measure(images)
        if surprise < LEAST_SURPRISE:
            return
        base = self._inverted() if self._are_negatives(images[:WINDOW]) else self.source
        restore = partial(restore_moments, self.model, base, images=images, mix=images.new_ones(1))
        early = restore(early_half(self.moments))
        if len(self.moments) > 1 and len(self.reference.mix) > 2:  # Two classes have one margin.
            kept = deepcopy(self.model.body.state_dict())
            # Late layers hold the signal of a few classes. Where the answers show another mix they
            # need a clear gain, and else only no clear loss.
            gains = _margins(restore(self.moments)) - _margins(early)
            chance = 2 * gains.std() / len(gains) ** 0.5
            is_usual_mix = mix_change(early["class"], self.reference.mix) < 1 / WINDOW
            if gains.mean() <= (-chance if is_usual_mix else chance):
                self.model.body.load_state_dict(kept)
        self.is_corrected = True
        if self._measure(images)[1] >= gap:
            self._undo_correction()

    def _are_negatives(self, images: Tensor) -> bool:
        """Inverting dark images also brightens them, so it must beat brightening alone."""
        few = images[: WINDOW // 4]
        if not self.pixel_weights or 2 * self._measure(1 - few)[1] >= self._measure(few)[1]:
            return False
        gaps = []
        for shown in (images + 1 - 2 * images.mean((0, 2, 3), True), 1 - images):
            moments = early_half(self.moments)
            restore_moments(self.model, self.source, moments, shown, images.new_ones(1))
            gaps.append(self._measure(shown)[1])
        self._undo_correction()
        return bool(gaps[1] < gaps[0])

    def _inverted(self) -> Model:
        """Make the model see negatives as positives, but for an offset. Returns a copy of it."""
        self.model.body.get_parameter(self.pixel_weights).neg_()
        return deepcopy(self.model)

    def _undo_correction(self) -> None:
        self.model.load_state_dict(self.source.state_dict(), strict=False)
        self._apply_change()
        self.is_corrected = False

    def _measure(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The surprise, and the features' mean squared gap."""
        features, units = measure_units(self.model, self.layers, images)
        fit = compare(units, self.model.classify(features)["class"], self.reference)
        return fit.surprise, fit.squares[-features.shape[1] :].mean()

    def step(self, images: Tensor, pace: float = 1) -> Logits:
        """Answer two or more images, and then learn from them, at this share of the rate."""
        features, units = measure_units(self.model, self.layers, images)
        logits = self.model.classify(features)
        fit, covered = compare(units, logits["class"], self.reference), coverage(logits["class"])
        if self.trained and (self.has_begun or fit.surprise >= LEAST_SURPRISE):
            doubt = sum(map(self_training_loss, logits.values()))
            loss = fit.distance + self.self_training * covered**2 * doubt
            # James and Stein's factor: the share of the gaps that is no noise.
            self._descend(loss, pace * covered * (1 - 1 / fit.surprise).clamp_min(0))
        return {head: scores.detach() for head, scores in logits.items()}

    def _descend(self, loss: Tensor, share: Tensor) -> None:
        """Take this share of Adam's step. As a tensor, it need not be fetched from a GPU."""
        gradients = torch.autograd.grad(loss, self.trained, materialize_grads=True)
        self.change.grad = torch.cat([gradient.flatten() for gradient in gradients])
        before = self.change.clone()
        self.optimizer.step()
        self.change.copy_(before.lerp(self.change, share) * (1 - PULL_BACK))
        self._apply_change()
        self.steps += 1

    @torch.no_grad()
    def _apply_change(self) -> None:
        if self.trained:
            values = (self.initial + self.scales * self.change).split(
                [p.numel() for p in self.trained]
            )
            shaped = [value.view_as(p) for value, p in zip(values, self.trained, strict=True)]
            torch._foreach_copy_(self.trained, shaped)

    def account(self) -> str:
        """What it has done, in a sentence."""
        done = ["restored the early layers' moments"] if self.is_corrected else []
        if self.steps:
            done.append(f"took {self.steps} steps that bring the units back to their usual range")
        return f"It {', and '.join(done)}." if done else "It left the network unchanged."

    def state_dict(self) -> dict[str, Any]:
        """All but the model's weights."""
        return {
            "change": self.change.clone(),
            "adam": dict(self.optimizer.state.get(self.change, {})),
            "steps": self.steps,
            "corrected": self.is_corrected,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The inverse of `state_dict`."""
        self.change.copy_(state["change"])
        self.steps, self.is_corrected = state["steps"], state["corrected"]
        if adam := {name: value.clone() for name, value in state["adam"].items()}:
            self.optimizer.state[self.change] = adam | {"step": adam["step"].cpu()}


def _margins(logits: Logits) -> Tensor:
    """For each image, the best class's lead over the mean class, whatever the logits' scale."""
    deviation, mean = torch.std_mean(logits["class"], dim=1)
    return (logits["class"].amax(1) - mean) / deviation.clamp_min(1e-12)


def _pixel_weights(model: Model) -> str:
    """The name of the weights of the convolution that reads the pixels, if those are plain."""
    for name, layer in model.body.named_modules():
        if isinstance(layer, nn.Conv2d):
            is_plain = isinstance(layer.weight, nn.Parameter) and layer.in_channels == 3
            return f"{name}.weight" if is_plain else ""
    return ""
