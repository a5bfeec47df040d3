"""What `auto`'s steps train: the scales and shifts of a model's normalisations."""

from typing import Any

import torch
from torch import Tensor

from zoo import Model
from zoo_builtin.methods.auto.units import Norm

RATE = 0.01
"""Adam's greatest, as a share of each normalisation's typical scale."""
MOMENTUM = 0.8
"""Less than Adam's usual, so that a short stream's steps do not overshoot."""
PULL_BACK = 0.01
"""After each step, the weights go this share of the way back to the source's, as in ROID."""


class Affines:
    """Those of `model`, kept as one vector of changes from those of `source`."""

    def __init__(self, model: Model, source: Model) -> None:
        self.trained: list[Tensor] = []
        initial, scales = [model.mean.new_zeros(0)], [model.mean.new_zeros(0)]
        for name, parameter in source.body.named_parameters():
            norm = source.body.get_submodule(name.rpartition(".")[0])
            if isinstance(norm, Norm) and name not in source.without_gradients:
                self.trained.append(model.body.get_parameter(name).requires_grad_())
                initial.append(parameter.detach().flatten())
                typical = norm.get_parameter("weight").detach().square().mean().sqrt()
                scales.append(typical.expand(parameter.numel()))
        self._initial, self._scales = torch.cat(initial), torch.cat(scales)
        self._change = torch.zeros_like(self._initial)
        """In units of the scales, so that one rate suits all layers."""
        self._optimizer = torch.optim.Adam([self._change], RATE, (MOMENTUM, 0.999))
        self.steps = 0

    def descend(self, loss: Tensor, share: Tensor) -> None:
        """Take this share of Adam's step. As a tensor, it need not be fetched from a GPU."""
        gradients = torch.autograd.grad(loss, self.trained, materialize_grads=True)
        self._change.grad = torch.cat([gradient.flatten() for gradient in gradients])
        before = self._change.clone()
        self._optimizer.step()
        self._change.copy_(before.lerp(self._change, share) * (1 - PULL_BACK))
        self.apply()
        self.steps += 1

    @torch.no_grad()
    def apply(self) -> None:
        """Give the model what has been learnt."""
        if self.trained:
            sizes = [parameter.numel() for parameter in self.trained]
            values = (self._initial + self._scales * self._change).split(sizes)
            shaped = [value.view_as(p) for value, p in zip(values, self.trained, strict=True)]
            torch._foreach_copy_(self.trained, shaped)

    def state_dict(self) -> dict[str, Any]:
        """All but the model's weights."""
        adam = dict(self._optimizer.state.get(self._change, {}))
        return {"change": self._change.clone(), "adam": adam, "steps": self.steps}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The inverse of `state_dict`."""
        self._change.copy_(state["change"])
        self.steps = state["steps"]
        if adam := {name: value.clone() for name, value in state["adam"].items()}:
            self._optimizer.state[self._change] = adam | {"step": adam["step"].cpu()}
