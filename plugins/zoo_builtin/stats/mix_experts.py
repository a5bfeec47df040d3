"""The forward-backward algorithm over experts, each of which estimates the mix of labels.

Expert 0 is the source's mix. The next `memory` experts are remembered mixes, and the rest are
change-point hypotheses, each of which began at a recent image. With counts n, the baseline p
and concentration k, an expert's mix is the Dirichlet mean (n + k p) / (sum(n) + k).
"""

import numpy as np

Array = np.ndarray

DROPPED = -1
"""The successor of an expert whose slot was given to another."""


def forward_backward(
    ratios: Array,
    prior: Array,
    counts: Array,
    weights: Array,
    memory: int,
    concentration: float,
    hazard: float,
    onset: float,
    maturity: float,
    penalty: float,
    look_ahead: bool,
) -> tuple[Array, Array]:
    """Each image's posterior over classes, and its probability of coming from a shifted mix.

    `ratios` are the (images, classes) calibrated probabilities divided by `prior`, which is one
    baseline for all images or one for each. The experts' (experts, classes) `counts` and their
    `weights` are updated in place. At each image, the source's mix ends with probability `onset`
    and any other with probability `hazard`; and all but the source's pay `penalty` nats. With
    `look_ahead`, later images count too (smoothing).
    """
    steps, experts, first_hypothesis = len(ratios), len(weights), memory + 1
    posteriors = np.empty((steps, *counts.shape), np.float32)
    filtered, likelihoods, entries = np.zeros((3, steps, experts))
    successors = np.tile(np.arange(experts), (steps, 1))
    switch = np.array([onset] + [hazard] * (experts - 1))
    stay, bonus = 1 - switch, np.exp(penalty)
    pseudo_counts = np.broadcast_to(concentration * prior, ratios.shape)
    sizes = counts.sum(1)

    for t, (likelihood, entry, successor) in enumerate(
        zip(likelihoods, entries, successors, strict=True)
    ):
        _remember(counts, sizes, weights, successor, memory, maturity)
        # The least likely hypothesis gives way to one that begins at this image.
        new = first_hypothesis + weights[first_hypothesis:].argmin()
        counts[new], sizes[new], weights[new] = 0, 0, 0
        successor[successor == new] = DROPPED
        # A switch leads to the source's mix, a remembered one or the new one, with equal odds.
        remembered = np.count_nonzero(sizes[1:first_hypothesis])
        entry[: remembered + 1] = entry[new] = 1 / (remembered + 2)
        weights[:] = weights * stay + (weights @ switch) * entry

        is_live = weights > 0
        joint = (counts + pseudo_counts[t]) * ratios[t]
        totals = joint.sum(1)
        posteriors[t] = joint / totals[:, None]
        likelihood[:] = is_live * totals / (sizes + concentration)
        likelihood[0] *= bonus
        likelihood /= weights @ likelihood
        weights *= likelihood
        filtered[t] = weights

        # A hypothesis counts the whole image, a remembered mix its share, and the source's none.
        shares = np.sign(weights)
        shares[0], shares[1:first_hypothesis] = 0, weights[1:first_hypothesis]
        counts += shares[:, None] * posteriors[t]
        sizes += shares

    beliefs, backward = filtered, np.ones(experts)
    for t in range(steps - 1, 0, -1) if look_ahead else ():
        ahead = likelihoods[t] * backward
        staying = np.where(successors[t] == DROPPED, 0, ahead[successors[t]])
        backward = stay * staying + switch * (entries[t] @ ahead)
        beliefs[t - 1] *= backward
    beliefs /= beliefs.sum(1, keepdims=True)
    return np.einsum("te,tec->tc", beliefs, posteriors), 1 - beliefs[:, 0]


def _remember(
    counts: Array, sizes: Array, weights: Array, successor: Array, memory: int, maturity: float
) -> None:
    """Once mature hypotheses hold half of the weight, their mean replaces the smallest memory."""
    if weights[0] > 0.6:  # The source's mix leaves them less than half.
        return
    is_mature = sizes > maturity - 1e-3  # Sizes are sums of rounded probabilities.
    is_mature[: memory + 1] = False
    weight = weights @ is_mature
    if memory == 0 or weight < 0.5:
        return
    slot = 1 + sizes[1 : memory + 1].argmin()
    counts[slot] = weights[is_mature] @ counts[is_mature] / weight
    sizes[slot], weights[slot], successor[slot] = counts[slot].sum(), weight, DROPPED
    counts[is_mature], sizes[is_mature], weights[is_mature], successor[is_mature] = 0, 0, 0, slot
