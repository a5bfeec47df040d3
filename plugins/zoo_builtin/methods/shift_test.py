"""The monitor `shift_test`, for recipes that list it among their methods."""

import numpy as np

from zoo import Batch, Logits, Target
from zoo_builtin.methods.mapping import MapsSurprise
from zoo_builtin.monitors.shift_test import ShiftTestMonitor, ShiftTestOptions


class ShiftTest(ShiftTestOptions, MapsSurprise):
    """Test whether appearance or content shifted, and map the surprise. It adapts nothing."""

    frozen_backbone = True
    monitor_class = ShiftTestMonitor

    def offline(self, shots: int) -> bool:
        return True

    def fit(self, target: Target) -> None:
        assert target.stream is not None
        self.monitor.observe(target.stream, target.stream.logits)
        self.report = self.monitor.report()

    def predict(self, batch: Batch) -> Logits:
        return batch.logits

    def explain(self) -> str:
        return self.report.explanation

    def arrays(self) -> dict[str, np.ndarray]:
        found = {name: getattr(self.report, name) for name in ("level", "recommended", "p_value")}
        found["image_surprise"] = self.report.image_scores
        return {**self.report.arrays, **{name: np.array(value) for name, value in found.items()}}
