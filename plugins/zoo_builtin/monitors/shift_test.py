"""The detector's verdict on all of a target's images, with the surprise map."""

from dataclasses import replace
from typing import Annotated, ClassVar

from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor

from zoo import Batch, Logits, Model, Report, Source
from zoo_builtin.monitors.surprise_map import SurpriseMap
from zoo_builtin.stats.changes import in_a_sentence
from zoo_builtin.stats.detector import MEAN_RUN, PART, SOURCE_IMAGES, Folder, calibrate_detector


class ShiftTestMonitor(SurpriseMap):
    """Test whether the images look different from the source's, and map the surprise."""

    citation = ""
    calibration_options = ("activations", "source_images", "map_images", "reference_images")
    reference_part: ClassVar[str | None] = PART

    significance: Annotated[float, Field(ge=1e-6, lt=1)] | None = None
    """The chance of a false alarm. By default it is as strict as `auto` and `drift_alarm`."""
    least_effect: NonNegativeFloat = 0.002
    """A smaller difference is no shift, however many images show it. In variances per axis."""
    source_images: PositiveInt = 500
    """At most this many training images make the source histograms."""
    reference_images: PositiveInt = SOURCE_IMAGES
    """At most this many are compared with the target."""

    def calibrate(self, model: Model, source: Source) -> dict[str, Tensor]:
        histograms = super().calibrate(model, source) if self.map_images else {}
        return histograms | calibrate_detector(source, self.reference_images)

    def start(self) -> None:
        super().start()
        self.folder = Folder(self.calibration)

    def observe(self, batch: Batch, logits: Logits) -> None:
        # A model's reference holds the detector's part alone, and the map needs histograms.
        if not all(name.startswith("detector/") for name in self.calibration):
            super().observe(batch, logits)
        self.folder.add(batch)

    def report(self) -> Report:
        distances = self.folder.distances
        mean_run = len(distances) / self.significance if self.significance else MEAN_RUN
        verdict = self.folder.verdict(mean_run)
        shifted = verdict.shifted and verdict.effect > self.least_effect
        changes = verdict.changes if shifted else []
        how = in_a_sentence(changes) if shifted else "like the source's"
        return replace(
            super().report(),
            explanation=f"The images look {how}.",
            level="low" if shifted else "none",
            p_value=verdict.p_value,
            recommended="auto" if shifted else "static",
            image_scores=distances,
            changes=changes,
        )
