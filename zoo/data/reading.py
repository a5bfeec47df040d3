"""Turn image files into pixels: one image, or a collection on all cores."""

import errno
import os
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property, partial
from queue import SimpleQueue

import numpy as np
from PIL import Image, UnidentifiedImageError

from zoo.core.contracts.dataset import Collection
from zoo.core.contracts.resize import Range, Resize
from zoo.core.errors import ZooError
from zoo.core.progress import note
from zoo.data.deep_files import is_deep, read_deep
from zoo.data.forked import ForkedDecoder, can_fork
from zoo.data.metadata import load_upright

MOST_PIXELS = 120 * 10**6
"""Of one image."""
LONGEST_SIDE = 10**6
"""Resampling takes memory by the length of a side, however thin the image."""
MOST_THREADS = 32
LARGE_PIXELS = 4 * 10**6
LARGE_THREADS = 3
"""Images above `LARGE_PIXELS` are decoded on these few threads alone. A limit on how many run at
once would not bound the memory: the allocator keeps what each thread has freed for that thread."""
IMAGES_A_TASK = 16
ARRAYS_AT_ONCE = 256
FEWEST_CORES_TO_FORK = 4
FEWEST_IMAGES_TO_FORK = 4096
"""With fewer of either, threads are done as soon as processes would be."""
LEAST_READ_AHEAD = 128
"""In images: two batches, so that the model never waits for a decoder that is quick enough."""


def as_shown(image: Image.Image, resize: Resize) -> np.ndarray:
    """An image as a viewer shows it (upright, 8-bit RGB, on white), resized to a square.

    The given image is not changed.
    """
    return used_up(_reopened(image), resize)


def used_up(image: Image.Image, resize: Resize) -> np.ndarray:
    """The same, of an image that nobody needs afterwards. That saves opening it a second time."""
    return _to_pixels(_draft(image, resize), resize)


def as_viewed(image: Image.Image, longest: int, pixel_ranges: Mapping[str, Range]) -> Image.Image:
    """The same for a person: whole, in its own shape, and shrunk if a side is over `longest`."""
    image.draft("RGB", (longest, longest))
    viewed = _to_rgb(image, pixel_ranges)
    viewed.thumbnail((longest, longest))
    return viewed


def _reopened(image: Image.Image) -> Image.Image:
    """A second opening of a file that is not yet decoded, where decoding would alter the first.

    A JPEG would shrink for good, 16-bit colour lose its lower bytes, and a TIFF some of its tags.
    """
    file = getattr(image, "fp", None)
    if not (file and getattr(image, "tile", None)) or image.tell():
        return image
    if image.format not in ("JPEG", "MPO", "TIFF") and not is_deep(image):
        return image
    again = Image.open(file)
    again.info = dict(image.info)
    return again


def _draft(image: Image.Image, resize: Resize) -> Image.Image:
    """The image, set to be decoded at a fraction of its size if it is a large JPEG."""
    if image.width * image.height > MOST_PIXELS:
        raise ZooError(f"larger than the limit of {MOST_PIXELS // 10**6} megapixels")
    if max(image.size) > LONGEST_SIDE:
        raise ZooError(f"longer than the limit of {LONGEST_SIDE:,} pixels a side")
    image.draft("RGB", (resize.least_side, resize.least_side))
    return image


def _to_pixels(image: Image.Image, resize: Resize) -> np.ndarray:
    return np.asarray(resize.apply(_to_rgb(image, resize.pixel_ranges)))


