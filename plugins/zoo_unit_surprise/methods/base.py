"""What the paper's methods share: the source's histograms, and a surprise map in the report."""

from collections.abc import Iterator, Sequence
from dataclasses import fields
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from zoo import Batch, Logits, Method, Model, Outcome, Source
from zoo_builtin.monitors.surprise_map import SurpriseMap, SurpriseOptions

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class SurpriseMethod(SurpriseOptions, Method):
    """Fits its model before the stream. Its `start` begins `monitor` on the model to be mapped."""

    def surprise_map(self) -> SurpriseMap:
        """The monitor, with this method's values of its options."""
        return SurpriseMap(**{f.name: getattr(self, f.name) for f in fields(SurpriseMap)})

    def calibrate(self, model: Model, source: Source) -> dict[str, Tensor]:
        return self.surprise_map().calibrate(model, source)

    def start(self) -> None:
        self.monitor = self.surprise_map().begin(self.model, self.calibration)

    @torch.no_grad()
    def predict(self, batch: Batch) -> Logits:
        logits = self.model(batch.images)
        self.monitor.observe(batch, logits)
        return logits

    def arrays(self) -> dict[str, np.ndarray]:
        return dict(self.monitor.report().arrays)

    def export(self) -> Model:
        return self.model

    @classmethod
    def figures(cls, outcomes: Sequence[Outcome]) -> Iterator[tuple[str, "Figure"]]:
        yield from SurpriseMap.figures(outcomes)
        yield from super().figures(outcomes)
