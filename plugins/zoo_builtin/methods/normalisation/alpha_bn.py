"""Blend the source's normalisation statistics with the test batch's."""

from typing import Annotated

from pydantic import Field

from zoo import Batch, Logits, Method, Model, require_batch_norm
from zoo_builtin.nn.blended_norms import Blend


class AlphaBn(Method):
    """Normalise by a blend of the source's statistics and the batch's."""

    citation = (
        "Schneider et al., Improving robustness against common corruptions "
        "by covariate shift adaptation, 2020"
    )
    needs = "batch normalisation"

    alpha: Annotated[float, Field(ge=0, le=1)] = 0.1
    """The batch's share."""

    def check(self, model: Model) -> None:
        require_batch_norm(model)

    def start(self) -> None:
        Blend(self.model, unbiased=True, store=False).share = self.alpha

    def predict(self, batch: Batch) -> Logits:
        return self.model(batch.images)
