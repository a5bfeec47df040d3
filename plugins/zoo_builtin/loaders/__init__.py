"""Loaders, one for each library that models come from."""
