"""A monitor reads a stream, reports on it, and changes nothing."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, ClassVar, Literal, Self

from zoo.core.contracts.component import Component

if TYPE_CHECKING:
    import numpy as np
    from matplotlib.figure import Figure
    from torch import Tensor

    from zoo.core.contracts.batch import Batch
    from zoo.core.contracts.method import Outcome, Source
    from zoo.core.contracts.model import Logits, Model


@dataclass(frozen=True, kw_only=True)
class Report:
    """What a monitor has found so far. A field is None where the monitor does not say."""

    explanation: str
    """The finding, in a sentence."""
    level: Literal["none", "low", "high"] | None = None
    """What shifted: nothing, the images' appearance (`low`), or their content (`high`)."""
    p_value: float | None = None
    """Of the hypothesis that nothing shifted."""
    recommended: str | None = None
    """The name of a method to try."""
    surprise: Mapping[str, float] | None = None
    """For each layer from the input on, the share of its units that are surprised."""
    image_scores: np.ndarray | None = None
    """For each image observed, how unlike the source it is. Higher is stranger."""
    changes: Sequence[str] | None = None
    """How the images' appearance changed, in plain words such as "darker"."""
    unfamiliar: np.ndarray | None = None
    """For each image observed, whether it resembles no class of the source."""
    accuracy: float | None = None
    """An estimate for the observed logits of `class`. A run compares it with the truth."""
    low: float | None = None
    high: float | None = None
    """The ends of its 90% interval."""
    cannot_tell: str | None = None
    """Why an estimator gives no `accuracy`, in a sentence."""
    own_accuracy: float | None = None
    """The estimate for the model's own answers, which a method may have changed."""
    gain: float | None = None
    """The accuracy of the observed logits less that of the model's own."""
    gain_low: float | None = None
    gain_high: float | None = None
    """The ends of its 90% interval."""
    recall_gains: np.ndarray | None = None
    """The same difference in each class's recall. NaN for a class that seems absent."""
    correctness: np.ndarray | None = None
    """For each image observed, the estimated chance that its answer is right."""
    class_mix: Sequence[float] | None = None
    """The estimated share of each class among the images."""
    mix_changed: bool | None = None
    """Whether that differs from the source's by more than chance."""
    arrays: Mapping[str, np.ndarray] = field(default_factory=dict)
    """Anything else to store with a cell, for `figures`."""


class Monitor(Component, ABC):
    """Each stream gets a fresh instance.

    The steps, in order: `calibrate`; then for each stream `start`, `observe` for every batch,
    and `report` at any time after the first.
    """

    calibration_options: ClassVar[tuple[str, ...] | None] = None
    """The options that `calibrate` reads, if not all. Subclasses do not inherit it."""

    @property
    def needs_source(self) -> bool:
        """Whether it cannot do without source images. If it can, `calibration` may be empty."""
        return type(self).calibrate is not Monitor.calibrate

    def calibrate(self, model: Model, source: Source) -> dict[str, Tensor]:
        """Read a copy of the finished model and its data. Cached, and becomes `calibration`."""
        return {}

    def begin(self, model: Model, calibration: Mapping[str, Tensor] | None = None) -> Self:
        """A fresh instance. Its `model` and `calibration` are shared, and must stay unchanged."""
        fresh = replace(self)
        fresh._attach(model, calibration or {})
        fresh.start()
        return fresh

    def _attach(self, model: Model, calibration: Mapping[str, Tensor]) -> None:
        self.model, self.calibration = model, calibration

    def start(self) -> None:
        """Set up state, as plain attributes."""

    @abstractmethod
    def observe(self, batch: Batch, logits: Logits) -> None:
        """Take in the stream's next batch, and the logits that were given for it."""

    @abstractmethod
    def report(self) -> Report:
        """The findings on all that it has observed."""

    @classmethod
    def figures(cls, outcomes: Sequence[Outcome]) -> Iterator[tuple[str, Figure]]:
        """Captions and figures for a page, from its reports' `arrays` on each shift."""
        return iter(())
