"""A dataset gives images and their labels."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from zoo.core.contracts.component import Component

if TYPE_CHECKING:
    import numpy as np
    from PIL.Image import Image


@dataclass(frozen=True, kw_only=True)
class Collection:
    """A dataset's images, not yet decoded, and what is known about each."""

    read: Callable[[int], Image]
    """Open one image, in any mode and size. Called from several threads."""
    fingerprint: str | Callable[[], str]
    """Changes whenever any image does, and not when the files move. A function, if it is slow."""
    labels: Mapping[str, np.ndarray]
    """For each head, every image's index into `classes`. One head is named `class`."""
    classes: Mapping[str, Sequence[str]]
    """For each head, the names of its outputs."""
    files: Sequence[str] | None = None
    """What messages call each image."""
    tags: Mapping[str, np.ndarray] = field(default_factory=dict)
    """Text columns that are not predicted, such as the published `part` or a `domain`."""
    reserved: np.ndarray | None = None
    """True for images that are already shifted, which training must never get."""
    left_out: Sequence[str] = ()
    """What was found and is not used, as phrases that follow "Leaving out"."""
    checksums: Callable[[np.ndarray], Sequence[int]] | None = None
    """Gives a 63-bit hash of the file of each image at these positions."""
    stamps: Callable[[np.ndarray], Sequence[int]] | None = None
    """The same without reading the files: from their sizes and times, say. A set that is streamed
    is known by these, and not by `fingerprint`."""
    arrays: Callable[[np.ndarray], np.ndarray] | None = None
    """Gives the images at these positions as uint8 (N, H, W, 3), if they are stored that way."""
    fork_safe: bool = False
    """Whether forked processes may call `read`. Not if they would share an open file's position."""

    def __len__(self) -> int:
        return len(self.labels["class"])

    def in_order(self, classes: Sequence[str]) -> Collection:
        """The same images, with the classes of the head `class` in another order."""
        import numpy as np

        places = {name: place for place, name in enumerate(classes)}
        new = np.array([places[name] for name in self.classes["class"]])
        return replace(
            self,
            classes={**self.classes, "class": list(classes)},
            labels={**self.labels, "class": new[self.labels["class"]]},
        )


class Dataset(Component, ABC):
    """Images with one or more label columns. zoo decodes and resizes them."""

    size: Annotated[int, Field(ge=8, le=1024)] = 224
    """Images are resized to a square of this many pixels a side."""
    crop: Annotated[float, Field(ge=0.1, le=1)] | None = None
    """Keep a central square of this share of the shorter side. By default, stretch the whole."""
    skip_unreadable: bool = False
    """Leave out unreadable images, and a table's rows with no class, instead of stopping."""
    pixel_range: tuple[float, float] | None = None
    """Black and white in images of over 8 bits. By default, the training images' range."""

    @property
    def has_source(self) -> bool:
        """False if all its images are shifted, so that it can only test a finished model."""
        return True

    @abstractmethod
    def load(self) -> Collection:
        """List the images, downloading them if need be."""
