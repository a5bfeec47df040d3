"""Fused operations. Each has a plain reference, a numba kernel and a Triton kernel."""

from zoo_builtin.kernels.hebb import hebb_scan

__all__ = ["hebb_scan"]
