"""Whole jobs, as Python functions. The commands are thin layers over them."""
