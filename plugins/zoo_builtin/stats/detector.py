"""Whether the images have changed, and since when: for `auto`, `zoo diagnose` and the alarm alike.

Each image is a point: its whitened pixel statistics. Another mix of classes moves the mean point
only as far as the source's classes reach, and less the more varied the frozen model's answers are.
After each image, the means of the latest 3 to 256 are tested for lying further out than that by
more than chance. A run that does, and that also differs from a shifted segment before it, begins a
new segment. A video's repeated frames count once. Adapting cannot hide a shift from it.
"""

from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from zoo import Batch, Source, duplicate_limit, find_scenes
from zoo_builtin.nn.portable import average_pool
from zoo_builtin.stats.change_points import MEMORY, Agreement, Windows
from zoo_builtin.stats.changes import changes_in_words
from zoo_builtin.stats.pixel_reference import FEW_IMAGES, PixelReference, of_crops, with_frames
from zoo_builtin.stats.pixel_statistics import COLUMNS, NAMES, pixel_statistics
from zoo_builtin.stats.repeats import Repeats

PART = "detector/1"
MEAN_RUN = 100_000
"""The tests' level: on average this many unchanged scenes come before a false alarm."""
DRIFT_SCENES = 16
CHUNK = 64
SOURCE_IMAGES = 2000
FOLDER_IMAGES = 5000
THUMBNAIL = 32
"""The side at which `find_scenes` compares images."""
DUPLICATE_LIMIT = "detector/duplicate_limit"


