"""Turn image files into pixels: one image, or a collection on threads."""

import os
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cache
from threading import Lock

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from zoo.contracts.dataset import Collection
from zoo.contracts.resize import Resize
from zoo.data import depth
from zoo.errors import ZooError
from zoo.progress import note

MOST_PIXELS = 120 * 10**6
"""Of one image."""
MOST_THREADS = 32
LARGE_PIXELS = 4 * 10**6
LARGE_THREADS = 3
"""Images above `LARGE_PIXELS` are decoded on these few threads alone. A limit on how many run at
once would not bound the memory: the allocator keeps what each thread has freed for that thread."""
IMAGES_A_TASK = 8
LEAST_READ_AHEAD = 128
"""In images: two batches, so that the model never waits for a decoder that is quick enough."""
DEPTH_SAMPLE = 256
"""This many of a collection's images, evenly spread, set the range of its deep ones."""
_LEVELS = "zoo.levels"
"""The key in `Image.info` under which a deep image carries its collection's range."""

_note_once = cache(note)


def as_shown(image: Image.Image, size: int | Resize, crop: float | None = None) -> np.ndarray:
    """An image as a viewer shows it (upright, 8-bit RGB, on white), resized to a square.

    The given image is not changed.
    """
    resize = size if isinstance(size, Resize) else Resize(size, size, crop)
    file = getattr(image, "fp", None)
    if (
        file
        and image.format in ("JPEG", "MPO")
        and getattr(image, "tile", None)
        and not image.tell()
    ):
        image = Image.open(file)  # `draft` would shrink the caller's image for good.
    return _to_pixels(_draft(image, resize), resize)


def _draft(image: Image.Image, resize: Resize) -> Image.Image:
    """The image, set to be decoded at a fraction of its size if it is a large JPEG."""
    if image.width * image.height > MOST_PIXELS:
        raise ZooError(f"larger than the limit of {MOST_PIXELS // 10**6} megapixels")
    image.draft("RGB", (resize.least_side, resize.least_side))
    return image


def _to_pixels(image: Image.Image, resize: Resize) -> np.ndarray:
    kind = depth.deep_kind(image)
    image.load()
    if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:  # Else it would make a copy.
        image = ImageOps.exif_transpose(image)
    if kind:
        levels, extremes = image.info.get(_LEVELS), depth.extremes(image, kind)
        if not (levels and levels.holds(*extremes)):
            levels = depth.levels_for(kind, [extremes])
            if depth.describe(kind, levels):
                _note_once(
                    f"Reading {kind} images that come alone at the range of their own values."
                )
        image = depth.to_8_bits(image, kind, levels)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(resize.apply(image if image.mode == "RGB" else image.convert("RGB")))


def with_shared_levels(collection: Collection) -> Collection:
    """The collection, whose deep images all get one range, even in a subset made later."""
    lock = Lock()

    @cache
    def survey(kind: depth.Kind) -> depth.Levels | None:
        ranges = []
        for place in range(0, len(collection), -(-len(collection) // DEPTH_SAMPLE)):
            # Decoding names a file that cannot be read. A lack of memory must not alter the range.
            with suppress(OSError, ValueError, SyntaxError, ZooError, Image.DecompressionBombError):
                image = collection.read(place)
                if depth.deep_kind(image) == kind and image.width * image.height <= MOST_PIXELS:
                    ranges.append(depth.extremes(image, kind))
                    if kind != "float" and depth.levels_for(kind, ranges) == depth.FULL_RANGE:
                        break
        levels = depth.levels_for(kind, ranges) if ranges else None
        if levels and (assumption := depth.describe(kind, levels)):
            note(assumption)
        return levels

    def read(place: int) -> Image.Image:
        image = collection.read(place)
        if kind := depth.deep_kind(image):
            with lock:
                image.info[_LEVELS] = survey(kind)
        return image

    return replace(collection, read=read)


class Reader:
    """Decodes a collection on threads. It yields each readable image's position and pixels."""

    def __init__(self, collection: Collection, resize: Resize) -> None:
        self.collection, self.resize = collection, resize
        self.unreadable: dict[int, str] = {}
        """The reason for each image so far that could not be read."""
        self._with_frames: list[int] = []
        self._large_pool = ThreadPoolExecutor(min(_count_cores(), LARGE_THREADS))

    def __iter__(self) -> Iterator[tuple[int, np.ndarray]]:
        places, threads = range(len(self.collection)), min(_count_cores(), MOST_THREADS)
        step = min(IMAGES_A_TASK, len(places) // threads + 1)
        pool = ThreadPoolExecutor(threads)
        pending: deque[Future[list[tuple[int, np.ndarray]]]] = deque()
        try:
            for first in places[::step]:
                pending.append(pool.submit(self.read, places[first : first + step]))
                if len(pending) > max(2 * threads, LEAST_READ_AHEAD // step):
                    yield from pending.popleft().result()
            while pending:
                yield from pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)
        if self._with_frames:
            example = _name(self.collection, min(self._with_frames))
            note(
                f"Leaving out all but the first frame of {len(self._with_frames):,} files, "
                f"such as {example}"
            )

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
        return images

    def _decode(self, place: int, image: Image.Image) -> np.ndarray:
        pixels = _to_pixels(image, self.resize)
        # The second frame of a phone's JPEG (MPO) is only a preview.
        if image.format != "MPO" and getattr(image, "is_animated", False):
            self._with_frames.append(place)
        return pixels


def report_unreadable(data: Collection, reasons: dict[int, str], refusal: str | None) -> None:
    """Name every unreadable image: in an error that ends with `refusal`, or else in a note."""
    if not reasons:
        return
    count = "1 image" if len(reasons) == 1 else f"{len(reasons):,} images"
    names = [f"  {_name(data, place)}: {reasons[place]}" for place in sorted(reasons)]
    if refusal:
        advice = f"Repair or remove them, or {refusal}."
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
