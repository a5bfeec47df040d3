"""MIT-States, and any images that are laid out like it."""
