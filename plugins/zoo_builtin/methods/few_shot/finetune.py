"""Fine-tune chosen layers on the support set."""

from copy import deepcopy
from dataclasses import dataclass, fields
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from zoo import Batch, Logits, Model, Target, ZooError, affines, batch_norms, require_gradients
from zoo_builtin.methods.few_shot.base import MOMENTUM, FewShot, distances, loss_of


@dataclass(frozen=True)
class Fit:
    """A finished fit."""

    model: Model
    stage: int
    """The first stage that differs from the source's."""
    epochs: int

    @torch.no_grad()
    def predict(self, batch: Batch) -> Logits:
        """Start from the cached output of the frozen layers."""
        return self.model(batch.entering(self.stage), self.stage)


def chosen_parameters(model: Model, names: tuple[str, ...]) -> list[nn.Parameter]:
    """The parameters of these layers, in the model's order."""
    groups = {name.lower(): list(layer.parameters()) for name, layer in model.layers.items()}
    groups["all"] = list(model.parameters())
    if norms := affines(model):
        groups["norm"] = norms
    if unknown := [name for name in names if name.lower() not in groups]:
        raise ZooError(f"it has no layer '{unknown[0]}'. Choose from: {', '.join(groups)}.")
    wanted = {parameter for name in names for parameter in groups[name.lower()]}
    return [parameter for parameter in model.parameters() if parameter in wanted]


def train_layers(
    method: FewShot, model: Model, names: tuple[str, ...], lr: float, target: Target
) -> Fit:
    """Fit these layers in place. Those before them must still be the source's."""
    trained = [parameter.requires_grad_() for parameter in chosen_parameters(model, names)]
    is_trained = [any(p.requires_grad for p in stage.parameters()) for stage in model.stages]
    stage = [*is_trained, True].index(True)
    optimizer = torch.optim.SGD(trained, lr, momentum=MOMENTUM)

    def step(x: Tensor, labels: dict[str, Tensor]) -> Tensor:
        loss = loss_of(model(x, stage), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss

    norms = [n for n in batch_norms(model) if any(p.requires_grad for p in n.parameters())]
    epochs = method.run_epochs(model, target, stage, trained, step, norms)
    return Fit(model, stage, epochs)


def fit_layers(method: FewShot, names: tuple[str, ...], target: Target) -> Fit:
    """Fit a copy of the method's model, unless another cell has made this very fit."""
    lr = method.lr or (0.01 if "all" in map(str.lower, names) else 0.1)
    settings = (getattr(method, f.name) for f in fields(FewShot) if f.name != "lr")
    key = (Fit, frozenset(map(str.lower, names)), lr, *settings)
    if key not in target.shared:
        target.shared[key] = train_layers(method, deepcopy(method.model), names, lr, target)
    return target.shared[key]


class Finetune(FewShot):
    """Train some layers, or all, on the labelled support set."""

    layers: Annotated[tuple[str, ...], Field(min_length=1)] = ("all",)
    """Names of the backbone's layers, `norm` for all normalisation layers, or `all`."""

    def check(self, model: Model) -> None:
        require_gradients(model, chosen_parameters(model, self.layers))

    def fit(self, target: Target) -> None:
        self.fitted = fit_layers(self, self.layers, target)

    def predict(self, batch: Batch) -> Logits:
        return self.fitted.predict(batch)

    def arrays(self) -> dict[str, np.ndarray]:
        return distances(self.model, self.fitted.model) | {"epochs": np.array(self.fitted.epochs)}

    def export(self) -> Model:
        return deepcopy(self.fitted.model)
