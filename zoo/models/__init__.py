"""Models: loading and saving them, matching their classes with the data's, and training."""
