"""Follow the mix of labels along the stream."""

from zoo import Batch, Logits
from zoo_builtin.methods.label_shift.mix_filter import Filtering


class PriorFilter(Filtering):
    """Track which classes are arriving now, and reweight the calibrated predictions."""

    frozen_backbone = True

    def start(self) -> None:
        super().start()
        self.images, self.shifted = 0, 0.0

    def predict(self, batch: Batch) -> Logits:
        posteriors, shifted = self.filtered(batch.logits, self.experts)
        self.images += len(batch)
        self.shifted += shifted.sum().item()
        return posteriors

    def explain(self) -> str:
        share = self.shifted / max(self.images, 1)
        return f"The mix of labels was not the source's for {share:.0%} of the images."
