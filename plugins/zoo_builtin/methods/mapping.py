"""The base of methods that draw a surprise map in the report."""

from collections.abc import Iterator, Sequence
from dataclasses import fields
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from torch import Tensor

from zoo import Method, Model, Outcome, Source
from zoo_builtin.monitors.surprise_map import SurpriseMap, SurpriseOptions

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class MapsSurprise(SurpriseOptions, Method):
    """Runs a monitor on its own model. A subclass shows each batch to `self.monitor`."""

    monitor_class: ClassVar[type[SurpriseMap]] = SurpriseMap

    def configured_monitor(self) -> SurpriseMap:
        """The monitor, with this method's values of its options."""
        kind = self.monitor_class
        return kind(**{field.name: getattr(self, field.name) for field in fields(kind)})

    def calibrate(self, model: Model, source: Source) -> dict[str, Tensor]:
        return self.configured_monitor().calibrate(model, source)

    def start(self) -> None:
        self.monitor = self.configured_monitor().begin(self.model, self.calibration)

    def arrays(self) -> dict[str, np.ndarray]:
        return dict(self.monitor.report().arrays)

    @classmethod
    def figures(cls, outcomes: Sequence[Outcome]) -> Iterator[tuple[str, "Figure"]]:
        yield from cls.monitor_class.figures(outcomes)
        yield from super().figures(outcomes)
