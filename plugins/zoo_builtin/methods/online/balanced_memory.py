"""RoTTA's memory, in tensors of a fixed size."""

from collections.abc import Sequence
from math import inf, log

import torch
from torch import Tensor

Item = tuple[Tensor, int, float, int]
"""An image, its label and entropy, and the time of its arrival."""


class Memory:
    """Images balanced over their predicted classes. The new and the certain stay.

    The first places fill first. An empty one has the label -1 and an infinite entropy.
    """

    def __init__(self, capacity: int, classes: int, device: torch.device) -> None:
        self.capacity, self.classes = capacity, classes
        self.places = torch.arange(capacity, device=device)
        self.labels, self.ages = torch.full_like(self.places, -1), torch.zeros_like(self.places)
        self.entropies = torch.full((capacity,), inf, device=device)
        self.images = torch.zeros(0, device=device)
        """With a spare place, to which the rejected images go."""

    @property
    def is_filled(self) -> Tensor:
        """For each place, whether it holds an image."""
        return self.labels >= 0

    def offer(self, images: Tensor, labels: Tensor, entropies: Tensor) -> None:
        """Let each image in turn take an empty place, or that of a rival with a higher score.

        Each outcome changes the next image's rivals, so the loop is needed. It moves no pixels.
        """
        entropies = entropies.to(self.entropies)
        for label, entropy, score in zip(
            labels, entropies, self._score(0.5, entropies), strict=True
        ):
            scores = self._score((self.ages / self.capacity).sigmoid(), self.entropies)
            highest, place = scores.where(self._rivals(label), -inf).max(0)
            is_taken = (self.places == place) & (score < highest)
            torch.where(is_taken, label, self.labels, out=self.labels)
            torch.where(is_taken, entropy, self.entropies, out=self.entropies)
            self.ages.masked_fill_(is_taken, 0).add_(1)
        own_ages = len(images) - torch.arange(len(images), device=images.device)
        has_stayed, places = ((own_ages[:, None] == self.ages) & self.is_filled).byte().max(1)
        self._store(images, places.where(has_stayed > 0, self.capacity))

    def contents(self) -> tuple[Tensor, Tensor, Tensor]:
        """The images, their ages and `is_filled`. The oldest come first, and empty places last."""
        order = self.ages.where(self.is_filled, 0).argsort(descending=True, stable=True)
        return self.images[order], self.ages[order], self.is_filled[order]

    def items(self, now: int) -> list[Item]:
        """What it holds, for a saved state."""
        columns = self.labels.tolist(), self.entropies.tolist(), (now - self.ages).tolist()
        return [item for item in zip(self.images, *columns, strict=False) if item[1] >= 0]

    def load(self, items: Sequence[Item], now: int) -> None:
        """The inverse of `items`."""
        for place, (image, label, entropy, arrival) in enumerate(items):
            self._store(image[None], self.places[place : place + 1])
            self.labels[place], self.entropies[place] = label, entropy
            self.ages[place] = now - arrival

    def _rivals(self, label: Tensor) -> Tensor:
        """Its own class, if that has its share. Else the empty places, or the largest classes."""
        is_same = self.labels == label
        sizes = (self.labels[:, None] == self.labels).sum(1).where(self.is_filled, self.capacity)
        is_largest = sizes == sizes.max()
        return is_same.where(is_same.sum() >= self.capacity / self.classes, is_largest)

    def _score(self, staleness: Tensor | float, entropies: Tensor) -> Tensor:
        """sigmoid(age / capacity) + entropy / ln K. The highest score is the first to go."""
        return staleness + entropies / log(max(self.classes, 2))

    def _store(self, images: Tensor, places: Tensor) -> None:
        if not len(self.images):
            self.images = images.new_zeros(self.capacity + 1, *images.shape[1:])
        self.images.index_copy_(0, places, images)
