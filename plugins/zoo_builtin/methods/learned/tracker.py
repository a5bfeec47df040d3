"""Start a residual LSTM as a tracker of which labels have been arriving.

Reading a label's frequency from averaged features, and raising its logit alone by changing
features, are both so ill-conditioned that gradient descent, which meets only a few label
mixes an epoch, hardly finds them. Least squares does. How far to trust the tracker is
still left to training.
"""

from math import log

import torch
from torch import Tensor, nn

from zoo import Model

INPUT, FORGET, CELL, OUTPUT = range(4)
"""The order of torch's gates."""
OPEN = 3.0
"""The bias of an open gate."""
SHUT = -4.0
"""The bias of a shut one."""
TIMESCALE = 40
"""How many images a tracking unit remembers."""
INPUT_SCALE = 0.1
"""Evidence is scaled by this, into the range where tanh is linear. The input gate undoes that."""
LOGIT_SCALE = 8.0
"""Logits added for a unit's output of 1, at a gain of 1."""


def wire_tracker(
    lstm: nn.LSTM, write: nn.Linear, model: Model, features: Tensor, labels: dict[str, Tensor]
) -> None:
    """Give each label a unit: layer 1 averages its evidence, and layer 2 passes that on."""
    width = lstm.hidden_size
    reader, writer = _reader(model, features, labels)[:width], _writer(model, features)[:width]
    units = len(reader)
    with torch.no_grad():
        own = {name: p.unflatten(0, (4, width))[:, :units] for name, p in lstm.named_parameters()}
        for parameter in own.values():
            parameter.zero_()
        first, second = own["bias_ih_l0"], own["bias_ih_l1"]
        own["weight_ih_l0"][CELL] = INPUT_SCALE * reader
        first[INPUT], first[FORGET] = -log(INPUT_SCALE * TIMESCALE - 1), log(TIMESCALE - 1)
        own["weight_ih_l1"][CELL].fill_diagonal_(1)
        second[INPUT], second[FORGET] = OPEN, SHUT
        first[OUTPUT] = second[OUTPUT] = OPEN
        write.weight[:, :units] = LOGIT_SCALE * writer.T


def _reader(model: Model, features: Tensor, labels: dict[str, Tensor]) -> Tensor:
    """(labels, width): ridge regression from features to labels, scaled by their rarity."""
    wanted = [
        nn.functional.one_hot(labels[head], len(names)) * len(names) / 4
        for head, names in model.classes.items()
    ]
    centred = features - features.mean(0)
    return _ridge_solve(centred.T @ centred, centred.T @ torch.cat(wanted, 1), ridge=0.1).T


def _writer(model: Model, features: Tensor) -> Tensor:
    """(labels, width): changes of the features that raise one logit and leave the others."""

    def mean_logits(offset: Tensor) -> Tensor:
        means = (head(features[:512] + offset).mean(0) for head in model.heads.values())
        return torch.cat([mean - mean.mean() for mean in means])

    slopes = torch.autograd.functional.jacobian(mean_logits, torch.zeros_like(features[0]))
    return _ridge_solve(slopes @ slopes.T, slopes, ridge=0.003)


def _ridge_solve(gram: Tensor, right: Tensor, ridge: float) -> Tensor:
    gram, damping = gram.cpu().double(), ridge * gram.diagonal().mean().item() + 1e-9
    return torch.linalg.solve(gram + damping * torch.eye(len(gram)), right.cpu().double()).to(right)
