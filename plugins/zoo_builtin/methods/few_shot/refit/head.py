"""Refit a classifier's last layer to soft labels, and keep the classes that they leave out."""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from zoo_builtin.nn.heads import bias_of

ITERATIONS = 100
PENALTY = 3.0
"""On the squared change of the weights, in standardised coordinates, against the summed loss."""
TOLERATED_LOSS = 0.01
"""Of the accuracy on the classes that are left out."""


def fit_rows(layer: nn.Linear, x: Tensor, soft: Tensor, weights: Tensor, is_free: Tensor) -> None:
    """Weighted logistic regression on the layer's inputs, in place. Only free rows change."""
    centre = weights @ x / weights.sum()
    scale = (x - centre).square().mean().sqrt().clamp_min(1e-12)
    inputs, start = (x - centre) / scale, layer(x).detach()
    change = torch.zeros_like(layer.weight, requires_grad=True)
    offset = torch.zeros_like(bias_of(layer), requires_grad=True)
    optimizer = torch.optim.LBFGS(
        [change, offset], max_iter=ITERATIONS, history_size=10, line_search_fn="strong_wolfe"
    )

    def loss() -> Tensor:
        optimizer.zero_grad()
        logits = start + (inputs @ change.T + offset) * is_free
        value = weights @ cross_entropy(logits, soft, reduction="none")
        value = (value + PENALTY * change.square().sum() + 0.01 * offset.square().sum()) / len(x)
        value.backward()
        return value

    optimizer.step(loss)
    with torch.no_grad():
        layer.weight.add_(change / scale)
        layer.bias.add_(offset - change @ centre / scale)


@torch.no_grad()
def protect(
    layer: nn.Linear, x: Tensor, labels: Tensor, before: Tensor, is_left_out: Tensor
) -> None:
    """Lower the other classes' biases until these images of left-out classes do as before.

    `before` is the original model's logits for them.
    """
    if not len(x) or is_left_out.all():
        return
    logits = layer(x)
    own = logits.gather(1, labels[:, None])[:, 0]
    could_win = logits.masked_fill(~is_left_out, -torch.inf).argmax(1) == labels
    gaps = (logits[:, ~is_left_out].amax(1) - own)[could_win].sort().values
    needed = min(int((before.argmax(1) == labels).sum()) - int(TOLERATED_LOSS * len(x)), len(gaps))
    if needed > 0:
        bias_of(layer).sub_((gaps[needed - 1] + 0.1).clamp_min(0) * ~is_left_out)
