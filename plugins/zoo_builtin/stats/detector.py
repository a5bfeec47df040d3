"""Whether the images have changed, and since when: for `auto`, `zoo diagnose` and the alarm alike.

Each image is a point: its whitened pixel statistics. Another mix of classes moves the mean point
only as far as the source's classes reach. After each image, the means of the latest 4 to 256 are
tested for lying further out than that by more than chance. A run that does, and that also differs
from a shifted segment before it, begins a new segment. A video's repeated frames count once.

It reads pixels alone, so it takes no pass through the model, and adapting cannot hide a shift.
"""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.special import chdtri, ndtri
from torch import Tensor

from zoo import Batch, Source
from zoo_builtin.stats.changes import changes_in_words
from zoo_builtin.stats.pixel_reference import CHUNK, PixelReference
from zoo_builtin.stats.pixel_statistics import NAMES, pixel_statistics

PART = "detector/1"
MEAN_RUN = 100_000
"""The tests' level: on average this many unchanged scenes come before a false alarm."""
WINDOWS = np.array([4, 5, 6, 8, 10, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256])
"""The numbers of latest scenes that are tested. Older scenes are forgotten."""
RECENT_SCENES = 8
"""A frame may repeat any of this many. As many must look like the source to end a shift."""
OUTLANDISH = 1.5
"""A frame this many times as far out as any source image always counts, as a black one does."""
SOURCE_IMAGES = 2000
FOLDER_IMAGES = 5000


def calibrate_detector(source: Source) -> dict[str, Tensor]:
    """The detector's part of the reference."""
    return PixelReference.of(source.train[:SOURCE_IMAGES]).stored()


class Seen(NamedTuple):
    """For each image of a batch, with all of that batch as evidence."""

    shifted: np.ndarray
    """Whether it looks unlike the source."""
    new_scene: np.ndarray
    """False for a repeated frame."""
    segment: np.ndarray
    """How many images of the stream came before its segment, which has one appearance."""

    def pieces(self) -> Iterator[tuple[slice, int, bool]]:
        """Each run of images of one segment, with their `segment` and `shifted`."""
        cuts = 1 + np.flatnonzero(np.diff(self.segment))
        for start, stop in pairwise([0, *cuts.tolist(), len(self.segment)]):
            yield slice(start, stop), int(self.segment[start]), bool(self.shifted[start])


