"""How the CPU kernels are compiled and threaded."""

from collections.abc import Callable
from typing import Any

import numba
import torch

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

# Sums may be reordered, which lets loops vectorise; NaN and infinity keep their meaning.
_OPTIONS = {
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},
    "error_model": "numpy",
    "cache": True,
}


serial: Decorator = numba.njit(**_OPTIONS)
inline: Decorator = numba.njit(forceinline=True, **_OPTIONS)
parallel: Decorator = numba.njit(parallel=True, **_OPTIONS)


def use_torch_threads() -> None:
    """Give the kernels as many threads as torch has."""
    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    # If the two share one OpenMP library, starting numba has just reset torch's count.
    torch.set_num_threads(threads)
