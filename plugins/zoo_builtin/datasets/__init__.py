"""Datasets, one a file, and the readers that they share."""
