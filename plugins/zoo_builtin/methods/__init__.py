"""Adaptation methods, one a file. What several need is in `zoo_builtin.parts`."""
