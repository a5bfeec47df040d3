"""T3A's support set. A batch costs a sort of the labels, and copies only its own features."""

import torch
from torch import Tensor
from torch.nn.functional import one_hot


class Supports:
    """Each class's most certain features, and their sum.

    A feature stays in its row of `features`. `rows`, `labels` and `entropies` list these by class,
    then by entropy, then by arrival. Free rows come last, since their label is no class's.
    """

    def __init__(self, zeros: Tensor, limit: int | None) -> None:
        """`zeros` is (classes, features), and each class keeps at most `limit` features."""
        self.sums, self.limit, self.free = zeros, limit, len(zeros)
        self.features, self.entropies = zeros[:0], zeros.new_zeros(0)
        self.rows = self.labels = zeros.new_zeros(0, dtype=torch.long)
        self.most_used = 0
        """A bound on the rows in use, which the host knows without asking the device."""

    def add(self, features: Tensor, labels: Tensor, entropies: Tensor) -> None:
        """Add these, and drop each class's least certain beyond the limit."""
        count = len(features)
        self._make_room(count)
        self.features.index_copy_(0, self.rows[-count:], features)
        self.labels[-count:], self.entropies[-count:] = labels, entropies
        self._add_to_sums(features, labels)
        self._sort_by(self.entropies)
        self._sort_by(self.labels)
        self.most_used += count
        if self.limit is not None:
            self._drop_surplus(self.limit, at_most=count)

    def listed(self) -> list[Tensor]:
        """The features, their labels and their entropies."""
        used = self.labels != self.free
        return [self.features[self.rows[used]], self.labels[used], self.entropies[used]]

    def _drop_surplus(self, limit: int, at_most: int) -> None:
        places = torch.arange(len(self.labels), device=self.labels.device)
        ranks = places - torch.searchsorted(self.labels, self.labels)
        is_surplus = (ranks >= limit) & (self.labels != self.free)
        leaving = (~is_surplus).byte().argsort(stable=True)[:at_most]
        negated = self.features[self.rows[leaving]] * -is_surplus[leaving, None].float()
        self._add_to_sums(negated, self.labels[leaving] % self.free)  # Free rows add 0 to class 0.
        self.labels = self.labels.masked_fill(is_surplus, self.free)
        self._sort_by(self.labels)
        self.most_used = min(self.most_used, limit * len(self.sums))

    def _add_to_sums(self, features: Tensor, labels: Tensor) -> None:
        if features.is_cuda:  # There `index_add` sums in no fixed order, so runs would differ.
            self.sums.addmm_(one_hot(labels, len(self.sums)).to(features).T, features)
        else:
            self.sums.index_add_(0, labels, features)

    def _sort_by(self, keys: Tensor) -> None:
        order = keys.argsort(stable=True)
        self.rows, self.labels = self.rows[order], self.labels[order]
        self.entropies = self.entropies[order]

    def _make_room(self, count: int) -> None:
        """Grow by a quarter at least, so that the features are seldom copied."""
        size = len(self.rows)
        if (lacking := self.most_used + count - size) > 0:
            added = max(lacking, size // 4)
            self.features = torch.cat(
                [self.features, self.sums.new_zeros(added, self.sums.shape[1])]
            )
            self.entropies = torch.cat([self.entropies, self.entropies.new_zeros(added)])
            self.labels = torch.cat([self.labels, self.labels.new_full((added,), self.free)])
            self.rows = torch.cat([self.rows, size + torch.arange(added, device=self.rows.device)])
