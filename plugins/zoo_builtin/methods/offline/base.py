"""What the methods share that train on the whole unlabelled target."""

from collections.abc import Iterator
from math import ceil

import numpy as np
import torch

from zoo import Batch, Logits, Method, Model
from zoo_builtin.nn.norms import batch_norms


class Offline(Method):
    """Trains before the stream begins, and then only predicts."""

    predicts = "after"

    def offline(self, shots: int) -> bool:
        return True

    def epoch(self, stream: Batch, size: int) -> Iterator[np.ndarray]:
        """The positions of shuffled batches, during which batch normalisation trains."""
        for norm in batch_norms(self.model):
            norm.training = True
        order = torch.randperm(len(stream)).numpy()
        yield from (
            part for part in np.array_split(order, ceil(len(order) / size)) if len(part) > 1
        )
        self.model.eval()

    @torch.no_grad()
    def predict(self, batch: Batch) -> Logits:
        return self.model(batch.images)

    def export(self) -> Model:
        return self.model
