"""How the CPU kernels are compiled and threaded."""

from collections.abc import Callable
from typing import Any

import numba
import torch
from numba.core.compiler import Compiler

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

# Sums may be reordered, which lets loops vectorise; NaN and infinity keep their meaning.
_OPTIONS = {
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},
    "error_model": "numpy",
    "cache": True,
}


class _Disjoint(Compiler):  # type: ignore[misc]
    """Tells LLVM that no array argument that is written overlaps another argument."""

    def define_pipelines(self) -> Any:
        self.state.flags.noalias = True
        return super().define_pipelines()


serial: Decorator = numba.njit(**_OPTIONS)
inner: Decorator = numba.njit(_nrt=False, forceinline=True, pipeline_class=_Disjoint, **_OPTIONS)
"""For code that allocates nothing and writes to no array that overlaps another argument.

It is inlined, counts no references and tests for no overlap, which would take a fifth of
the time of a loop over a few hundred numbers.
"""
parallel: Decorator = numba.njit(parallel=True, **_OPTIONS)


def use_torch_threads() -> None:
    """Give the kernels as many threads as torch has."""
    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    torch.set_num_threads(threads)  # They may share OpenMP, whose count numba's start resets.
