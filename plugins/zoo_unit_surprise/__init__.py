"""*Unit-level surprise in neural networks*: its update rule, shifts, data and two proposals."""
