"""Divide images by a label in one sort, however many values it has."""

import numpy as np


def groups_of(labels: np.ndarray) -> list[np.ndarray]:
    """For each value that occurs, from the least up, its positions in order."""
    order = labels.argsort(kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1) if len(order) else []
