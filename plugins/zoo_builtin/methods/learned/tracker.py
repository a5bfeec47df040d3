"""Start a residual LSTM as a tracker of which labels have been arriving.

Reading a label's frequency from averaged features, and raising its logit alone by changing
features, are both so ill-conditioned that gradient descent, which meets only a few label
mixes an epoch, hardly finds them. Least squares does. Tuning starts by trusting the tracker
as Bayes' rule would, and goes on from there.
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
TIMESCALE = 25
"""How many images a tracking unit remembers."""
INPUT_SCALE = 0.1
"""Evidence is scaled by this, into the range where tanh is linear. The input gate undoes that."""
SATURATION = 4
"""A unit's state is 1 when its label's frequency exceeds the usual one by this many times that."""
RAREST = 0.5
"""No label counts as rarer than this share of an even mix, or its unit would be mostly noise."""
LOGIT_SCALE = 8.0
"""Logits added for a unit's output of 1, at a gain of 1."""
BAYES_GAIN = SATURATION / LOGIT_SCALE
"""The gain at which a small change of frequency moves a logit as Bayes' rule would."""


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


def lengthen_memory(lstm: nn.LSTM) -> None:
    """Make each unit of the first layer an average over about 13 images. torch's forget in two."""
    with torch.no_grad():
        gates = lstm.get_parameter("bias_ih_l0").view(4, -1)
        gates[FORGET] += 2.5
        gates[INPUT] -= 2.5


def _reader(model: Model, features: Tensor, labels: dict[str, Tensor]) -> Tensor:
    """(labels, width): ridge regression from features to labels, scaled by their rarity."""
    wanted = []
    for head, names in model.classes.items():
        shown = nn.functional.one_hot(labels[head], len(names)).to(features)
        wanted.append(shown / (shown.mean(0).clamp_min(RAREST / len(names)) * SATURATION))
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
