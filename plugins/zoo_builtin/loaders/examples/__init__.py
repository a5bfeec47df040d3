"""Tiny models on which `zoo check` tries the loaders that have no small one by name."""
