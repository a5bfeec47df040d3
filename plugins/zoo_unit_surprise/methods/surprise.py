"""Update a unit only if it is surprised and its parents are not.

With s a unit's surprise and p its parents', its gate is [s > alpha] [p < beta]: equation 3 of
*Unit-level surprise in neural networks*.
"""

from copy import deepcopy
from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor

from zoo import Model, Source, Target
from zoo_builtin.methods.few_shot.base import MOMENTUM, FewShot, distances, loss_of
from zoo_builtin.nn.gradients import require_gradients_throughout
from zoo_builtin.nn.units import units_of
from zoo_unit_surprise.methods.base import SurpriseMethod
from zoo_unit_surprise.methods.parents import parent_surprise
from zoo_unit_surprise.methods.sensitivity import relative_gradient, sensitivities

ByLayer = dict[str, Tensor]


class Surprise(SurpriseMethod, FewShot):
    """Fine-tune the units that are surprised by the support set, but whose parents are not."""

    citation = FewShot.citation
    trains_on_target = False
    needs = "convolutions or linear layers"
    calibration_options = ("activations", "source_images", "gates")

    beta: float = 0.01
    """A unit's parents hold it back when their mean surprise reaches this."""
    softness: NonNegativeFloat = 0
    """Above 0, both thresholds are sigmoids of this width, which scale a unit's steps."""
    habituation: Annotated[float, Field(ge=0, le=1)] = 0
    """At each update, a unit's source histogram moves this share of the way to the target's."""
    gates: tuple[Literal["parents", "gradient", "importance", "uncertainty"], ...] = ("parents",)
    """What a surprised unit also needs: calm parents, a large gradient for its weights' size,
    little importance to the source task, or uncertain weights."""
    share: Annotated[float, Field(gt=0, le=1)] = 0.5
    """Each gate but `parents` passes this share of the units that reach it."""

    def check(self, model: Model) -> None:
        require_gradients_throughout(model)

    def calibrate(self, model: Model, source: Source) -> dict[str, Tensor]:
        stored = super().calibrate(model, source)
        if {"importance", "uncertainty"} & set(self.gates):
            stored |= sensitivities(model, units_of(model), source.train)
        return stored

    def start(self) -> None:
        self.unadapted, self.units = deepcopy(self.model), units_of(self.model)
        self.monitor = self.surprise_map().begin(self.unadapted, self.calibration)
        self.expected = self.monitor.histograms()
        self.owner = {p: name for name, layer in self.units.items() for p in layer.parameters()}
        self.momentum = {p: torch.zeros_like(p.requires_grad_()) for p in self.owner}

    def fit(self, target: Target) -> None:
        self.epochs_run = self.run_epochs(self.model, target, 0, list(self.owner), self.step)

    def step(self, images: Tensor, labels: dict[str, Tensor]) -> Tensor:
        """One gated step of SGD. Returns the loss before it."""
        with self.expected.counting(self.units) as seen:
            loss = loss_of(self.model(images), labels)
        gates = self._thresholds(seen)
        # Layers with no open gate need no gradient.
        active = [parameter for parameter, name in self.owner.items() if gates[name].any()]
        if not active:
            return loss
        found = torch.autograd.grad(loss, active, materialize_grads=True)
        gradients = dict(zip(active, found, strict=True))
        with torch.no_grad():
            gates = self._further_gates(gates, gradients)
            for parameter, gradient in gradients.items():
                gate = gates[self.owner[parameter]].view(-1, *[1] * (parameter.dim() - 1))
                momentum = self.momentum[parameter]
                # A closed unit stays exactly as it is, its momentum too.
                momentum.copy_(torch.where(gate > 0, MOMENTUM * momentum + gradient, momentum))
                parameter.addcmul_(gate, momentum, value=-(self.lr or 0.1))
            for name, source in self.expected.source.items():
                self.expected.source[name] = source.lerp(
                    seen[name], self.habituation * gates[name][:, None]
                )
        return loss

    def _thresholds(self, seen: ByLayer) -> ByLayer:
        def above(margin: Tensor) -> Tensor:
            return (margin / self.softness).sigmoid() if self.softness else (margin > 0).float()

        surprise = {
            name: self.monitor.score(self.expected.source[name], seen[name]) for name in self.units
        }
        gates = {name: above(own - self.alpha) for name, own in surprise.items()}
        if "parents" in self.gates:
            for name, layer in self.units.items():
                gates[name] *= above(self.beta - parent_surprise(layer, surprise))
        return gates

    def _further_gates(self, gates: ByLayer, gradients: dict[Tensor, Tensor]) -> ByLayer:
        for kind in (kind for kind in self.gates if kind != "parents"):
            if kind == "gradient":
                priority = {
                    n: relative_gradient(layer, gradients) for n, layer in self.units.items()
                }
            else:
                sign = -1 if kind == "importance" else 1
                priority = {name: sign * self.calibration[f"{kind}/{name}"] for name in self.units}
            reaching = torch.cat([priority[name][gates[name] > 0] for name in gates])
            threshold = reaching.quantile(1 - self.share, interpolation="lower")
            gates = {name: gate * (priority[name] >= threshold) for name, gate in gates.items()}
        return gates

    def arrays(self) -> dict[str, np.ndarray]:
        moved = distances(self.unadapted, self.model)
        return super().arrays() | moved | {"epochs": np.array(self.epochs_run)}
