"""Replay a body's forward and backward passes as CUDA graphs, in place of hundreds of launches.

A replay repeats only the device's work. So only the body is captured: the rest of a method's step
stays Python, and may count, branch and draw as it likes. `passes` decides when to capture, `state`
finds all that a pass depends on, `operators` what no graph can repeat, and `captured` tests a graph
against the plain pass before its first use. `cuda` holds the calls that need a GPU.
"""

from zoo.core.graphs.passes import Passes

__all__ = ["Passes"]
