"""A user's labelled folder, as the examples that `matching` reads."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from zoo.core.contracts.batch import Batch
from zoo.core.contracts.dataset import Collection
from zoo.core.contracts.resize import Resize
from zoo.data.activations import Activations
from zoo.data.decode import only
from zoo.data.features import FolderPixels
from zoo.data.folders import usual_side
from zoo.data.images import Images
from zoo.data.reading import Reader
from zoo.models.classes.evidence import Examples


def examples_in(
    collection: Collection,
    names: Sequence[str],
    labels: np.ndarray,
    frozen: Activations,
    *,
    where: str,
    is_source: bool,
) -> Examples:
    """Files that cannot be read are passed over here, and named when the job decodes them."""

    def read(positions: np.ndarray, size: int | None) -> tuple[np.ndarray, Batch]:
        resize = Resize.of(frozen.model)
        resize = replace(resize, height=size, width=size) if size else resize
        found = dict(Reader(only(collection, positions), resize))
        pixels = np.array(list(found.values()), np.uint8).reshape(-1, resize.size, resize.size, 3)
        index = np.arange(len(found))
        images = Images.plain(FolderPixels(pixels, frozen.model.device), index)
        return positions[list(found)], Batch(images, index, frozen)

    def own_size() -> int:
        return int(np.clip(usual_side(collection), 8, 384))

    return Examples(frozen.model, where, names, labels, is_source, read, own_size)
