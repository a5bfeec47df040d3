"""Mark the images that resemble no class of the reference."""

from typing import ClassVar

from torch import Tensor

from zoo import Batch, Logits, Model, Monitor, Report, Source
from zoo_builtin.stats.baseline import PART, calibrate_estimator
from zoo_builtin.stats.familiarity import Familiarity


class Unfamiliar(Monitor):
    """Find the images that resemble no class of the source, allowing for noise and blur."""

    reference_part: ClassVar[str | None] = PART

    def calibrate(self, model: Model, source: Source) -> dict[str, Tensor]:
        return calibrate_estimator(model, source)

    def start(self) -> None:
        self.familiarity = Familiarity(self.model, self.calibration)

    def observe(self, batch: Batch, logits: Logits) -> None:
        self.familiarity.observe(batch)

    def report(self) -> Report:
        unfamiliar = self.familiarity.unfamiliar().numpy()
        return Report(
            explanation=f"{unfamiliar.mean():.0%} of the images resemble no class of the source.",
            unfamiliar=unfamiliar,
            image_scores=1 - self.familiarity.scores.numpy(),
        )
