"""Follow the mix of labels along the stream."""

from copy import deepcopy
from typing import Any

import torch
from torch import Tensor

from zoo import Batch, Logits, Model, Source
from zoo_builtin.methods.label_shift.mix_filter import MixFilter, MixFiltering, calibrate_filter
from zoo_builtin.stats.detector import Detector, calibrate_detector


class PriorFilter(MixFiltering):
    """Track which classes are arriving now, and reweight the calibrated predictions."""

    trains_on_target = False
    frozen_backbone = True
    calibration_options = ()
    reference_part = "prior_filter/1"

    def calibrate(self, model: Model, source: Source) -> dict[str, Tensor]:
        return calibrate_filter(model, source) | calibrate_detector(source)

    def start(self) -> None:
        self.filter = MixFilter(self, self.calibration)
        self.detector = Detector(self.calibration)
        self.segment = (0, False)
        """Where the detector's current segment began, and whether its images are changed."""
        self.images, self.shifted = 0, 0.0

    def predict(self, batch: Batch) -> Logits:
        logits, parts = batch.logits, []
        for span, since, is_changed in self.detector.observe(batch).pieces():
            if (since, is_changed) != self.segment:
                self.segment = (since, is_changed)
                self.filter.restart(is_changed=is_changed)
            posteriors, shifted = self.filter.update({h: z[span] for h, z in logits.items()})
            parts.append(posteriors)
            self.shifted += shifted.sum().item()
        self.images += len(batch)
        return {head: torch.cat([part[head] for part in parts]) for head in logits}

    def explain(self) -> str:
        share = self.shifted / max(self.images, 1)
        return f"The mix of labels was not the source's for {share:.0%} of the images."

    def export(self) -> Model:
        return self.filter.fold_into(deepcopy(self.model))

    def state_dict(self) -> dict[str, Any]:
        return {
            "experts": self.filter.state_dict(),
            "detector": self.detector.state_dict(),
            "images": self.images,
            "shifted": self.shifted,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.filter.load_state_dict(state["experts"])
        if "detector" in state:  # Earlier releases had none.
            self.detector.load_state_dict(state["detector"])
        self.segment = (self.detector.since, self.detector.shifted)
        self.images, self.shifted = state["images"], state["shifted"]
