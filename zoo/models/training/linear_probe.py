"""Fit a linear head to fixed features: multinomial logistic regression."""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

ITERATIONS = 200


def fit_linear_head(head: nn.Linear, features: Tensor, labels: Tensor, offsets: Tensor) -> None:
    """Minimise sum_i CE(W z_i + b + offsets, y_i) + |W|^2 / 2 by L-BFGS, and set the head.

    z is the features, centred and divided by their root mean square, so that one penalty suits
    every backbone. The offsets are not kept in the head.
    """
    centre = features.mean(0)
    scale = (features - centre).square().mean().sqrt().clamp_min(1e-12)
    standardised = (features - centre) / scale
    weight = torch.zeros_like(head.weight, requires_grad=True)
    bias = weight.new_zeros(len(weight), requires_grad=True)
    optimizer = torch.optim.LBFGS(
        [weight, bias], max_iter=ITERATIONS, history_size=10, line_search_fn="strong_wolfe"
    )

    def loss() -> Tensor:
        optimizer.zero_grad()
        logits = standardised @ weight.T + bias + offsets
        value = cross_entropy(logits, labels) + weight.square().sum() / (2 * len(labels))
        value.backward()
        return value

    optimizer.step(loss)
    with torch.no_grad():
        head.weight.copy_(weight / scale)
        head.bias.copy_(bias - head.weight @ centre)
