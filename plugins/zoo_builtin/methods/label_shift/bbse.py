"""Black-box shift estimation."""

from torch import Tensor

from zoo_builtin.methods.label_shift.base import FixedMix
from zoo_builtin.stats.label_statistics import as_mix


class Bbse(FixedMix):
    """Invert the source's confusion matrix to find the target's mix of labels, and reweight."""

    citation = (
        "Lipton, Wang and Smola, Detecting and correcting for label shift "
        "with black box predictors, 2018"
    )

    def importance_weights(self, head: str, p: Tensor) -> Tensor:
        mix = as_mix(self.statistics.unmixing(head) @ p.mean(0))
        return mix / self.statistics.label_frequencies(head)
