"""The folder that a user's model meets now, with labels for all, some or none of its images."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from zoo.core.contracts.batch import Batch, Labelled
from zoo.core.contracts.dataset import Collection
from zoo.core.contracts.model import Model
from zoo.core.progress import note
from zoo.data.activations import Activations
from zoo.data.decode import has_labels
from zoo.data.folders import Sample, open_folder, rank_in_class, subsample
from zoo.data.scenes import find_scenes, thumbnails
from zoo.engine.preparation import frozen_copy
from zoo.engine.scoring.sampled import Draw, looks_random
from zoo.field.draws import USUAL_ROUNDS, Round, draw_ranks, rounds_in
from zoo.field.source import SourceFolder
from zoo.models.classes.in_folders import examples_in
from zoo.models.classes.matching import match
from zoo.models.classes.orders import are_numbers
from zoo.models.classes.spelling import refuse_mistyped_new

TARGET_PIXELS = 2**25
"""A job that needs no more reads as many images as have this many pixels, within two bounds."""
FEWEST_IMAGES = 1000
MOST_IMAGES = 5000
FEWEST_OF_A_CLASS = 3
"""A sample holds at least this many labelled images of each class that has them."""
CHUNK = 256


class TargetFolder:
    """Listed, and matched with the model's classes. `options` are those of `open_folder`.

    `labels` is True for those of the folder itself, False for none, or a CSV that has some.
    """

    def __init__(
        self,
        path: str | Path,
        model: Model,
        labels: bool | str | Path,
        source: SourceFolder | None,
        device: str | None,
        **options: Any,
    ) -> None:
        self.path, self.model = path, source.model if source else model
        """With names for its outputs, if it had none and the labels show them."""
        if not isinstance(labels, bool):
            options["annotations"] = Path(labels).expanduser()
        self.dataset, self.collection = open_folder(
            path, "Target", self.model, labels=labels is True, held_out=True, **options
        )
        self.classes = [name for name in _label_codes(self.collection)[0].tolist() if name]
        """Those that the labels name, as the model calls them."""
        if self.classes:
            self._rename(self._match(source, device))

    def _match(self, source: SourceFolder | None, device: str | None) -> list[str]:
        """A labelled source or reference settled the order. A shift may confuse any classes."""
        known = self.model.reference
        is_settled = bool(known and known.parts and not known.labels_are_answers)
        is_settled |= source is not None and source.has_labels
        names = [source.names.get(name, name) if source else name for name in self.classes]
        if is_settled and None not in self.model.outputs_for(names):
            return names
        given, codes = _label_codes(self.collection)
        labels = np.where(given == "", -1, np.searchsorted(self.classes, given))[codes]
        frozen = frozen_copy(self.model, device)
        examples = examples_in(
            self.collection, names, labels, frozen, where=str(self.path), is_source=False
        )
        refuse_mistyped_new(self.model, examples)
        if is_settled and not are_numbers(names):
            return names
        self.model, names = match(self.model, examples)
        return names

    def _rename(self, names: list[str]) -> None:
        new, old = dict(zip(self.classes, names, strict=True)), self.collection
        if "label" in old.tags:
            column = np.array([new.get(label, "") for label in old.tags["label"].tolist()])
            self.collection = replace(old, tags={**old.tags, "label": column})
        else:
            renamed = [new.get(name, name) for name in old.classes["class"]]
            self.collection = replace(old, classes={**old.classes, "class": renamed})
        self.classes = list(dict.fromkeys(names))

    @property
    def new_classes(self) -> list[str]:
        """Those that the model has no output for."""
        outputs = self.model.outputs_for(self.classes)
        return [name for name, row in zip(self.classes, outputs, strict=True) if row is None]

    def read(self, frozen: Activations, reference: float | None, *, many: bool) -> "TargetSample":
        """Decode it, or a sample if it is large. `reference` is as in `find_scenes`."""
        everything, (names, codes) = np.arange(len(self.collection)), _label_codes(self.collection)
        fitting = max(TARGET_PIXELS // frozen.model.size**2, FEWEST_IMAGES)
        most = MOST_IMAGES if many else min(fitting, MOST_IMAGES)
        if len(everything) > most:
            note(f"Reading a sample of {most:,} of the {len(everything):,} images")
        is_needed = (names != "")[codes]
        if "label" not in self.collection.tags:
            is_needed &= rank_in_class(self.collection.labels["class"]) < FEWEST_OF_A_CLASS
        ranks = draw_ranks(self.collection.files or [])
        ranked = replace(self.collection, tags={**self.collection.tags, "rank": ranks})
        kept = everything[(ranks < most) | is_needed]
        sample = Sample.of(self.dataset, ranked, subsample(kept, len(kept)), frozen)
        small = torch.cat([thumbnails(part.images) for part in sample.batch.split(CHUNK)])
        found = TargetSample(
            sample, find_scenes(small, reference), most, len(everything) - len(kept)
        )
        if len(found.distinct) < 0.8 * len(small):
            note(
                f"The {len(small):,} images show {len(found.distinct):,} distinct scenes. "
                "Near-duplicates count once."
            )
        return found


@dataclass(frozen=True)
class TargetSample:
    """The decoded images, in random order."""

    sample: Sample
    scenes: np.ndarray
    """For each image, the position of the first image of its scene."""
    reach: int
    """The images whose rank is below this are a random sample. Others were read for their label."""
    unread: int
    """How many more images the folder has."""

    @property
    def batch(self) -> Batch:
        """All of them."""
        return self.sample.batch

    @cached_property
    def distinct(self) -> np.ndarray:
        """The position of one image of each scene."""
        return np.unique(self.scenes)

    @cached_property
    def labels(self) -> np.ndarray:
        """Each image's class as the user wrote it, or an empty text."""
        return _labels_of(self.sample.collection)

    @property
    def purposes(self) -> np.ndarray:
        """What `adapt` should do with each image's label: `teach`, `check` or an empty text."""
        return self.sample.collection.tags.get("purpose", np.full(len(self.scenes), ""))

    @property
    def ranks(self) -> np.ndarray:
        """Each image's place in the folder's random order."""
        return self.sample.collection.tags["rank"]

    @property
    def draw_cells(self) -> np.ndarray:
        """Each labelled image's round of `zoo label`, as its table has it, or an empty text."""
        return self.sample.collection.tags.get("draw", np.full(len(self.scenes), ""))

    @property
    def rounds(self) -> list[Round]:
        """Those of `zoo label` that have any label."""
        return rounds_in(self.draw_cells, self.ranks)

    def draw(
        self,
        answers: np.ndarray,
        confidences: np.ndarray,
        pool: np.ndarray | None = None,
        is_taught: np.ndarray | None = None,
    ) -> Draw:
        """The labels that may measure: those drawn at random, from all images or from a `pool`.

        Labels that `zoo label` did not draw count only if their images are like the others in the
        model's answers, in its confidences and in their near-duplicates.
        """
        is_member = np.ones(len(self.scenes), bool) if pool is None else pool
        aside = np.flatnonzero([] if is_taught is None else is_taught)
        members = np.setdiff1d(np.flatnonzero(is_member), aside)
        population = round(len(members) * (1 + self.unread / len(self.scenes)))
        order = members[self.ranks[members].argsort()]
        is_labelled, whole = (
            self.labels[order] != "",
            Draw(order, population, (), pool, aside=aside),
        )
        if planned := self.rounds:
            reaches = [own.reach for own in planned if own.is_whole or pool is not None]
            ends = self.ranks[order].searchsorted(np.maximum.accumulate([0, *reaches]))
            order, is_labelled = order[: ends[-1]], is_labelled[: ends[-1]]
            rounds = tuple(np.unique(ends[ends > 0]).tolist())
            return replace(whole, order=order, rounds=rounds, unlabelled=order[~is_labelled])
        if is_labelled[: is_labelled.sum()].all():
            return replace(whole, order=order[is_labelled], rounds=USUAL_ROUNDS)
        is_drawn = is_labelled & (self.purposes[order] != "teach")
        traits = (trait[order] for trait in (answers, confidences, self.scenes))
        return replace(whole, order=order[is_drawn & looks_random(is_drawn, *traits)])

    @property
    def files(self) -> list[str]:
        """Each image's path."""
        return list(self.sample.collection.files or [])

    def outputs(self, model: Model) -> np.ndarray:
        """Each label as the model's output. -1 if there is no label, or no such output."""
        names, places = np.unique(self.labels, return_inverse=True)
        rows = model.outputs_for(names.tolist())
        known = [
            -1 if row is None or not name else row for name, row in zip(names, rows, strict=True)
        ]
        return np.array(known)[places]

    def labelled(self, model: Model) -> Labelled:
        """With labels as the model's outputs. Its own answers stand for those that are missing."""
        found = self.sample.labelled(model)
        outputs = torch.as_tensor(self.outputs(model), device=model.device)
        own = torch.where(outputs < 0, found.labels["class"], outputs)
        return Labelled(found.batch, found.labels | {"class": own})


def _label_codes(collection: Collection) -> tuple[np.ndarray, np.ndarray]:
    """The distinct texts of `_labels_of`, sorted, and which each image has."""
    if "label" in collection.tags:
        return np.unique(collection.tags["label"], return_inverse=True)
    present, places = np.unique(collection.labels["class"], return_inverse=True)
    names, codes = np.unique(np.array(collection.classes["class"])[present], return_inverse=True)
    return names, codes[places]


def _labels_of(collection: Collection) -> np.ndarray:
    if "label" in collection.tags or not has_labels(collection):
        return np.asarray(collection.tags.get("label", np.full(len(collection), "")))
    return np.array(collection.classes["class"])[collection.labels["class"]]
