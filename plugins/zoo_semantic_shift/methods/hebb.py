"""A learned Hebbian rule in place of each head's first linear layer."""

from typing import Annotated, Any, Literal

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor, nn
from torch.nn.functional import normalize

from zoo import Labelled, Model, Training, ZooError
from zoo_semantic_shift.kernel.hebb import hebb_scan
from zoo_semantic_shift.methods.base import Recurrent, sample_features

DIRECTIONS = 4093
"""Resets draw from this many stored random directions, so they depend on the step alone."""
RANDOM_RULE = 0.02
"""The deviation of A, B and C in a random start."""


class HebbianLayer(nn.Module):
    """Reads a batch as a sequence, changing its weights at each image as `hebb_scan` does.

    Its rows have unit length, so the replaced layer's row lengths and bias follow it.
    """

    settled: Tensor
    directions: Tensor
    stagger: Tensor

    def __init__(self, linear: nn.Linear, rate: float, period: int, staggered: bool) -> None:
        super().__init__()
        weight, outputs = linear.weight.detach(), linear.out_features
        self.rate, self.period = rate, period
        self.log_eta, self.a, self.b, self.c, self.log_d, self.raw_e = (
            nn.Parameter(torch.zeros_like(weight)) for _ in range(6)
        )
        self.length, self.bias = nn.Parameter(weight.norm(dim=1)), linear.bias
        self.register_buffer("settled", normalize(weight))
        self.register_buffer("directions", normalize(torch.randn(DIRECTIONS, linear.in_features)))
        self.register_buffer("stagger", torch.randperm(outputs) * period // outputs * staggered)
        self.reset_state()

    @torch.no_grad()
    def settle_on(self, features: Tensor) -> None:
        """Set B so that, on features like these, the rule leads to the replaced weights.

        With A = C = 0 and D = 1, weights follow B times a running mean of the input.
        So B = W m / (m^2 + v rate / 2), for the input's mean m and variance v. The variance term
        keeps B small where the running mean is mostly noise.
        """
        variance, mean = torch.var_mean(features, dim=0, correction=0)
        self.b.copy_(self.settled * mean / (mean**2 + variance * self.rate / 2 + 1e-9))

    @torch.no_grad()
    def scramble(self) -> None:
        """Forget the replaced layer: start streams from random weights, under a random rule."""
        self.settled.copy_(normalize(torch.randn_like(self.settled)))
        for coefficient in (self.a, self.b, self.c):
            coefficient.normal_(std=RANDOM_RULE)

    def reset_state(self) -> None:
        self.state: tuple[Tensor, Tensor] | None = None
        self.seen = 0

    def forward(self, x: Tensor) -> Tensor:
        weight, delta = self.state or (self.settled, torch.zeros_like(self.settled))
        # Rates stay positive and momentum below 1, whatever training does.
        eta, d, e = self.rate * self.log_eta.exp(), self.log_d.exp(), self.raw_e.tanh()
        rule = (eta, self.a, self.b, self.c, d, e)
        y, weight, delta = hebb_scan(
            x, weight, delta, *rule, (self._slots(len(x)), self.directions)
        )
        self.state, self.seen = (weight.detach(), delta.detach()), self.seen + len(x)
        return y * self.length + (0 if self.bias is None else self.bias)

    def _slots(self, steps: int) -> Tensor:
        """For each step and neuron, the direction that it is reset to, or -1."""
        outputs, device = len(self.stagger), self.stagger.device
        clock = (
            torch.arange(self.seen + 1, self.seen + 1 + steps, device=device)[:, None]
            + self.stagger
        )
        draw = clock // self.period * outputs + torch.arange(outputs, device=device)
        return torch.where(clock % self.period == 0, draw % DIRECTIONS, -1)


class HebbTraining(Training):
    """Swaps in the Hebbian layers."""

    title = "hebb"

    rate: float
    reset_every: int
    staggered: bool
    init: str

    def extend(self, model: Model) -> None:
        for name, head in list(model.heads.items()):
            first, *rest = head if isinstance(head, nn.Sequential) else [head]
            if not isinstance(first, nn.Linear):
                raise ZooError("its heads do not begin with a linear layer.")
            plastic = HebbianLayer(first, self.rate, self.reset_every, self.staggered)
            model.heads[name] = nn.Sequential(plastic, *rest)

    def initialise(self, model: Model, train: Labelled) -> None:
        features = sample_features(train)[0] if self.init == "settled" else None
        for layer in model.heads.modules():
            if isinstance(layer, HebbianLayer) and features is not None:
                layer.settle_on(features)
            elif isinstance(layer, HebbianLayer):
                layer.scramble()


class Hebb(Recurrent):
    """Head weights that change with each image, by a rule learned for each connection."""

    needs = "heads that begin with a linear layer"

    lr: PositiveFloat = 1e-4
    """The peak learning rate of both phases."""
    rate: Annotated[float, Field(gt=0, le=1)] = 0.01
    """The plasticity that training starts from: weights remember about 1 / rate images."""
    reset_every: Annotated[int, Field(ge=1, le=10**9)] = 4096
    """Each neuron's weights are drawn anew from the unit sphere after this many images."""
    resets: Literal["staggered", "together"] = "staggered"
    """Together, all neurons forget at once, and accuracy collapses each time."""
    init: Literal["settled", "paper"] = "settled"
    """Start from a rule that leads to the trained layer or, as published, from a random one."""

    def phase(self, source: Training, **settings: Any) -> Training:
        return source.then(
            HebbTraining,
            frozen=self.frozen,
            rate=self.rate,
            reset_every=self.reset_every,
            staggered=self.resets == "staggered",
            init=self.init,
            **settings,
        )