def calibrate_detector(source: Source, images: int = SOURCE_IMAGES) -> dict[str, Tensor]:
    """The detector's part of the reference, from at most this many images."""
    sample, generator = source.train[:images], torch.Generator().manual_seed(0)
    statistics, small = [], []
    for part in sample.batch.split(CHUNK):
        statistics.append(with_frames(part.images, generator))
        small.append(_thumbnails(part.images))
    labels = sample.labels["class"].cpu().numpy()
    crops = of_crops(sample.batch.images, generator) if len(labels) < FEW_IMAGES else None
    stored = PixelReference.of(np.concatenate(statistics, 1), labels, crops).stored()
    return stored | {DUPLICATE_LIMIT: torch.tensor(duplicate_limit(torch.cat(small) / 255))}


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
        self.reference, self.mean_run = PixelReference.restore(calibration), mean_run
        self.images, self.since = 0, 0
        """How many have come, and how many before the current segment."""
        self.changes: list[str] = []
        """How it differs from the source, in words."""
        self._evidence = 0
        """How many scenes showed that it is shifted, if it is."""
        self._scenes = 0
        """How many the segment has had. The next four hold its latest."""
        self._statistics, self._points = np.empty((0, COLUMNS)), np.empty((0, len(NAMES)))
        self._places, self._answers = np.empty(0, int), np.empty(0, int)
        nothing = np.empty((0, COLUMNS))
        self._repeats = Repeats(float(self.reference.sure_distance), nothing, nothing)

    @property
    def shifted(self) -> bool:
        """Whether the current segment looks unlike the source."""
        return self._evidence > 0

    def observe(self, batch: Batch) -> Seen:
        """Take in the stream's next images. It reads `batch.logits`, as `static` does."""
        statistics = np.concatenate([pixel_statistics(part.images) for part in _parts(batch)])
        return self.take(statistics, _answers(batch))

    def take(self, statistics: np.ndarray, answers: np.ndarray | None = None) -> Seen:
        """Likewise, given their `pixel_statistics`. With no answers all may be of one class."""
        answers = np.full(len(statistics), -1) if answers is None else answers
        count, frames = len(statistics), statistics @ self.reference.frame_whitening
        may_repeat, repeats = self._repeats.find(frames, self.reference.are_outlandish(statistics))
        seen = Seen(np.full(count, self.shifted), ~repeats, np.full(count, self.since))
        # Leaving out a distinct image only delays the tests. Counting a repeat would mislead them.
        waiting = np.flatnonzero(~may_repeat)
        while len(waiting):
            # The words are renewed whenever the segment's scenes have doubled.
            doubled = 2 ** self._scenes.bit_length()
            block = waiting[: min(doubled - self._scenes, CHUNK) if self.shifted else CHUNK]
            taken, is_cut = self._extend(statistics[block], answers[block], self.images + block)
            waiting = waiting[taken:]
            if is_cut:
                first = max(self.since - self.images, 0)
                seen.shifted[first:], seen.segment[first:] = self.shifted, self.since
            if is_cut or self._scenes == doubled:
                self._describe()
        self.images += count
        return seen

    def _extend(
        self, statistics: np.ndarray, answers: np.ndarray, places: np.ndarray
    ) -> tuple[int, bool]:
        """Add scenes until one shows a change. How many that took, and whether one did."""
        known = len(self._points)
        points = np.concatenate([self._points, self.reference.points(statistics)])
        places = np.concatenate([self._places, places])
        answers = np.concatenate([self._answers, answers])
        windows = Windows(self.reference, points, answers, known)
        change = windows.first_change(self._evidence, self.mean_run)
        end = change.end if change else len(points)
        kept = slice(change.start if change else max(end - MEMORY, 0), end)
        self._statistics = np.concatenate([self._statistics, statistics])[kept]
        self._points, self._answers, self._places = points[kept], answers[kept], places[kept]
        self._scenes = len(self._points) if change else self._scenes + end - known
        if change:
            self.since, self._evidence = int(self._places[0]), change.evidence
        return end - known, change is not None

    def _describe(self) -> None:
        """The same words keep their order."""
        found = changes_in_words(self._statistics, self.reference) if self.shifted else []
        self.changes = self.changes if set(found) == set(self.changes) else found

    @property
    def drift(self) -> float:
        """From 0 to 1: how far the latest scenes lie beyond the source's classes."""
        latest, reference = self._points[-DRIFT_SCENES:], self.reference
        if not len(latest):
            return 0.0
        mean = latest.mean(0)
        noise = reference.variance * reference.freedom / len(latest)
        agreeing = Agreement(self._answers[-len(latest) :]).at_least(0, len(latest))
        beyond = np.sqrt(max(mean @ mean - noise, 0)) - reference.reach(mean[None], agreeing)[0]
        return float(np.clip(beyond / reference.radius, 0, 1))

    def state_dict(self) -> dict[str, Any]:
        """What the stream has changed. It holds no images, and its keys are a stored format."""
        return {
            "images": self.images,
            "since": self.since,
            "evidence": self._evidence,
            "changes": list(self.changes),
            "scenes": self._scenes,
            "statistics": torch.tensor(self._statistics).float(),
            "places": torch.tensor(self._places),
            "answers": torch.tensor(self._answers),
            "recent": torch.tensor(self._repeats.scenes).float(),
            "frames": torch.tensor(self._repeats.frames).float(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The inverse of `state_dict`."""
        self.images, self.since, self._evidence = state["images"], state["since"], state["evidence"]
        self.changes, self._scenes = list(state["changes"]), state["scenes"]
        self._statistics = state["statistics"].cpu().double().numpy()
        self._repeats.scenes = state["recent"].cpu().double().numpy()
        self._repeats.frames = state["frames"].cpu().double().numpy()
        self._places, self._answers = state["places"].cpu().numpy(), state["answers"].cpu().numpy()
        self._points = self.reference.points(self._statistics)


class Verdict(NamedTuple):
    """On a whole folder."""

    shifted: bool
    p_value: float
    """The chance of so distant a mean point, if only the mix of classes had changed."""
    effect: float
    """That point's squared distance from the source's, for each statistic."""
    changes: list[str]
    scenes: np.ndarray
    """The positions of the images that counted, one of each scene, in random order."""


def judge_folder(
    calibration: Mapping[str, Tensor], images: Batch, mean_run: float = MEAN_RUN
) -> Verdict:
    """What a detector says of most of these images, as a stream in random order."""
    drawn = np.sort(np.random.default_rng(0).permutation(len(images))[:FOLDER_IMAGES])
    folder = Folder(calibration)
    folder.add(images[drawn])
    verdict = folder.verdict(mean_run)
    return verdict._replace(scenes=drawn[verdict.scenes])


class Folder:
    """Images in no order, for one verdict. A scene's frames may lie anywhere among them."""

    def __init__(self, calibration: Mapping[str, Tensor]) -> None:
        self.calibration, self.reference = calibration, PixelReference.restore(calibration)
        self._statistics: list[np.ndarray] = []
        self._answers: list[np.ndarray] = []
        self._thumbnails: list[Tensor] = []

    def add(self, batch: Batch) -> None:
        """Measure more images."""
        self._answers.append(_answers(batch))
        for part in _parts(batch):
            self._statistics.append(pixel_statistics(part.images))
            self._thumbnails.append(_thumbnails(part.images))

    @property
    def distances(self) -> np.ndarray:
        """How unlike the source each image looks."""
        return self.reference.distances(np.concatenate(self._statistics))

    def verdict(self, mean_run: float = MEAN_RUN) -> Verdict:
        """On the images so far."""
        reference, statistics = self.reference, np.concatenate(self._statistics)
        drawn = np.random.default_rng(0).permutation(len(statistics))[:FOLDER_IMAGES]
        limit = self.calibration[DUPLICATE_LIMIT].item()
        firsts = find_scenes(torch.cat(self._thumbnails)[drawn] / 255, limit)
        counts = (firsts == np.arange(len(drawn))) | reference.are_outlandish(statistics[drawn])
        own, answers = statistics[drawn[counts]], np.concatenate(self._answers)[drawn[counts]]
        seen = Detector(self.calibration, mean_run).take(own, answers)
        shifted = bool(seen.shifted.mean() > 0.5)
        latest = reference.points(own[-MEMORY:])
        return Verdict(
            shifted=shifted,
            p_value=reference.p_value(latest, Agreement(answers[-MEMORY:]).at_most(0, len(latest))),
            effect=float(np.square(latest.mean(0)).mean()),
            changes=changes_in_words(own, reference) if shifted else [],
            scenes=drawn[firsts == np.arange(len(drawn))],
        )


def _parts(batch: Batch) -> Iterable[Batch]:
    """A batch of a usual size stays whole, so that its readers share its measurements."""
    return [batch] if len(batch) <= 4 * CHUNK else batch.split(CHUNK)


def _answers(batch: Batch) -> np.ndarray:
    return batch.logits["class"].argmax(1).cpu().numpy()


def _thumbnails(images: Tensor) -> Tensor:
    return (255 * average_pool(images.float(), THUMBNAIL).cpu()).round().clamp(0, 255).byte()
