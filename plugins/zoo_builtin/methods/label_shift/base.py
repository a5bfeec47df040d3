"""Correct calibrated probabilities p for another mix of labels q: p q / q_source."""

from abc import abstractmethod
from copy import deepcopy

from torch import Tensor

from zoo import Batch, Logits, Method, Model, Source, Target
from zoo_builtin.stats.label_statistics import LabelStatistics


class Reweighting(Method):
    """Adds `offsets`, the logarithm of each class's change in frequency, to the logits."""

    trains_on_target = False
    frozen_backbone = True

    def calibrate(self, model: Model, source: Source) -> dict[str, Tensor]:
        return LabelStatistics.of(source.validation).stored()

    def start(self) -> None:
        self.statistics = LabelStatistics.restore(self.calibration)
        self.offsets: Logits = {}

    def predict(self, batch: Batch) -> Logits:
        log_p = self.statistics.log_probabilities(batch.logits)
        return {head: scores + self.offsets.get(head, 0) for head, scores in log_p.items()}

    def export(self) -> Model:
        return self.statistics.fold_into(deepcopy(self.model), self.offsets)


class FixedMix(Reweighting):
    """Estimates one mix of labels from the whole target."""

    predicts = "after"

    def offline(self, shots: int) -> bool:
        return True

    @abstractmethod
    def importance_weights(self, head: str, p: Tensor) -> Tensor:
        """Each class's frequency in the target over the source's, from calibrated probabilities."""

    def fit(self, target: Target) -> None:
        assert target.stream is not None
        for head, log_p in self.statistics.log_probabilities(target.stream.logits).items():
            self.offsets[head] = self.importance_weights(head, log_p.exp()).log()
