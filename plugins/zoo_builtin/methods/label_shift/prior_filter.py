"""Follow the mix of labels along the stream."""

from copy import deepcopy
from typing import Any

from torch import Tensor

from zoo import Batch, Logits, Model, Source
from zoo_builtin.methods.label_shift.mix_filter import MixFilter, MixFiltering, calibrate_filter


class PriorFilter(MixFiltering):
    """Track which classes are arriving now, and reweight the calibrated predictions."""

    trains_on_target = False
    frozen_backbone = True
    calibration_options = ()

    def calibrate(self, model: Model, source: Source) -> dict[str, Tensor]:
        return calibrate_filter(model, source)

    def start(self) -> None:
        self.filter = MixFilter(self, self.calibration)
        self.images, self.shifted = 0, 0.0

    def predict(self, batch: Batch) -> Logits:
        posteriors, shifted = self.filter.update(batch.logits)
        self.images += len(batch)
        self.shifted += shifted.sum().item()
        return posteriors

    def explain(self) -> str:
        share = self.shifted / max(self.images, 1)
        return f"The mix of labels was not the source's for {share:.0%} of the images."

    def export(self) -> Model:
        return self.filter.fold_into(deepcopy(self.model))

    def state_dict(self) -> dict[str, Any]:
        return {"experts": self.filter.state_dict(), "images": self.images, "shifted": self.shifted}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.filter.load_state_dict(state["experts"])
        self.images, self.shifted = state["images"], state["shifted"]
