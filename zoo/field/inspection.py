"""One frozen model on one target: its answers, its accuracy, and what the monitors find."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

import numpy as np
from torch import Tensor

from zoo.core.contracts.model import Model
from zoo.core.contracts.monitor import Monitor, Report
from zoo.core.contracts.reference import Reference
from zoo.core.defaults import ESTIMATOR, UNFAMILIAR
from zoo.core.files import cache_folder
from zoo.core.identity import digest
from zoo.core.progress import note
from zoo.data.activations import Activations
from zoo.engine.calibration import Calibrations, model_key
from zoo.engine.describing import accuracy_on, have_taught, scene_limit
from zoo.engine.monitoring import cached_report
from zoo.engine.preparation import frozen_copy, parse_component, refuse_uncalibrated
from zoo.engine.scoring.intervals import Interval
from zoo.field.source import SourceFolder, SourceSample, calibrations_of
from zoo.field.target import TargetFolder, TargetSample

UNRELATED_SHARE = 0.5
"""With more images than this that resemble no class, the target shows something else."""

Basis = Literal["labels", "estimate", "labels and estimate"]


@dataclass(frozen=True)
class Inspection:
    """Nothing is computed until it is read. Features and reports are cached on disk."""

    frozen: Activations
    source: SourceSample | None
    """Its images, if they were given. Most needs are met by the model's reference instead."""
    target: TargetSample

    @classmethod
    def of(
        cls,
        model: Model,
        source: SourceFolder | None,
        target: TargetFolder,
        device: str | None,
        *,
        many: bool = False,
    ) -> Self:
        """Decode the folders. `many` takes a larger sample of a large target."""
        if source:
            source.refuse_as_target(target.collection)
        frozen = frozen_copy(model, device)
        sample = SourceSample(source, frozen) if source else None
        limit = frozen.model.reference.scene_limit if frozen.model.reference else None
        if limit is None and sample:
            limit = scene_limit(sample.samples[0].batch)
        found = cls(frozen, sample, target.read(frozen, limit, many=many))
        note(f"Classifying {len(found.target.scenes):,} images")
        return found

    def with_model(self, model: Model) -> Self:
        """The same images, for an adapted model on the same device."""
        frozen = Activations(model)
        target = replace(self.target, sample=self.target.sample.seen_by(frozen))
        return type(self)(frozen, self.source and SourceSample(self.source.folder, frozen), target)

    @property
    def model(self) -> Model:
        """The frozen one."""
        return self.frozen.model

    @property
    def reference(self) -> Reference | None:
        """The model's."""
        return self.model.reference

    @property
    def calibrations(self) -> Calibrations:
        """From the model's reference, or else from the source."""
        return calibrations_of(self.model, self.source)

    @cached_property
    def logits(self) -> Tensor:
        """For each of the target's images, on the CPU."""
        return self.target.batch.logits["class"].float().cpu()

    @property
    def answers(self) -> np.ndarray:
        """Each image's best output."""
        return self.logits.argmax(1).numpy()

    @property
    def confidences(self) -> np.ndarray:
        """The probability of each answer."""
        return self.logits.softmax(1).amax(1).numpy()

    @property
    def hits(self) -> np.ndarray:
        """Whether each answer is the image's label. False where there is none."""
        return np.asarray(self.answers == self.target.outputs(self.model))

    @cached_property
    def is_taught(self) -> np.ndarray:
        """Whether each image's label has trained the model, so that it cannot grade it."""
        return have_taught(self.reference, self.target.batch)

    def can_report(self, name: str) -> bool:
        """Whether the monitor has what it needs, from the reference or the source."""
        monitor = parse_component(Monitor, name, "")
        return not monitor.needs_source or self.calibrations.has(monitor)

    def report(self, name: str, among: np.ndarray | slice = slice(None)) -> Report:
        """What a monitor finds in one image of each scene, or of the scenes that `among` marks."""
        monitor, distinct = parse_component(Monitor, name, ""), self.target.distinct[among]
        if monitor.needs_source:
            refuse_uncalibrated(monitor, self.model, has_source=self.source is not None)
        key = digest(self.target.sample.fingerprint, distinct.tolist())
        images = self.target.batch[distinct]
        return cached_report(monitor, self.calibrations, images, self._cache, key)

    @cached_property
    def _cache(self) -> Path:
        return cache_folder("models", model_key(self.model, self.target.batch))

    @cached_property
    def estimate(self) -> Report:
        """The estimator's report."""
        return self.report(ESTIMATOR)

    @property
    def estimated_accuracy(self) -> Interval | None:
        """On the target, without labels. None if the estimator cannot tell."""
        found = self.estimate
        if found.accuracy is None or found.low is None or found.high is None:
            return None
        return Interval(found.accuracy, found.low, found.high)

    @cached_property
    def unfamiliar(self) -> float | None:
        """The share of scenes that resemble no class that the model knows, if that can be told."""
        marks = self.report(UNFAMILIAR).unfamiliar if self.can_report(UNFAMILIAR) else None
        return None if marks is None else float(marks.mean())

    @property
    def is_unrelated(self) -> bool:
        """Whether most of them do."""
        return (self.unfamiliar or 0) > UNRELATED_SHARE

    @property
    def source_mix(self) -> np.ndarray | None:
        """Each output's share of the data that the reference describes, or else of the source."""
        if self.reference and self.reference.class_counts:
            counts = np.array(self.reference.class_counts)
        elif self.source:
            labels = self.source.data.train.labels["class"].cpu().numpy()
            counts = np.bincount(labels, minlength=len(self.model.classes["class"]))
        else:
            return None
        return np.asarray(counts / counts.sum())

    @property
    def source_accuracy(self) -> Interval | None:
        """On that same data, by labelled images that did not train the model. None without such."""
        if (known := self.reference) and known.accuracy and known.is_measured:
            return Interval(*known.accuracy)
        if known and known.written_by == "adapt":
            return None
        if not (self.source and self.source.folder.has_labels and self.source.is_held_out):
            return None
        return accuracy_on(self.source.data.validation)
