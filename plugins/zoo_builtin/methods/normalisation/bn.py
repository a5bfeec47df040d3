"""Test-batch normalisation."""

from zoo import Batch, Logits, Method, Model, require_batch_norm
from zoo_builtin.nn.norms import use_batch_statistics


class Bn(Method):
    """Normalise each test batch by its own statistics."""

    citation = "Li et al., Revisiting batch normalization for practical domain adaptation, 2016"
    needs = "batch normalisation"

    def check(self, model: Model) -> None:
        require_batch_norm(model)

    def start(self) -> None:
        use_batch_statistics(self.model)

    def predict(self, batch: Batch) -> Logits:
        return self.model(batch.images)
