"""Soft binning on a CPU, vectorised across units.

With u a sample's place in its unit's range and k the bin that it falls in, the logit of
bin j less the largest logit is (j - k) * (u - (j + k - 1) / 16) / tau.
"""

import numpy as np
import torch
from numba import prange
from torch import Tensor

from zoo_builtin.kernels.bins_reference import BINS
from zoo_builtin.kernels.numba_setup import parallel, serial, use_torch_threads

Array = np.ndarray

MAX_CHUNKS = 32
"""Samples are chunked the same way for any number of threads, so the sums are the same too."""
FLUSH_EVERY = 256
"""Samples summed in single precision before they are added to the totals."""


def counts(x: Tensor, low: Tensor, width: Tensor, tau: float) -> Tensor:
    """(units, BINS) counts."""
    use_torch_threads()
    totals = torch.zeros(min(MAX_CHUNKS, len(x) // 16 + 1), BINS, x.shape[1], dtype=torch.float64)
    _count(x.numpy(), low.numpy(), (1 / width).numpy(), 1 / tau, totals.numpy())
    return totals.sum(0).T.to(x.dtype)


@serial
def _locate(x: Array, low: Array, scale: Array, u: Array, nearest: Array) -> None:
    real = x.dtype.type
    for i in range(len(x)):
        u[i] = (x[i] - low[i]) * scale[i]
        nearest[i] = min(max(np.floor(real(8) * u[i]) + real(1), real(0)), real(BINS - 1))


@serial
def _softmax_term(
    j: float, u: Array, nearest: Array, inverse_tau: float, weight: Array, total: Array
) -> None:
    real = u.dtype.type
    for i in range(len(u)):
        logit = (j - nearest[i]) * (u[i] - (j + nearest[i] - real(1)) * real(1 / 16)) * inverse_tau
        # exp(z) as a polynomial in z / 32, squared five times: a call would not vectorise.
        z = max(logit, real(-28)) * real(1 / 32)
        e = real(1 / 24) + z * (real(1 / 120) + z * (real(1 / 720) + z * real(1 / 5040)))
        e = real(1) + z * (real(1) + z * (real(1 / 2) + z * (real(1 / 6) + z * e)))
        e = e * e
        e = e * e
        e = e * e
        e = e * e
        weight[i] = e * e
        total[i] += e * e


@serial
def _add(to: Array, weight: Array, factor: Array) -> None:
    for i in range(len(to)):
        to[i] += weight[i] * factor[i]


@serial
def _count_chunk(x: Array, low: Array, scale: Array, inverse_tau: float, totals: Array) -> None:
    real, units = x.dtype.type, x.shape[1]
    weights, partial = np.empty((BINS, units), x.dtype), np.zeros((BINS, units), x.dtype)
    u, nearest, total = np.empty_like(low), np.empty_like(low), np.empty_like(low)
    for row in range(len(x)):
        _locate(x[row], low, scale, u, nearest)
        total[:] = 0
        for j in range(BINS):
            _softmax_term(real(j), u, nearest, real(inverse_tau), weights[j], total)
        for i in range(units):
            total[i] = real(1) / total[i]
        for j in range(BINS):
            _add(partial[j], weights[j], total)
        if (row + 1) % FLUSH_EVERY == 0 or row + 1 == len(x):
            for j in range(BINS):
                for i in range(units):
                    totals[j, i] += partial[j, i]
                    partial[j, i] = 0


@parallel
def _count(x: Array, low: Array, scale: Array, inverse_tau: float, totals: Array) -> None:
    chunks = len(totals)
    for chunk in prange(chunks):
        rows = x[len(x) * chunk // chunks : len(x) * (chunk + 1) // chunks]
        _count_chunk(rows, low, scale, inverse_tau, totals[chunk])
