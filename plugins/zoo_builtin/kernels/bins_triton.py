# mypy: disable-error-code="no-untyped-def,untyped-decorator,misc"
"""Soft binning on a GPU. A program sums some rows of some units in registers.

The logits are written relative to the largest, as in `bins_numba`.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from zoo_builtin.kernels import bins_reference

BINS = tl.constexpr(bins_reference.BINS)
MAX_CHUNKS = 512


def counts(x: Tensor, low: Tensor, width: Tensor, tau: float) -> Tensor:
    """(units, BINS) counts."""
    rows, units = x.shape
    chunks = min(triton.cdiv(rows, 64), MAX_CHUNKS)
    partial = x.new_empty(chunks, units, bins_reference.BINS)
    with torch.cuda.device_of(x):
        count_kernel[(chunks, triton.cdiv(units, 32))](
            x, low, width, partial, 1 / tau, rows, units, ROWS=8, UNITS=32
        )
    return partial.sum(0)


@triton.jit(do_not_specialize=["rows", "units"])
def count_kernel(
    x, low, width, partial, inverse_tau, rows, units, ROWS: tl.constexpr, UNITS: tl.constexpr
):
    chunk, unit = tl.program_id(0), tl.program_id(1) * UNITS + tl.arange(0, UNITS)
    bins = tl.arange(0, 16)
    j = bins.to(tl.float32)[None, None, :]
    start = tl.load(low + unit, mask=unit < units, other=0.0)
    scale = 1.0 / tl.load(width + unit, mask=unit < units, other=1.0)
    total = tl.zeros((UNITS, 16), tl.float32)
    for first in range(chunk * ROWS, rows, tl.num_programs(0) * ROWS):
        row = first + tl.arange(0, ROWS)
        inside = (row < rows)[:, None] & (unit < units)[None, :]
        values = tl.load(x + row.to(tl.int64)[:, None] * units + unit[None, :], inside, 0.0)
        u = ((values - start[None, :]) * scale[None, :])[:, :, None]
        nearest = tl.minimum(tl.maximum(tl.floor(8 * u) + 1, 0.0), BINS - 1.0)
        logit = (j - nearest) * (u - (j + nearest - 1) / 16) * inverse_tau
        weight = tl.exp(tl.where(j < BINS, logit, -1e30))
        member = weight / tl.sum(weight, 2)[:, :, None]
        total += tl.sum(tl.where(inside[:, :, None], member, 0.0), 0)
    kept = (unit < units)[:, None] & (bins < BINS)[None, :]
    tl.store(partial + (chunk * units + unit)[:, None] * BINS + bins[None, :], total, kept)
