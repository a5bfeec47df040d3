"""What labels show beyond accuracy: each class's recall, the confusions, and calibration."""

from collections import Counter

import numpy as np

from zoo.engine.scoring.intervals import Interval, measured

CONFIDENCE_BINS = 10


def recalls(labels: np.ndarray, hits: np.ndarray, scenes: np.ndarray) -> dict[str, Interval]:
    """For each class among the labels, the share of its images that are answered rightly."""
    members = {str(name): labels == name for name in np.unique(labels)}
    return {name: measured(hits[own], scenes[own]) for name, own in members.items()}


def confusions(labels: np.ndarray, answers: np.ndarray) -> list[tuple[str, str, int]]:
    """Each class, a wrong answer for it and how often that was given. The commonest come first."""
    wrong = labels != answers
    counts = Counter(zip(labels[wrong].tolist(), answers[wrong].tolist(), strict=True))
    return [(label, answer, count) for (label, answer), count in counts.most_common()]


def calibration_error(confidences: np.ndarray, hits: np.ndarray) -> float:
    """The expected calibration error: |confidence - accuracy| in bins of equal width, averaged."""
    bins = np.minimum(confidences * CONFIDENCE_BINS, CONFIDENCE_BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, confidences - hits)).sum() / len(hits))
