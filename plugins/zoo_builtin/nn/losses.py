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


def likelihood_ratio(logits: Tensor) -> Tensor:
    """The soft likelihood ratio loss, -sum(q ln(q / (1 - q))), with q = min(p, 0.99)."""
    q = logits.softmax(1).clamp_max(0.99)
    return -(q * (q / (1 - q) + 1e-5).log()).sum(1)
