"""Helpers for torch modules that more than one family of components uses."""