class Detector:
    """Follows one stream. What it finds does not depend on how the stream is cut into batches."""

    def __init__(self, calibration: Mapping[str, Tensor], mean_run: float = MEAN_RUN) -> None:
        self.reference = reference = PixelReference.restore(calibration)
        self.level = 1 / (mean_run * len(WINDOWS))
        """Of each single test."""
        errors = reference.variance * (1 / WINDOWS + 1 / reference.images)
        chance = np.sqrt(errors * chdtri(reference.freedom, self.level))
        self._least_lengths = chance + reference.radius / WINDOWS
        """No shorter mean of each window passes the test, so most need none."""
        self.images, self.since, self.shifted = 0, 0, False
        """How many have come, how many before the current segment, and whether that is shifted."""
        self.changes: list[str] = []
        """How it differs from the source, in words."""
        self._scenes = 0
        """How many the segment has had. The next three hold its latest."""
        self._statistics = self._points = self._recent = np.empty((0, len(NAMES)))
        self._places = np.empty(0, int)

    def observe(self, batch: Batch) -> Seen:
        """Take in the stream's next images."""
        return self.take(statistics_of(batch))

    def take(self, statistics: np.ndarray) -> Seen:
        """Likewise, given their `pixel_statistics`."""
        reference, before, count = self.reference, self.images, len(statistics)
        seen = Seen(np.full(count, self.shifted), np.zeros(count, bool), np.full(count, self.since))
        points, frames = reference.points(statistics), statistics @ reference.frame_whitening
        distances = np.linalg.norm(reference.whitened(statistics), axis=1)
        for place, is_outlandish in enumerate(distances > OUTLANDISH * reference.farthest):
            if is_outlandish or np.square(self._recent - frames[place]).sum(1).min(initial=2) > 1:
                seen.new_scene[place] = True
                self._recent = _with(self._recent, frames[place], RECENT_SCENES)
                if self._take_scene(statistics[place], points[place], before + place):
                    first = max(self.since - before, 0)
                    seen.shifted[first:], seen.segment[first:] = self.shifted, self.since
        self.images += count
        return seen

    def _take_scene(self, statistics: np.ndarray, point: np.ndarray, place: int) -> bool:
        """Whether it showed that a new segment has begun."""
        self._statistics = _with(self._statistics, statistics, WINDOWS[-1])
        self._points = _with(self._points, point, WINDOWS[-1])
        self._places = _with(self._places, np.array(place), WINDOWS[-1])
        self._scenes += 1
        sizes = WINDOWS[: WINDOWS.searchsorted(len(self._points), "right")]
        means = self._points[::-1].cumsum(0)[sizes - 1] / sizes[:, None]
        is_cut = self._find_shift(means, sizes) or (
            self.shifted and self._find_return(means, sizes)
        )
        # The words are renewed as the evidence doubles, so that they seldom change.
        if self.shifted and (is_cut or self._scenes.bit_count() == 1):
            self.changes = changes_in_words(self._statistics, self.reference)
        return is_cut

    def _find_shift(self, means: np.ndarray, sizes: np.ndarray) -> bool:
        """Begin a segment if a window differs from the source, and from a shifted segment too."""
        reference = self.reference
        if (np.square(means).sum(1) <= self._least_lengths[: len(sizes)] ** 2).all():
            return False
        p_values = reference.p_values(means, sizes, reference.images, reference.variance)
        olds = np.zeros_like(means)
        if self.shifted:
            earlier = len(self._points) - sizes
            counts = earlier.clip(1)
            olds = (self._points.sum(0) - means * sizes[:, None]) / counts[:, None]
            variances = self._variances(means - olds, earlier)
            to_segment = reference.p_values(means - olds, sizes, counts, variances)
            p_values = np.where(earlier < WINDOWS[0], 1, np.maximum(p_values, to_segment))
        if p_values[best := p_values.argmin()] >= self.level:
            return False
        self._cut(self._likeliest_start(olds[best], means[best]), shifted=True)
        return True

    def _find_return(self, means: np.ndarray, sizes: np.ndarray) -> bool:
        """Begin a segment if a window is ordinary for the source, and nearer it than before."""
        reference, earlier = self.reference, len(self._points) - sizes
        counts = earlier.clip(1)
        olds = (self._points.sum(0) - means * sizes[:, None]) / counts[:, None]
        lengths = np.linalg.norm(olds, axis=1).clip(1e-9)
        errors = np.sqrt(self._variances(olds, earlier) * (1 / sizes + 1 / counts))
        falls = (lengths - (means * olds).sum(1) / lengths) / errors
        is_back = (sizes >= RECENT_SCENES) & ((earlier == 0) | (falls > -ndtri(self.level)))
        if is_back.any():
            is_back &= reference.p_values(means, sizes, reference.images, reference.variance) > 0.5
        if not is_back.any():
            return False
        # The end of one shift and the start of an opposite one also have an ordinary mean.
        first = self._likeliest_start(olds[is_back.argmax()], np.zeros(len(NAMES)))
        if len(self._points) - first < RECENT_SCENES or self._p_value(self._points[first:]) < 0.5:
            return False
        self._cut(first, shifted=False)
        return True

    def _p_value(self, points: np.ndarray) -> float:
        reference, count = self.reference, np.array([len(points)])
        return reference.p_values(
            points.mean(0)[None], count, reference.images, reference.variance
        )[0]

    def _variances(self, moves: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Along each move, of so many of the segment's first points. At least the source's."""
        units = moves / np.linalg.norm(moves, axis=1, keepdims=True).clip(1e-9)
        along = units @ self._points.T * (np.arange(len(self._points)) < counts[:, None])
        counts = counts.clip(1)
        found = np.square(along).sum(1) / counts - np.square(along.sum(1) / counts)
        return np.maximum(found, self.reference.variance)

    def _likeliest_start(self, old: np.ndarray, new: np.ndarray) -> int:
        """Where in the segment the mean point most likely moved from `old` to `new`."""
        gains = (self._points - (old + new) / 2) @ (new - old)
        return int(gains[::-1].cumsum()[::-1].argmax())

    def _cut(self, first: int, *, shifted: bool) -> None:
        self._statistics, self._points = self._statistics[first:], self._points[first:]
        self._places, self._scenes = self._places[first:], len(self._points)
        self.since, self.shifted, self.changes = int(self._places[0]), shifted, []

    @property
    def drift(self) -> float:
        """From 0 to 1: how far the latest scenes lie beyond the source's classes."""
        latest, reference = self._points[-2 * RECENT_SCENES :], self.reference
        if not len(latest):
            return 0.0
        mean = latest.mean(0)
        noise = reference.variance * reference.freedom / len(latest)
        beyond = np.sqrt(max(mean @ mean - noise, 0)) - reference.reach(mean[None])[0]
        return float(np.clip(beyond / reference.radius, 0, 1))

    def state_dict(self) -> dict[str, Any]:
        """What the stream has changed. It holds no images, and its keys are a stored format."""
        return {
            "images": self.images,
            "since": self.since,
            "shifted": self.shifted,
            "changes": list(self.changes),
            "scenes": self._scenes,
            "statistics": torch.tensor(self._statistics).float(),
            "places": torch.tensor(self._places),
            "recent": torch.tensor(self._recent).float(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The inverse of `state_dict`."""
        self.images, self.since, self.shifted = state["images"], state["since"], state["shifted"]
        self.changes, self._scenes = list(state["changes"]), state["scenes"]
        self._statistics = state["statistics"].cpu().double().numpy()
        self._recent = state["recent"].cpu().double().numpy()
        self._places = state["places"].cpu().numpy()
        self._points = self.reference.points(self._statistics)


class Verdict(NamedTuple):
    """On a whole folder."""

    shifted: bool
    p_value: float
    """The chance of such images, if only the mix of classes had changed."""
    changes: list[str]
    scenes: np.ndarray
    """The positions of the images that counted, in random order."""
    distances: np.ndarray
    """For each of those, how unlike the source it looks. The source's are mostly below 1."""


def judge_folder(
    calibration: Mapping[str, Tensor], images: Batch, mean_run: float = MEAN_RUN
) -> Verdict:
    """What a detector says of most of these images, as a stream in random order."""
    drawn = np.random.default_rng(0).permutation(len(images))[:FOLDER_IMAGES]
    verdict = judge_statistics(calibration, statistics_of(images[drawn]), mean_run)
    return verdict._replace(scenes=drawn[verdict.scenes])


def judge_statistics(
    calibration: Mapping[str, Tensor], statistics: np.ndarray, mean_run: float = MEAN_RUN
) -> Verdict:
    """Likewise, given the images' `pixel_statistics`."""
    detector = Detector(calibration, mean_run)
    reference = detector.reference
    order = np.random.default_rng(0).permutation(len(statistics))[:FOLDER_IMAGES]
    scenes = order[_distinct(statistics[order], reference)]
    own = statistics[scenes]
    shifted = bool(detector.take(own).shifted.mean() > 0.5)
    latest = reference.points(own[-WINDOWS[-1] :])
    [p_value] = reference.p_values(
        latest.mean(0)[None], np.array([len(latest)]), reference.images, reference.variance
    )
    changes = changes_in_words(own, reference) if shifted else []
    distances = np.linalg.norm(reference.whitened(own), axis=1) / reference.radius
    return Verdict(shifted, float(p_value), changes, scenes, distances)


def statistics_of(batch: Batch) -> np.ndarray:
    """Its `pixel_statistics`, which whoever else reads this batch shares."""
    parts = [batch] if len(batch) <= 4 * CHUNK else batch.split(CHUNK)
    return np.concatenate([pixel_statistics(part.images) for part in parts])


def _distinct(statistics: np.ndarray, reference: PixelReference) -> np.ndarray:
    """The positions of the images that repeat no earlier scene, however long ago it came."""
    frames, kept = statistics @ reference.frame_whitening, []
    distances = np.linalg.norm(reference.whitened(statistics), axis=1)
    scenes = np.empty_like(frames)
    for place, is_outlandish in enumerate(distances > OUTLANDISH * reference.farthest):
        if (
            is_outlandish
            or np.square(scenes[: len(kept)] - frames[place]).sum(1).min(initial=2) > 1
        ):
            scenes[len(kept)] = frames[place]
            kept.append(place)
    return np.array(kept)


def _with(rows: np.ndarray, row: np.ndarray, most: int) -> np.ndarray:
    return np.concatenate([rows[1 - most :], row[None]])
