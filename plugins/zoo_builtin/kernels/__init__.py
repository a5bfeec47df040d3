"""Fused operations. Each has a plain reference, a numba kernel and a Triton kernel."""
