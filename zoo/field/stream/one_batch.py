"""What the saved model makes of one batch, which the method, the alarm and the ids all read."""

import numpy as np
import torch
from torch import Tensor

from zoo.core.contracts.model import Logits
from zoo.core.contracts.stores import FrozenModel
from zoo.data.feed import rows_of
from zoo.data.images import Images


class OneBatch:
    """A `FrozenModel` that keeps the features and logits at hand. Each reader gets a copy."""

    def __init__(self, frozen: FrozenModel, features: Tensor | None = None) -> None:
        """`features` are those of all the images, if an earlier pass gave them."""
        self.model, self._frozen, self._features = frozen.model, frozen, features
        self._logits: Logits = {}

    def entering(self, stage: int, images: Images, positions: np.ndarray) -> Tensor:
        """The input of `model.stages[stage]`; past the last stage, the features."""
        if stage != self.model.stage_count:
            return self._frozen.entering(stage, images, positions)
        return _copied(self._all_features(images), positions)

    def logits(self, images: Images, positions: np.ndarray) -> Logits:
        """The output of a model that has no state."""
        if not self._logits:
            with torch.no_grad():  # A head may overwrite its input.
                self._logits = self.model.classify(self._all_features(images).clone())
        return {head: _copied(scores, positions) for head, scores in self._logits.items()}

    def _all_features(self, images: Images) -> Tensor:
        if self._features is None:
            last, everything = self.model.stage_count, np.arange(len(images))
            self._features = self._frozen.entering(last, images, everything)
        return self._features


def _copied(table: Tensor, positions: np.ndarray) -> Tensor:
    """Taking the whole needs no index, which a GPU would have to be sent."""
    is_whole = np.array_equal(positions, np.arange(len(table)))
    return table.clone() if is_whole else rows_of(table, positions)
