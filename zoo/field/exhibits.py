"""Choose the images that a page shows. No file is read until the page is written."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from PIL import Image

from zoo.core.contracts.dataset import Collection
from zoo.core.contracts.model import Model
from zoo.core.contracts.resize import Range
from zoo.data.reading import as_viewed
from zoo.field.inspection import Inspection

TYPICAL_IMAGES = 9
ODD_IMAGES = 12


@dataclass(frozen=True)
class Picture:
    """One image of a collection, as its file holds it and not as a model sees it."""

    images: Collection
    place: int
    pixel_ranges: Mapping[str, Range]

    @classmethod
    def at(cls, places: Iterable[int], images: Collection, model: Model) -> list[Self]:
        """Images of over 8 bits get the model's range of black and white."""
        return [cls(images, int(place), dict(model.pixel_ranges)) for place in places]

    @property
    def path(self) -> str:
        """What messages call it."""
        return self.images.files[self.place] if self.images.files else f"image {self.place}"

    def read(self, longest: int) -> Image.Image:
        """Upright and in RGB, with no side over `longest`."""
        return as_viewed(self.images.read(self.place), longest, self.pixel_ranges)


@dataclass(frozen=True)
class Exhibits:
    """The images of a diagnosis, each with a class: the source's label, or the model's answer."""

    source: list[tuple[Picture, str]]
    """Drawn at random. There are none without the source's folder: a reference holds no images."""
    target: list[tuple[Picture, str]]
    """Drawn at random, one of a scene."""
    odd: list[tuple[Picture, str]]
    """The target's images that resemble no class, the least familiar first."""

    @classmethod
    def of(cls, seen: Inspection, odd: np.ndarray) -> Self:
        """`odd` holds the positions of those images in the target's sample."""
        model, names = seen.model, seen.model.classes["class"]

        def answered(places: np.ndarray) -> list[tuple[Picture, str]]:
            pictures = Picture.at(places, seen.target.sample.collection, model)
            return list(zip(pictures, (names[k] for k in seen.answers[places]), strict=True))

        return cls(
            _from_source(seen),
            answered(seen.target.distinct[:TYPICAL_IMAGES]),  # The sample is in random order.
            answered(odd[:ODD_IMAGES]),
        )


def _from_source(seen: Inspection) -> list[tuple[Picture, str]]:
    if seen.source is None:
        return []
    folder = seen.source.folder
    images, places = folder.collection, np.random.default_rng(0).permutation(folder.train)
    names = images.classes["class"]
    return [
        (picture, names[images.labels["class"][picture.place]] if folder.has_labels else "")
        for picture in Picture.at(places[:TYPICAL_IMAGES], images, seen.model)
    ]
