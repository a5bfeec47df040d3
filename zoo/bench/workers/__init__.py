"""Spread one run over processes and machines."""
