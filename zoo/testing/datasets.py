"""What every dataset must do."""

from collections.abc import Callable
from unittest import SkipTest

import numpy as np

from zoo.core.contracts.dataset import Collection, Dataset
from zoo.core.contracts.resize import Resize
from zoo.core.errors import ZooError
from zoo.data.decode import fingerprint
from zoo.data.reading import as_shown
from zoo.testing.bench import require


def _loaded(dataset: Dataset) -> Collection:
    try:
        return dataset.for_smoke().load()
    except ZooError as error:
        raise SkipTest(f"It has no data: {error}") from error


def _some_images(data: Collection) -> np.ndarray:
    places = np.linspace(0, len(data) - 1, 16).astype(int).tolist()
    return np.stack([as_shown(data.read(place), Resize(16, 16)) for place in places])


def labels_fit_the_classes(dataset: Dataset) -> None:
    data = _loaded(dataset)
    require("class" in data.labels and len(data), "It has no images with a head called `class`.")
    require(data.labels.keys() == data.classes.keys(), "Its labels and classes have other heads.")
    columns = [*data.labels.values(), *data.tags.values(), data.files, data.reserved]
    require(
        {len(c) for c in columns if c is not None} == {len(data)}, "Its columns differ in length."
    )
    for head, labels in data.labels.items():
        known = np.isin(labels, np.arange(len(data.classes[head]))).all()
        require(known and labels.dtype.kind in "iu", f"Some '{head}' label is no index of a class.")


def images_open(dataset: Dataset) -> None:
    _some_images(_loaded(dataset))


def loading_reproduces(dataset: Dataset) -> None:
    first, second = _loaded(dataset), _loaded(dataset)
    require(fingerprint(first) == fingerprint(second), "Its fingerprint changes by itself.")
    same = all(np.array_equal(own, second.labels[head]) for head, own in first.labels.items())
    require(same and np.array_equal(_some_images(first), _some_images(second)), "Two loads differ.")


CHECKS: list[Callable[[Dataset], None]] = [labels_fit_the_classes, images_open, loading_reproduces]
