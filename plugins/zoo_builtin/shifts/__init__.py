"""Holdouts and shifts."""
