"""Methods that learn to adapt, in training phases of their own."""
