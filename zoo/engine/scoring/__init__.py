"""Accuracy with its interval, from labels, from an estimate, or from both. NumPy only."""
