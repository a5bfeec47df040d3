"""Black-box shift estimation."""

from zoo import Batch, Logits, Target
from zoo_builtin.parts.priors import Reweighted, as_mix


class Bbse(Reweighted):
    """Invert the source's confusion matrix to find the target's mix of labels, and reweight."""

    citation = (
        "Lipton, Wang and Smola, Detecting and correcting for label shift "
        "with black box predictors, 2018"
    )
    predicts = "after"
    frozen_backbone = True

    def offline(self, shots: int) -> bool:
        return True

    def fit(self, target: Target) -> None:
        assert target.stream is not None
        for head, log_p in self.calibrated(target.stream.logits).items():
            mix = as_mix(self.unmixing(head) @ log_p.exp().mean(0))
            self.offsets[head] = (mix / self.label_frequencies(head)).log()

    def predict(self, batch: Batch) -> Logits:
        return self.reweighted(batch.logits)
