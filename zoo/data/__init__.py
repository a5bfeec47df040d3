"""Decoded images, their splits and cached activations, and users' folders."""
