"""A user's folders, as a model's source and target."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from zoo.core import defaults, registry
from zoo.core.contracts.batch import Batch, Labelled
from zoo.core.contracts.dataset import Collection, Dataset
from zoo.core.contracts.model import Model
from zoo.core.contracts.resize import Resize
from zoo.core.errors import ZooError, first_few
from zoo.core.progress import note
from zoo.data.activations import Activations
from zoo.data.decode import decode, has_labels, only
from zoo.data.features import FolderPixels
from zoo.data.images import Images

HELD_OUT = 10
"""One in this many of each class's images validates a model, and never trains it."""
SKIP = "skip them with --skip-unreadable"
MOST_CLASSES_SHOWN = 20
SAME_SHARE = 0.9
"""Two sets of images are the same if they have this share of the larger one in common."""


def open_folder(
    folder: str | Path,
    role: str,
    model: Model | None = None,
    *,
    held_out: bool = False,
    **options: Any,
) -> tuple[Dataset, Collection]:
    """`list_images`, and the two lines on what it found with which each command begins.

    `role` opens them, as in "Target". For images without labels they list the model's classes.
    With `held_out`, a folder that has a training part stands for its test or validation part.
    """
    dataset, collection = (_list_held_out if held_out else list_images)(folder, **options)
    line = f"{role}: {len(collection):,} image{'' if len(collection) == 1 else 's'} in {folder}"
    if parts := Counter(filter(None, _parts(collection))):
        line += f" ({', '.join(f'{count:,} {part}' for part, count in parts.items())})"
    if collection.left_out:
        line += f". Leaving out {'; '.join(collection.left_out)}"
    if has_labels(collection):
        present, sizes = np.unique(collection.labels["class"], return_counts=True)
        names = [collection.classes["class"][k] for k in present]
        each = f"{sizes.min():,}" + (f" to {sizes.max():,}" if np.ptp(sizes) else "")
        classes = f"{_list_classes(names)}. Images of each: {each}"
    elif "label" in collection.tags:
        given = Counter(filter(None, collection.tags["label"].tolist()))
        classes = f"{given.total():,} have labels, of {_list_classes(sorted(given))}"
    else:
        classes = "No labels" if options.get("labels", True) else "No labels are read"
        if model is not None:
            classes += f". The model has {_list_classes(model.classes['class'])}"
    note(f"{line}.\n  {classes}.")
    return dataset, collection


def _parts(collection: Collection) -> list[str]:
    return np.asarray(collection.tags.get("part", [])).tolist()


def _list_classes(names: Sequence[str]) -> str:
    shown = first_few(names, MOST_CLASSES_SHOWN)
    return f"1 class: {shown}" if len(names) == 1 else f"{len(names):,} classes, in order: {shown}"


def list_images(
    folder: str | Path, class_from: str | None = None, **options: Any
) -> tuple[Dataset, Collection]:
    """A folder, zip file, table or single image, and its images, not yet read.

    `class_from` is a table's column, or the `outer` or `inner` folders. Each kind of input takes
    only its own, so that one flag serves a source and a target of different kinds.
    """
    root = Path(folder).expanduser()
    is_table = root.is_file() and root.suffix.lower() in (".csv", ".tsv", ".txt")
    if class_from and class_from.lower() in ("outer", "inner"):
        options["level"] = class_from.lower()
    elif class_from and (is_table or "annotations" in options):
        options["column"] = class_from
    dataset = registry.find("dataset", defaults.FOLDER_DATASET).load()(root=root, **options)
    return dataset, dataset.load()


def _list_held_out(folder: str | Path, **options: Any) -> tuple[Dataset, Collection]:
    """A figure on images that the model may have been trained on would flatter it."""
    dataset, whole = list_images(folder, **options)
    if set(_parts(whole)) == {"train"} and has_labels(whole):
        unlabelled = list_images(
            folder, **dict[str, Any](options, labels=False)
        )  # As in a competition.
        if "test" in _parts(unlabelled[1]):
            dataset, whole = unlabelled
    parts = whole.tags.get("part", np.array([]))
    wanted = next((part for part in ("test", "validation") if part in _parts(whole)), None)
    if wanted is None or "train" not in parts:
        return dataset, whole
    others = f"{(parts != wanted).sum():,} images outside its {wanted} part"
    kept = only(whole, np.flatnonzero(parts == wanted))
    return dataset, replace(kept, left_out=[*whole.left_out, others])


