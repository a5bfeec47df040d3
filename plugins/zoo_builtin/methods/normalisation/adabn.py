"""Adaptive batch normalisation."""

from math import ceil

import numpy as np
import torch

from zoo import Batch, Logits, Method, Model, Target, batch_norms, require_batch_norm

CHUNK = 256


class Adabn(Method):
    """Estimate the normalisation statistics anew, on the support set or the whole target."""

    citation = "Li et al., Revisiting batch normalization for practical domain adaptation, 2016"
    trains_on_target = False
    needs = "batch normalisation"
    support = "optional"

    def offline(self, shots: int) -> bool:
        return shots == 0

    def check(self, model: Model) -> None:
        require_batch_norm(model)

    def fit(self, target: Target) -> None:
        images = target.support.batch if target.support else target.stream
        if images is None or len(images) < 2:
            return  # One image has no variance.
        for norm in batch_norms(self.model):
            norm.reset_running_stats()
            norm.momentum, norm.training = None, True  # A plain mean over the chunks.
        order = torch.randperm(len(images)).numpy()  # Sorted chunks would understate variance.
        for positions in np.array_split(order, ceil(len(images) / CHUNK)):
            self.model(images[positions].images)
        self.model.eval()

    def predict(self, batch: Batch) -> Logits:
        return self.model(batch.images)

    def export(self) -> Model:
        return self.model
