"""Start a residual LSTM as a tracker of which labels have been arriving.

Reading a label's frequency from features, and raising its logit alone by changing features, are
both so ill-conditioned that training under a shift, which meets only a few label mixes an epoch,
hardly finds them. Two regressions do.
"""

from math import log

import torch
from torch import Tensor, nn

from zoo import Model

INPUT, FORGET, CELL, OUTPUT = range(4)
"""The order of torch's gates."""
OPEN = 6.0
"""The bias of an open gate, and minus that of a shut one."""
TIMESCALE = 25
"""How many images a tracking unit remembers."""
CELL_SCALE = 0.05
"""Layer 1 holds its average at this scale, where tanh is linear. Layer 2 undoes that."""
SATURATION = 4
"""Layer 2 reads 1 when a label's frequency exceeds the usual one by this many times that."""
RAREST = 0.5
"""No label counts as rarer than this share of an even mix, or its unit would be mostly noise."""
LOGIT_SCALE = 8.0
"""Logits added for a unit's output of 1, at a gain of 1."""
BAYES_GAIN = SATURATION / LOGIT_SCALE
"""The gain at which a small change of frequency moves a logit as Bayes' rule would."""
DETECTOR_STEPS = 150
DETECTOR_BATCH = 512


def wire_tracker(
    lstm: nn.LSTM, write: nn.Linear, model: Model, features: Tensor, labels: dict[str, Tensor]
) -> None:
    """Give each label a unit. The LSTM's input must be the features less their mean.

    In layer 1 the input gate detects the label, so the cell is a running average f of the
    detections. With u their usual rate, layer 2 puts out about (f - u) / (SATURATION u).
    """
    width, centred = lstm.hidden_size, features - features.mean(0)
    counts = [len(names) for names in model.classes.values()]
    shown = map(nn.functional.one_hot, (labels[head] for head in model.classes), counts)
    weight, bias = _detectors(centred, torch.cat(list(shown), 1)[:, :width].to(features))
    usual, units = (centred @ weight.T + bias).sigmoid().mean(0), len(weight)
    rarest = torch.cat([features.new_full([count], RAREST / count) for count in counts])
    span = SATURATION * usual.maximum(rarest[:width])
    writer = _writer(model, features)[:width]
    with torch.no_grad():
        own = {name: p.unflatten(0, (4, width))[:, :units] for name, p in lstm.named_parameters()}
        for parameter in own.values():
            parameter.zero_()
        first, second = own["bias_ih_l0"], own["bias_ih_l1"]
        own["weight_ih_l0"][INPUT], first[INPUT], first[FORGET] = weight, bias, log(TIMESCALE - 1)
        first[CELL] = (CELL_SCALE / (TIMESCALE * span)).clamp_max(0.99).atanh()
        own["weight_ih_l1"][CELL].fill_diagonal_(1 / CELL_SCALE)
        second[INPUT], second[FORGET], second[CELL] = OPEN, -OPEN, -usual / span
        first[OUTPUT] = second[OUTPUT] = OPEN
        write.weight[:, :units] = LOGIT_SCALE * writer.T


def lengthen_memory(lstm: nn.LSTM) -> None:
    """Make each unit of the first layer an average over about 13 images. torch's forget in two."""
    with torch.no_grad():
        gates = lstm.get_parameter("bias_ih_l0").view(4, -1)
        gates[FORGET] += 2.5
        gates[INPUT] -= 2.5


def _detectors(centred: Tensor, shown: Tensor) -> tuple[Tensor, Tensor]:
    """A logistic regression for each label against the rest: (labels, width) weights, and biases.

    Unlike a linear one, it stays near zero on other labels' images, so its average is less noisy.
    """
    spread = centred.std() + 1e-9
    weight = centred.new_zeros(shown.shape[1], centred.shape[1], requires_grad=True)
    bias = shown.mean(0).logit(1e-4).requires_grad_()
    optimizer = torch.optim.Adam([weight, bias], 0.01)
    for batch in torch.randint(len(shown), (DETECTOR_STEPS, DETECTOR_BATCH), device=shown.device):
        logits = centred[batch] / spread @ weight.T + bias
        optimizer.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(logits, shown[batch]).backward()
        optimizer.step()
    return weight.detach() / spread, bias.detach()


def _writer(model: Model, features: Tensor) -> Tensor:
    """(labels, width): changes of the features that raise one logit and leave the others."""

    def mean_logits(offset: Tensor) -> Tensor:
        means = (head(features[:512] + offset).mean(0) for head in model.heads.values())
        return torch.cat([mean - mean.mean() for mean in means])

    slopes = torch.autograd.functional.jacobian(mean_logits, torch.zeros_like(features[0]))
    gram = (slopes @ slopes.T).cpu().double()
    ridge = (0.003 * gram.diagonal().mean().item() + 1e-9) * torch.eye(len(gram))
    solved: Tensor = torch.linalg.solve(gram + ridge, slopes.cpu().double())
    return solved.to(slopes)