def _to_rgb(image: Image.Image, pixel_ranges: Mapping[str, Range]) -> Image.Image:
    image = read_deep(image).to_8_bits(pixel_ranges) if is_deep(image) else load_upright(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


class Reader:
    """Decodes a collection on all cores. It yields each readable image's position and pixels."""

    def __init__(self, collection: Collection, resize: Resize) -> None:
        self.collection, self.resize = collection, resize
        self.unreadable: dict[int, str] = {}
        """The reason for each image so far that could not be read."""
        self.may_pass: set[int] = set()
        """Those of them for which the system was at fault, and not the file."""
        self._with_frames: list[int] = []
        self._threads = min(_count_cores(), MOST_THREADS)
        self.step = min(IMAGES_A_TASK, len(collection) // self._threads + 1)
        """The most images that `start` takes."""
        self.tasks_ahead = max(2 * self._threads, LEAST_READ_AHEAD // self.step)
        """This many tasks under way keep every core busy."""
        self._pool = ThreadPoolExecutor(self._threads)
        self._large_pool = ThreadPoolExecutor(min(_count_cores(), LARGE_THREADS))

    @cached_property
    def arrays(self) -> Callable[[np.ndarray], np.ndarray] | None:
        """The collection's, if its images are stored as the model takes them."""
        arrays, resize = self.collection.arrays, self.resize
        if not (arrays and len(self.collection)) or resize.crop or resize.height != resize.width:
            return None
        return arrays if arrays(np.arange(1)).shape[1:] == (resize.size, resize.size, 3) else None

    def __iter__(self) -> Iterator[tuple[int, np.ndarray]]:
        places = range(len(self.collection))
        if self.arrays:
            for part in np.array_split(np.arange(len(places)), len(places) // ARRAYS_AT_ONCE + 1):
                yield from zip(part.tolist(), np.ascontiguousarray(self.arrays(part)), strict=True)
            return
        pending: deque[Future[list[tuple[int, np.ndarray]]]] = deque()
        try:
            for first in places[:: self.step]:
                pending.append(self.start(places[first : first + self.step]))
                if len(pending) > self.tasks_ahead:
                    yield from pending.popleft().result()
            while pending:
                yield from pending.popleft().result()
        finally:
            for task in pending:
                task.cancel()
        if self._with_frames:
            example = _name(self.collection, min(self._with_frames))
            note(
                f"Leaving out all but the first frame of {len(self._with_frames):,} files, "
                f"such as {example}"
            )

    def start(self, places: Sequence[int]) -> Future[list[tuple[int, np.ndarray]]]:
        """`read`, on another core."""
        if self._forks is None:
            return self._pool.submit(self.read, places)
        return self._pool.submit(self._read_in_fork, self._forks, places)

    @cached_property
    def _forks(self) -> SimpleQueue[ForkedDecoder] | None:
        """A process for each thread, where that is safe and pays."""
        pays = self._threads >= FEWEST_CORES_TO_FORK
        pays &= len(self.collection) >= FEWEST_IMAGES_TO_FORK
        if pays and self.collection.fork_safe and can_fork():
            decode, forks = partial(_if_ordinary, self.collection, self.resize), []
            with suppress(OSError):  # The system may limit processes. Threads then do the work.
                forks = [
                    ForkedDecoder(decode, self.step, self.resize.size) for _ in range(self._threads)
                ]
            idle = SimpleQueue[ForkedDecoder]()
            for fork in forks:
                idle.put(fork)
            return idle if forks else None
        return None

    def _read_in_fork(
        self, idle: SimpleQueue[ForkedDecoder], places: Sequence[int]
    ) -> list[tuple[int, np.ndarray]]:
        fork = idle.get()
        try:
            found = fork.read(places)
        finally:
            idle.put(fork)
        found |= self.read([place for place in places if place not in found])
        return [(place, found[place]) for place in places if place in found]

    def read(self, places: Sequence[int]) -> list[tuple[int, np.ndarray]]:
        """Those of these images that can be read."""
        images = []
        for place in places:
            try:
                image = _draft(self.collection.read(place), self.resize)
                if image.width * image.height > LARGE_PIXELS:
                    pixels = self._large_pool.submit(self._decode, place, image).result()
                else:
                    pixels = self._decode(place, image)
                images.append((place, pixels))
                del image  # Its pixels are not kept while the next one is opened.
            except Exception as error:  # Each decoder has errors of its own.
                self.unreadable[place] = why_unreadable(error)
                code = getattr(error, "errno", None)
                if isinstance(error, MemoryError) or code not in (None, errno.ENOENT):
                    self.may_pass.add(place)
        return images

    def _decode(self, place: int, image: Image.Image) -> np.ndarray:
        pixels = _to_pixels(image, self.resize)
        if _has_frames(image):
            self._with_frames.append(place)
        return pixels


def _has_frames(image: Image.Image) -> bool:
    """The second frame of a phone's JPEG (MPO) is only a preview."""
    return image.format != "MPO" and getattr(image, "is_animated", False)


def _if_ordinary(collection: Collection, resize: Resize, place: int) -> np.ndarray | None:
    """Its pixels, unless the reader has to note something of it, or to bound its memory."""
    with suppress(Exception):
        image = _draft(collection.read(place), resize)
        if image.width * image.height <= LARGE_PIXELS and not is_deep(image):
            pixels = _to_pixels(image, resize)
            return None if _has_frames(image) else pixels
    return None


class Survey(Reader):
    """A reader that only measures deep images, and yields them blank: their range is not known."""

    def __init__(self, collection: Collection, resize: Resize) -> None:
        super().__init__(collection, resize)
        self.deep: dict[int, tuple[str, Range | None]] = {}
        """The kind and the extremes of each deep image so far."""

    def _decode(self, place: int, image: Image.Image) -> np.ndarray:
        if not is_deep(image):
            return super()._decode(place, image)
        deep = read_deep(image)
        self.deep[place] = deep.kind, deep.extremes()
        return np.zeros((self.resize.size, self.resize.size, 3), np.uint8)


def report_unreadable(
    data: Collection, reasons: dict[int, str], refusal: str | None, advice: str = ""
) -> None:
    """Name every unreadable image: in an error that ends with `refusal`, or else in a note."""
    if not reasons:
        return
    count = "1 image" if len(reasons) == 1 else f"{len(reasons):,} images"
    names = [f"  {_name(data, place)}: {reasons[place]}" for place in sorted(reasons)]
    if refusal:
        advice = advice or f"Repair or remove them, or {refusal}."
        raise ZooError("\n".join([f"{count} cannot be read:", *names, advice]))
    note("\n".join([f"Skipping {count} that cannot be read:", *names]))


def _name(collection: Collection, place: int) -> str:
    return collection.files[place] if collection.files else f"image {place}"


def why_unreadable(error: Exception) -> str:
    """A decoder's error, in words."""
    if isinstance(error, UnidentifiedImageError):
        return "empty, or not an image that Pillow reads"
    if isinstance(error, MemoryError):
        return "too little memory is free to decode it"
    if isinstance(error, Image.DecompressionBombError):
        return f"larger than the limit of {MOST_PIXELS // 10**6} megapixels"
    return getattr(error, "strerror", None) or str(error)


def _count_cores() -> int:
    """Those that this process may use, which under Slurm or taskset are not all."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
