"""One batch of the prior filter: a forward pass over its experts, and a backward pass."""

from typing import Any

import numpy as np

from zoo_builtin.kernels.numba_setup import serial

Array = Any


@serial
def follow(
    ratios: Array,
    prior: Array,
    counts: Array,
    weights: Array,
    tasks: int,
    concentration: float,
    hazard: float,
    onset: float,
    maturity: float,
    toll: float,
    look_ahead: bool,
) -> tuple[Array, Array]:
    """Each image's posterior, and its chance of coming from a shifted mix.

    `ratios` are the (images, classes) calibrated probabilities over `prior`. Expert 0 is the
    source's mix, the next `tasks` are remembered ones, and the rest are guesses at when a new
    one began. `counts` and `weights` are theirs, and are updated. All but the source pay
    `toll` nats for each image.
    """
    steps, classes = ratios.shape
    experts = len(weights)
    posteriors = np.zeros((steps, experts, classes), np.float32)
    filtered, evidence = np.zeros((steps, experts)), np.zeros((steps, experts))
    entries, heirs = np.zeros((steps, experts)), np.zeros((steps, experts), np.int64)
    leaving = np.full(experts, hazard)
    leaving[0] = onset
    sizes = counts.sum(1)
    for t in range(steps):
        heirs[t] = np.arange(experts)
        _remember(counts, sizes, weights, heirs[t], tasks, maturity)
        new = tasks + 1 + weights[tasks + 1 :].argmin()
        counts[new], sizes[new], weights[new] = 0, 0, 0
        heirs[t][heirs[t] == new] = -1
        known = (sizes[1 : tasks + 1] > 0).sum()
        entries[t, 0], entries[t, new] = 1, 1
        entries[t, 1 : known + 1] = 1
        entries[t] /= known + 2
        weights[:] = weights * (1 - leaving) + (weights * leaving).sum() * entries[t]

        for e in range(experts):
            if weights[e] > 0:
                total = 0.0
                for c in range(classes):
                    joint = (counts[e, c] + concentration * prior[c]) * ratios[t, c]
                    posteriors[t, e, c] = joint
                    total += joint
                for c in range(classes):
                    posteriors[t, e, c] /= total
                evidence[t, e] = total / (sizes[e] + concentration)
        evidence[t, 0] *= np.exp(toll)
        evidence[t] /= (weights * evidence[t]).sum()
        weights *= evidence[t]
        filtered[t] = weights
        for e in range(1, experts):
            share = weights[e] if e <= tasks else 1.0 * (weights[e] > 0)
            for c in range(classes):
                counts[e, c] += share * posteriors[t, e, c]
            sizes[e] += share

    mixed, shifted = np.zeros((steps, classes)), np.zeros(steps)
    future = np.ones(experts)
    for t in range(steps - 1, -1, -1):
        belief = filtered[t] * future
        belief /= belief.sum()
        shifted[t] = 1 - belief[0]
        for e in range(experts):
            for c in range(classes):
                mixed[t, c] += belief[e] * posteriors[t, e, c]
        if look_ahead:
            ahead = evidence[t] * future
            staying = np.where(heirs[t] < 0, 0.0, ahead[heirs[t]])
            future = (1 - leaving) * staying + leaving * (entries[t] * ahead).sum()
    return mixed, shifted


@serial
def _remember(
    counts: Array, sizes: Array, weights: Array, heirs: Array, tasks: int, maturity: float
) -> None:
    """Once old enough guesses hold most of the weight, make their mean a remembered mix."""
    mature = tasks + 1 + np.flatnonzero(sizes[tasks + 1 :] > maturity - 1e-3)
    weight = weights[mature].sum()
    if tasks == 0 or weight < 0.5:
        return
    slot = 1 + sizes[1 : tasks + 1].argmin()
    counts[slot], weights[slot], heirs[slot] = 0, weight, -1
    for e in mature:
        counts[slot] += weights[e] / weight * counts[e]
        counts[e], sizes[e], weights[e], heirs[e] = 0, 0, 0, slot
    sizes[slot] = counts[slot].sum()
