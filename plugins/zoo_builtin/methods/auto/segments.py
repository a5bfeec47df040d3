"""Cut a stream where its images begin to look different."""

from collections.abc import Iterator

import numpy as np

from zoo_builtin.stats.image_statistics import Looks

STRIDE = 8
TAILS = np.array([2, 4, 8, 16, 32, 64])
"""The numbers of latest images that are compared with those before them."""
LONGEST = 1024


class Regime:
    """The looks of the images since the last change."""

    def __init__(self, looks: Looks) -> None:
        self.looks, self.points = looks, np.empty((0, len(looks.centre)))

    def pieces(self, points: np.ndarray) -> Iterator[tuple[slice, int, bool]]:
        """Take in a batch, and give its runs of alike images.

        Each comes with how many earlier images belong to its regime, and with whether that
        regime looks unlike the source.
        """
        start = 0
        for first in range(0, len(points), STRIDE):
            stop = min(first + STRIDE, len(points))
            self.points = np.concatenate([self.points, points[first:stop]])[-LONGEST:]
            if tail := self._since_change():
                if stop - tail > start:
                    yield self._piece(start, stop - tail, self.points[:-tail])
                    start = stop - tail
                self.points = self.points[-tail:]
        yield self._piece(start, len(points), self.points)

    def _piece(self, start: int, stop: int, regime: np.ndarray) -> tuple[slice, int, bool]:
        earlier = max(len(regime) - (stop - start), 0)
        return slice(start, stop), earlier, self.looks.excess(regime) > 1

    def _since_change(self) -> int:
        """How many of the latest images differ from the rest, or 0."""
        points = self.points
        tails = TAILS[len(points) // 2 >= TAILS]
        if not any(self.looks.excess(points[-tail:], points[:-tail]) > 1 for tail in tails):
            return 0
        # The cut that leaves the least variance on its two sides.
        lengths = np.arange(1, min(tails[-1], len(points) - 1) + 1)
        sums = (points - points.mean(0))[::-1].cumsum(0)[: len(lengths)]
        return int(lengths[(np.square(sums).sum(1) / (lengths * (len(points) - lengths))).argmax()])
