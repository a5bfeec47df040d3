"""Statistics that more than one family of components uses."""