def same_images(source: Collection, target: Collection) -> bool:
    """Whether the target is the source, or its training part, whatever the paths and order."""
    if not (source.checksums and target.checksums):
        return False
    is_train = source.tags.get("part", np.full(len(source), "train")) == "train"
    for kept in (np.ones(len(source), bool), is_train):
        counts = sorted([int(kept.sum()), len(target)])
        if counts[0] >= SAME_SHARE * counts[1]:  # Else no file needs to be read.
            ours = set(source.checksums(np.flatnonzero(kept)))
            theirs = set(target.checksums(np.arange(len(target))))
            if len(ours & theirs) >= SAME_SHARE * max(len(ours), len(theirs)):
                return True
    return False


def rank_in_class(labels: np.ndarray) -> np.ndarray:
    """Each image's place in a fixed shuffle of its class."""
    order = np.lexsort((np.random.default_rng(0).random(len(labels)), labels))
    found = np.empty(len(labels), int)
    found[order] = np.arange(len(labels)) - labels[order].searchsorted(labels[order])
    return found


def train_and_validation(collection: Collection) -> tuple[np.ndarray, np.ndarray]:
    """The folder's own parts, or else a division that is the same whenever it is made."""
    part = collection.tags.get("part", np.full(len(collection), "train"))
    train, validation = (np.flatnonzero(part == name) for name in ("train", "validation"))
    if len(train) and not len(validation):
        held = rank_in_class(collection.labels["class"][train]) % HELD_OUT == 1
        train, validation = train[~held], train[held]
    if not (len(train) and len(validation)):
        raise ZooError("The source needs training images, and at least two of some class.")
    return train, validation


def subsample(positions: np.ndarray, most: int) -> np.ndarray:
    """At most this many of them, shuffled in a fixed way."""
    return np.random.default_rng(0).permutation(positions)[:most]


def usual_side(collection: Collection) -> int:
    """The median longer side of some of the images."""
    sides = []
    for place in subsample(np.arange(len(collection)), 64):
        with suppress(Exception):  # Decoding names the file.
            sides.append(max(collection.read(place).size))
    return int(np.median(sides or [224]))


@dataclass(frozen=True)
class Sample:
    """Decoded images, as a model meets them."""

    collection: Collection
    batch: Batch
    fingerprint: str

    @classmethod
    def of(
        cls, dataset: Dataset, collection: Collection, kept: np.ndarray, source: Activations
    ) -> "Sample":
        """The images at these positions, in this order."""
        model = source.model
        data = decode(dataset, only(collection, kept), SKIP, Resize.of(model), streamed=False)
        index = np.arange(len(data.collection))
        images = Images.plain(FolderPixels(data.pixels, model.device), index)
        return cls(data.collection, Batch(images, index, source), data.fingerprint)

    def seen_by(self, source: Activations) -> "Sample":
        """The same images, as another model with the same preprocessing meets them."""
        return replace(self, batch=replace(self.batch, _source=source))

    def labelled(self, model: Model) -> Labelled:
        """With its labels as the model's outputs.

        The model's own answer stands in for a label that is missing, or that it has no output for.
        """
        labels = {}
        for head in model.classes:
            names = self.collection.classes.get(head, [""])
            own = self.collection.labels.get(head, np.zeros(len(self.batch), int))
            outputs = np.array([-1 if k is None else k for k in model.outputs_for(names, head)])
            labels[head] = torch.as_tensor(outputs[own], device=model.device)
            if (is_unknown := outputs[own] < 0).any():
                answers = self.batch.logits[head].argmax(1)
                labels[head] = torch.where(labels[head] < 0, answers, labels[head])
                # The commands themselves speak of classes that the model lacks.
                if head != "class" and head in self.collection.classes:
                    unknown = ", ".join(names[k] for k in np.unique(own[is_unknown])[:8])
                    note(
                        f"Warning: the model has no {head} called {unknown}. Its own answers "
                        f"stand in for those {is_unknown.sum():,} labels."
                    )
        return Labelled(self.batch, labels)
