"""What `auto` does with no reference."""

from concurrent.futures import Executor
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from math import log
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from zoo import Batch, Logits, Method, Model, Target, affines, batch_norms, has_gradients
from zoo_builtin.methods.auto.objective import WINDOW, coverage, mutual_information
from zoo_builtin.methods.auto.older_states import adopt_weights
from zoo_builtin.methods.auto.reference import UnitReference
from zoo_builtin.methods.auto.schedule import Schedule
from zoo_builtin.methods.auto.units import early_half, probed_layers, settable_layers
from zoo_builtin.methods.online.roid import Roid
from zoo_builtin.nn.moments import restore_moments, settings_of, stored_moments
from zoo_builtin.nn.norms import BatchNorm

LEAST_LOG_RATIO = log(2)
"""Images have changed if the first normalisation's variances are off by a factor of 2."""
LEAST_INFORMATION_GAIN = 0.1
"""In nats. Running statistics may be another data set's, so a correction must show its worth."""
NO_SOURCE = "With no source, auto cannot tell a changed mix of labels."


def without_reference(model: Model, adapts_to_images: bool) -> Method:
    """ROID where it is safe, which is where no batch's statistics enter an answer."""
    norms = affines(model)
    if adapts_to_images and norms and not batch_norms(model) and has_gradients(model, norms):
        return SelfTraining(flip=False, prior_correction=False)
    return RunningStatistics(images=adapts_to_images)


class SelfTraining(Roid):
    """ROID as published, without what a model of text or a saved model could not keep."""

    def explain(self) -> str:
        return f"{NO_SOURCE} Nor can it tell changed images, so it took ROID's steps on all."

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if "steps" in state:  # Up to format 2 it left such a model alone.
            super().load_state_dict(state)


class RunningStatistics(Method):
    """Batch normalisation's running statistics stand in for the reference, on strong evidence."""

    images: bool = True
    """As `auto` has it."""

    def start(self) -> None:
        layers = {name: self.model.body.get_submodule(name) for name in settable_layers(self.model)}
        self.moments = {
            name: stored_moments(layer)
            for name, layer in layers.items()
            if isinstance(layer, BatchNorm)
        }
        self.moments = early_half(self.moments)
        self.background: Executor | None = None
        self.schedule: Schedule | None = None
        self.latest: list[Tensor] = []
        """The images since the last decision."""
        self.appearance: Tensor | None = None
        """The first normalisation's log variances, on the images that it is adapted to."""

    def fit(self, target: Target) -> None:
        self.background = target.background
        if target.stream is not None:
            self.predict(target.stream[torch.randperm(len(target.stream))[: 4 * WINDOW].numpy()])

    def predict(self, batch: Batch) -> Logits:
        if self.moments and self.images:
            self.latest += batch.images
            if len(self.latest) >= WINDOW / 2:
                self._decide(torch.stack(self.latest), batch)
                if self.schedule and not self.schedule.window:
                    self.schedule.window = self.latest[: -len(batch)]
                self.latest = []
        if self.schedule:
            return self.schedule.answer(batch.images, np.ones(len(batch), bool))
        return batch.logits

    @torch.no_grad()
    def _decide(self, images: Tensor, last: Batch) -> None:
        """Go on, stop, or begin again on these images, which end with this batch."""
        first = self._source.body.get_submodule(next(iter(self.moments)))
        assert isinstance(first, BatchNorm) and first.running_var is not None
        floor = 1e-3 * first.running_var.mean() + 1e-8
        now = (_input_variance(self.model, next(iter(self.moments)), images) + floor).log()
        if self.appearance is not None and _are_alike(now, self.appearance):
            return
        if self.schedule:
            self.schedule.restart()
            self.model.load_state_dict(self._source.state_dict())
        self.schedule = self.appearance = None
        # Varied answers rule a single class out, so less is then asked.
        leniency = 1 + coverage(last.logits["class"]).item() ** 2
        if _are_alike(leniency * now, leniency * (first.running_var + floor).log()):
            return
        before = mutual_information(self.model(images)["class"].softmax(1))
        after = restore_moments(self.model, self._source, self.moments, images, images.new_ones(1))
        if mutual_information(after["class"].softmax(1)) > before + LEAST_INFORMATION_GAIN:
            self.appearance = now
            self._begin_schedule(self._stand_in(images))
        else:
            self.model.load_state_dict(self._source.state_dict())

    def _stand_in(self, images: Tensor) -> UnitReference:
        """The running statistics, where there are some. The rest is as on these images."""
        one_class = torch.zeros(len(images), dtype=torch.long, device=images.device)
        found, start = UnitReference.of_parts(self.model, [(images, one_class)]), 0
        for name in probed_layers(self.model):
            norm = self._source.body.get_submodule(name)
            if name not in found.moments or not isinstance(norm, BatchNorm):
                break
            moments, stored = found.moments[name], torch.stack(settings_of(norm))
            ratio = (stored[1] + norm.eps) / (moments[0, 1] + norm.eps)
            moments[0], moments[1:] = stored, moments[1:] * torch.stack([ratio, ratio.square()])
            own, start = slice(start, start + norm.num_features), start + norm.num_features
            found.mean[own], found.variance[own], found.between[own] = moments[:, 0]
        return replace(found, mix=torch.full_like(found.mix, 1 / len(found.mix)))

    def _begin_schedule(self, reference: UnitReference) -> None:
        self.schedule = Schedule(self.model, self._source, reference, self.background)
        self.schedule.learner.least_surprise = 0  # It has decided.

    @property
    def trains_on_target(self) -> bool:
        return bool(self.schedule and self.schedule.learner.is_trained)

    def current_action(self) -> str:
        return "correcting the network's statistics" if self.schedule else "nothing"

    def export(self) -> Model:
        return deepcopy(self.model).requires_grad_(False)

    def explain(self) -> str:
        if self.schedule:
            found = "The images look very different, so it restored the running statistics."
        elif self.moments:
            found = "It found no change that it could safely correct, so the model is unchanged."
        else:
            found = "This model stores too few statistics of its source, so it is unchanged."
        return f"{NO_SOURCE} {found}"

    def state_dict(self) -> dict[str, Any]:
        schedule = self.schedule
        return {
            "latest": [image.clone() for image in self.latest],
            "appearance": self.appearance,
            "reference": schedule and schedule.learner.reference.stored(),
            "schedule": schedule and schedule.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if "corrected" in state:  # Up to format 2: a corrected model, and the images behind it.
            if state["corrected"] is not None:
                adopt_weights(self.model, state["corrected"])
                with torch.no_grad():
                    self._begin_schedule(self._stand_in(torch.stack(state["window"])))
            return
        self.latest, self.appearance = state["latest"], state["appearance"]
        if state["schedule"]:
            self._begin_schedule(UnitReference.restore(state["reference"]))
            assert self.schedule
            self.schedule.load_state_dict(state["schedule"])


class _Reached(Exception):
    """Ends a forward pass."""


def _input_variance(model: Model, norm: str, images: Tensor) -> Tensor:
    """Of each channel that enters this batch normalisation. No later layer runs."""
    inputs = []

    def stop(_: nn.Module, given: tuple[Tensor]) -> None:
        inputs.append(given[0].float())
        raise _Reached

    with model.body.get_submodule(norm).register_forward_pre_hook(stop), suppress(_Reached):
        model(images)
    return inputs[0].transpose(0, 1).flatten(1).var(1)


def _are_alike(log_variances: Tensor, others: Tensor) -> bool:
    return bool((log_variances - others).square().mean().sqrt() < LEAST_LOG_RATIO)
