"""Losses of logits, one value for each row."""

from torch import Tensor


def entropy(logits: Tensor) -> Tensor:
    """The entropy of each row's softmax."""
    return cross(logits, logits)


def cross(teacher: Tensor, student: Tensor) -> Tensor:
    """The cross-entropy from one softmax to another. Neither side is detached."""
    return -(teacher.softmax(1) * student.log_softmax(1)).sum(1)


def symmetric(first: Tensor, second: Tensor) -> Tensor:
    """The mean of the cross-entropies in both directions."""
    return (cross(first, second) + cross(second, first)) / 2
