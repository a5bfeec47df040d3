"""Cut a stream into segments where its images begin to look different."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from zoo_builtin.stats.image_statistics import ImageStatistics

STRIDE = 8
"""It looks for a change point after this many images, and at the end of each batch."""
WINDOWS = np.array([2, 4, 8, 16, 32, 64])
"""The numbers of latest images that are compared with those before them."""
LONGEST_SEGMENT = 1024
"""Older points of a segment are forgotten."""


class Piece(NamedTuple):
    """The images of a batch that lie in one segment."""

    span: slice
    earlier: int
    """How many images before them belong to the same segment."""
    is_shifted: bool
    """Whether that segment differs in appearance from the source."""


class Segmenter:
    """Holds the points of the images since the last change point."""

    def __init__(self, statistics: ImageStatistics) -> None:
        self.statistics, self.points = statistics, np.empty((0, len(statistics.centre)))

    def pieces(self, points: np.ndarray) -> Iterator[Piece]:
        """Take in a batch's points, and divide the batch at its change points."""
        start = 0
        for first in range(0, len(points), STRIDE):
            stop = min(first + STRIDE, len(points))
            self.points = np.concatenate([self.points, points[first:stop]])[-LONGEST_SEGMENT:]
            if tail := self._since_change():
                if stop - tail > start:
                    yield self._piece(start, stop - tail, self.points[:-tail])
                    start = stop - tail
                self.points = self.points[-tail:]
        yield self._piece(start, len(points), self.points)

    def _piece(self, start: int, stop: int, segment: np.ndarray) -> Piece:
        earlier = max(len(segment) - (stop - start), 0)
        return Piece(slice(start, stop), earlier, self.statistics.differ(segment))

    def _since_change(self) -> int:
        """How many of the latest images differ from the rest, or 0."""
        points = self.points
        windows = WINDOWS[len(points) // 2 >= WINDOWS]
        if not any(self.statistics.differ(points[-size:], points[:-size]) for size in windows):
            return 0
        # The cut that leaves the least variance on its two sides. With S the sum of the last k of
        # n centred points, that is the k with the largest |S|^2 / (k (n - k)).
        lengths = np.arange(1, min(windows[-1], len(points) - 1) + 1)
        sums = (points - points.mean(0))[::-1].cumsum(0)[: len(lengths)]
        return int(lengths[(np.square(sums).sum(1) / (lengths * (len(points) - lengths))).argmax()])
