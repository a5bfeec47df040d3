"""Adaptive risk minimisation through batch normalisation. A group is a batch."""

from typing import Any

from zoo import Model, Training, require_batch_norm
from zoo_builtin.nn.norms import use_batch_statistics
from zoo_semantic_shift.methods.base import Learned


class ArmBnTraining(Training):
    """Normalise each batch by its own statistics, in validation as in training."""

    title = "arm_bn"

    def extend(self, model: Model) -> None:
        use_batch_statistics(model)


class ArmBn(Learned):
    """Train and test with each batch normalised by its own statistics."""

    citation = "Zhang et al., Adaptive risk minimization: learning to adapt to domain shift, 2021"
    needs = "batch normalisation"

    def check(self, model: Model) -> None:
        require_batch_norm(model)

    def phase(self, source: Training, **settings: Any) -> Training:
        return source.then(ArmBnTraining, frozen=False, **settings)
