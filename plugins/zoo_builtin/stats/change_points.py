"""The detector's tests: after each scene, the mean of each window of the latest is compared."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from zoo_builtin.stats.pixel_reference import PixelReference

WINDOWS = np.array([3, 4, 5, 6, 8, 10, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256])
MEMORY = int(WINDOWS[-1])
"""Older scenes are forgotten."""
RETURN_SCENES = 12
"""Fewer cannot tell the source from a mild shift, so they end none."""

Places = int | np.ndarray


class Change(NamedTuple):
    """With positions among a segment's points."""

    end: int
    """How many points it took to see it."""
    start: int
    """The first of the new segment."""
    evidence: int
    """The size of the window that showed a shift, or 0 for the return to the source."""


class Agreement:
    """For runs of scenes, the share of their pairs to which the model gives the same answer."""

    def __init__(self, answers: np.ndarray) -> None:
        self._counts = np.zeros((len(answers) + 1, len(given := np.unique(answers))), np.int16)
        """How often each answer was given before each place."""
        (answers[:, None] == given).cumsum(0, out=self._counts[1:])

    def at_most(self, start: Places, end: Places) -> np.ndarray:
        """To show a shift. One more pair is taken to agree, as a short run has few."""
        return self._share(start, end, 1)

    def at_least(self, start: Places, end: Places) -> np.ndarray:
        """To end one. One pair is taken to agree by chance."""
        return self._share(start, end, -1)

    def _share(self, start: Places, end: Places, more: int) -> np.ndarray:
        each, count = self._counts[end] - self._counts[start], np.subtract(end, start)
        ordered = np.einsum("...a,...a", each, each, dtype=np.int32) - count
        return np.asarray(np.maximum(ordered + 2 * more, 0) / np.maximum(count * (count - 1), 1))


class Windows:
    """Each window of a segment's points that ends after the first `known`, in order of its end."""

    def __init__(
        self, reference: PixelReference, points: np.ndarray, answers: np.ndarray, known: int
    ) -> None:
        self.reference, self.points, self.agreement = reference, points, Agreement(answers)
        ends = np.arange(known, len(points)) + 1
        rows, columns = np.nonzero(ends[:, None] >= WINDOWS)
        self.ends, self.sizes = ends[rows], WINDOWS[columns]
        self.oldest, self.starts = (self.ends - MEMORY).clip(0), self.ends - self.sizes
        self.sums = np.zeros((len(points) + 1, points.shape[1]))
        points.cumsum(0, out=self.sums[1:])
        self.means = (self.sums[self.ends] - self.sums[self.starts]) / self.sizes[:, None]

    def first_change(self, evidence: int, mean_run: float) -> Change | None:
        """The first that any shows. `evidence` is that of the change which began the segment."""
        level = 1 / (mean_run * len(WINDOWS))
        if not evidence:
            return next(self.shifts(level), None)
        tests = self.further_shifts(level), self.returns(level, evidence)
        return min(filter(None, (next(test, None) for test in tests)), default=None)

    def shifts(self, level: float) -> Iterator[Change]:
        """In a segment that has looked like the source: where a window no longer does."""
        agreeing = self.agreement.at_most(self.starts, self.ends)
        p_values = self.reference.p_values(self.means, self.sizes, agreeing, below=level)
        for row in self._in_order(p_values, level):
            start = self._likeliest_start(row, 0 * self.means[row], self.means[row])
            yield Change(int(self.ends[row]), start, int(self.sizes[row]))

    def further_shifts(self, level: float) -> Iterator[Change]:
        """In a shifted one: where a window differs from the points before it and the source too."""
        earlier, olds = self._earlier()
        moves, counts = self.means - olds, earlier.clip(1)
        agreeing = np.maximum(
            self.agreement.at_most(self.starts, self.ends),
            self.agreement.at_most(self.oldest, self.starts),
        )
        p_values = self.reference.p_values(moves, self.sizes, agreeing, counts, below=level)
        # A segment of mixed shifts varies far more than the source does.
        rows = np.flatnonzero((p_values < level) & (earlier >= WINDOWS[0]))
        p_values, variances = np.ones_like(p_values), self._variances(rows, moves[rows])
        p_values[rows] = self.reference.p_values(
            moves[rows], self.sizes[rows], agreeing[rows], counts[rows], variances
        )
        for row in self._in_order(p_values, level):
            start, end = self._likeliest_start(row, olds[row], self.means[row]), int(self.ends[row])
            run, agreeing = self.points[start:end], self.agreement.at_most(start, end)
            if self.reference.p_value(run, agreeing) < level:
                yield Change(end, start, int(self.sizes[row]))

    def returns(self, level: float, evidence: int) -> Iterator[Change]:
        """Likewise: where a window has moved towards the source, and is ordinary for it.

        Or where the whole segment is ordinary, with as many points as showed the shift.
        """
        earlier, olds = self._earlier()
        agreeing = self.agreement.at_least(self.starts, self.ends)
        is_near = self.reference.p_values(self.means, self.sizes, agreeing, below=0.5) > 0.5
        rows = np.flatnonzero(is_near & (self.sizes >= RETURN_SCENES))
        # The way back is known beforehand, so the move along it is tested in one dimension.
        lengths = np.linalg.norm(olds[rows], axis=1).clip(1e-9)
        moves = (self.means[rows] * olds[rows]).sum(1) / lengths - lengths
        shares = 1 / self.sizes[rows] + 1 / earlier[rows].clip(1)
        p_values = ndtr(moves / np.sqrt(self._variances(rows, olds[rows]) * shares))
        is_whole = (earlier[rows] == 0) & (self.sizes[rows] >= evidence)
        for row in rows[(p_values < level) | is_whole]:
            start, end = self._likeliest_start(row, olds[row], 0 * olds[row]), int(self.ends[row])
            run, agreeing = self.points[start:end], self.agreement.at_least(start, end)
            if len(run) >= RETURN_SCENES and self.reference.are_ordinary(run, agreeing):
                yield Change(end, start, 0)

    def _in_order(self, p_values: np.ndarray, level: float) -> np.ndarray:
        """The windows that pass, by their ends. Of those that end together, the clearest first."""
        rows = np.flatnonzero(p_values < level)
        return rows[np.lexsort((p_values[rows], self.ends[rows]))]

    def _earlier(self) -> tuple[np.ndarray, np.ndarray]:
        """How many points come before each window, and their mean."""
        counts = self.starts - self.oldest
        return counts, (self.sums[self.starts] - self.sums[self.oldest]) / counts.clip(1)[:, None]

    def _variances(self, rows: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """Of the points before those windows, along a direction for each. At least the source's."""
        units = directions / np.linalg.norm(directions, axis=1, keepdims=True).clip(1e-9)
        places = np.arange(len(self.points))
        is_earlier = (self.oldest[rows, None] <= places) & (places < self.starts[rows, None])
        along, counts = units @ self.points.T * is_earlier, is_earlier.sum(1).clip(1)
        found = np.square(along).sum(1) / counts - np.square(along.sum(1) / counts)
        return np.maximum(found, self.reference.variance)

    def _likeliest_start(self, row: int, old: np.ndarray, new: np.ndarray) -> int:
        """Where, up to that window's end, the mean most likely moved from `old` to `new`."""
        gains = (self.points[self.oldest[row] : self.ends[row]] - (old + new) / 2) @ (new - old)
        return int(self.oldest[row] + gains[::-1].cumsum()[::-1].argmax())
