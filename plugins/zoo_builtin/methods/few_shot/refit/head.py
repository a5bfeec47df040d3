"""Fit the labelled classes' rows of the last layer to corrected answers, and keep the others."""

from collections.abc import Mapping
from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, one_hot

from zoo_builtin.methods.few_shot.refit.corrections import Correction, fitting_scale
from zoo_builtin.methods.few_shot.refit.stand_ins import held_out, like_the_source, like_the_target
from zoo_builtin.nn.heads import bias_of

ITERATIONS = 40
PENALTY = 30.0
"""On the variance that the change adds to a class's logits, against the summed loss."""
NEW_CLASS_PENALTY = 3.0
"""A new class's row holds nothing worth keeping."""
SHRINKAGE = 0.3
"""Of the mean variance, added to that of each direction before whitening."""
STAND_IN_WORTH = 5.0
"""Each kind of stand-ins for a class counts as this many images."""
COMMON_SHARE = 0.2
"""A class with less than this share of the commonest one's labels is guarded, as if it had none."""
STEP_SHARES = (1, 0.5, 0.25, 0)
"""Of the fitted change. Guarding the other classes may cost a large one more than it gains."""
TOLERATED_LOSS = 0.02
"""Of the stand-ins that the layer got right."""


@torch.no_grad()
def refit_layer(
    layer: nn.Linear,
    x: Tensor,
    labels: Tensor,
    found: Correction,
    stored: Mapping[str, Tensor],
    *,
    forget: bool,
) -> None:
    """In place. `x` is its input for all images, the labelled first. `stored` may be empty."""
    claimed = float(layer(x).softmax(1).amax(1).mean())
    _rescale(layer, found.scale)
    targets, taught = found.targets.to(x), labels.unique()
    counts = labels.bincount(minlength=layer.out_features)
    is_common, guards = counts >= COMMON_SHARE * counts.max(), []
    if forget:
        targets = targets * (counts > 0)
    elif not is_common.all():
        rare, answers = (~is_common).nonzero()[:, 0], layer(x).argmax(1)
        is_upheld = targets.argmax(1) == answers
        guards = [like_the_target(layer, x[is_upheld & is_common[answers]], rare)]
        guards += [like_the_source(stored, rare)] if stored else []
        guards += [held_out(stored, rare)] if "guard/inputs" in stored else []
        guards = [_answered_rightly(layer, *guard) for guard in guards]
    rows = [(x, targets)] + [
        (own, one_hot(k, layer.out_features) * (STAND_IN_WORTH / k.bincount()[k])[:, None])
        for own, k in guards
        if len(k)
    ]
    inputs, wanted = map(torch.cat, zip(*rows, strict=True))
    is_new = ~torch.isin(taught, stored["classes/counts"].nonzero() if stored else taught)
    penalties = torch.where(is_new, NEW_CLASS_PENALTY, PENALTY)
    step, shift = _fit_rows(layer, inputs, wanted, taught, penalties)

    def moved(share: float) -> nn.Linear:
        own = deepcopy(layer)
        own.weight[taught] += share * step
        own.bias[taught] += share * shift
        for guard in guards:
            protect(own, *guard, is_common.nonzero()[:, 0])
        return own

    def agreement(own: nn.Linear) -> float:
        # The labelled images are learned by heart, so the others judge if there are enough.
        first = len(labels) if len(x) >= 2 * len(labels) else 0
        return float(targets.gather(1, own(x).argmax(1, keepdim=True))[first:].sum())

    layer.load_state_dict(max(map(moved, STEP_SHARES), key=agreement).state_dict())
    if is_new.any():  # Being wrong on a class that it never knew is no sign of overconfidence.
        _rescale(layer, 1 / found.scale)
    else:
        logits = layer(x).cpu()
        hits = (logits[: len(labels)].argmax(1) == labels.cpu()) & ~found.mistakes
        _rescale(layer, fitting_scale(logits, hits, claimed))


def _rescale(layer: nn.Linear, factor: float) -> None:
    for parameter in (layer.weight, bias_of(layer)):
        parameter.mul_(factor)


def _answered_rightly(layer: nn.Linear, x: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    is_right = layer(x).argmax(1) == labels
    return x[is_right], labels[is_right]


@torch.enable_grad()
def _fit_rows(
    layer: nn.Linear, x: Tensor, wanted: Tensor, taught: Tensor, penalties: Tensor
) -> tuple[Tensor, Tensor]:
    """The change of the taught rows' weights and biases, by logistic regression.

    A row of `wanted` sums to its image's weight. The other classes' logits do not change, so they
    count as one class, at any number of them.
    """
    is_left_out = ~torch.isin(torch.arange(layer.out_features, device=x.device), taught)
    logits, centre, white = layer(x).detach(), x.mean(0), _whitening(x, wanted.argmax(1))
    inputs, start, targets = (x - centre) @ white, logits[:, taught], wanted[:, taught]
    rest = logits[:, is_left_out].logsumexp(1, keepdim=True).clamp_min(-1e9)
    targets = torch.cat([targets, wanted[:, is_left_out].sum(1, keepdim=True)], 1)
    change = x.new_zeros(x.shape[1], len(taught), requires_grad=True)
    offset = x.new_zeros(len(taught), requires_grad=True)
    optimizer = torch.optim.LBFGS(
        [change, offset], max_iter=ITERATIONS, history_size=10, line_search_fn="strong_wolfe"
    )

    def loss() -> Tensor:
        optimizer.zero_grad()
        moved = torch.cat([start + inputs @ change + offset, rest], 1)
        penalty = (penalties * change.square()).sum() + 0.01 * offset.square().sum()
        value = cross_entropy(moved, targets) + penalty / len(x)
        value.backward()
        return value

    optimizer.step(loss)
    step = (white @ change).detach()
    return step.T, offset.detach() - centre @ step


def _whitening(x: Tensor, labels: Tensor) -> Tensor:
    """Of the variation within the classes, so that a faint but steady difference can be learned."""
    counts = labels.bincount().clamp_min(1)[:, None]
    means = x.new_zeros(len(counts), x.shape[1]).index_add_(0, labels, x) / counts
    residuals = (x - means[labels]).double().cpu()
    values, vectors = torch.linalg.eigh(residuals.T @ residuals / len(x))
    floor = SHRINKAGE * values.mean() + 1e-3 * x.var(0, correction=0).mean().item() + 1e-12
    return (vectors / (values.clamp_min(0) + floor).sqrt()).to(x)


def protect(layer: nn.Linear, x: Tensor, labels: Tensor, taught: Tensor) -> None:
    """Lower the taught classes' biases until they take nearly none of these, of other classes."""
    if len(x):
        logits = layer(x)
        gaps = logits[:, taught].amax(1) - logits.gather(1, labels[:, None])[:, 0]
        layer.bias[taught] -= gaps.quantile(1 - TOLERATED_LOSS).clamp_min(0)
