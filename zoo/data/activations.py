"""Compute what a frozen model makes of each image once, for all the cells that ask."""

from collections import OrderedDict
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from zoo.core.contracts.model import Logits, Model
from zoo.data.body_digest import body_digest
from zoo.data.features import FeatureCache, FolderPixels
from zoo.data.images import Images, rows_of

BUDGET_BYTES = 2**30
"""For all tables together. One table may take half."""

Memory = OrderedDict[object, Tensor]
"""Tables of activations, the least recently used first. A run's models share one."""


class Activations:
    """The outputs of a model that nobody changes, in evaluation mode."""

    def __init__(self, model: Model, memory: Memory | None = None) -> None:
        self.model = model
        self._memory = Memory() if memory is None else memory
        self._too_large: set[object] = set()
        self._model_key = object()

    @cached_property
    def _body_key(self) -> str:
        """A key that models share when they were trained on top of one frozen body."""
        return body_digest(self.model)

    @cached_property
    def _disk(self) -> FeatureCache:
        return FeatureCache(self.model)

    @torch.no_grad()
    def entering(self, stage: int, images: Images, positions: np.ndarray) -> Tensor:
        """The input of `model.stages[stage]`; past the last stage, the features."""
        if stage == 0:
            return images.read(positions)
        table = self._table(stage, images)
        if table is None:
            return self._compute(stage, images, positions)
        return rows_of(table, images.canonical[2][positions])

    @torch.no_grad()
    def logits(self, images: Images, positions: np.ndarray) -> Logits:
        """The output of a model that has no state."""
        key, _, places = images.canonical
        sizes = [len(names) for names in self.model.classes.values()]
        table = self._lookup((self._model_key, key))
        if table is None:
            features = self._table(len(self.model.stages), images)
            if features is None:
                return self.model.classify(self._compute(len(self.model.stages), images, positions))
            chunks = map(self.model.classify, features.split(images.pixels.chunk))
            table = torch.cat([torch.cat(list(chunk.values()), 1) for chunk in chunks])
            self._store((self._model_key, key), table)
        rows = rows_of(table, places[positions])
        return dict(zip(self.model.classes, rows.split(sizes, 1), strict=True))

    def forget(self) -> None:
        """Drop all that is stored, for images that will not come again."""
        self._memory.clear()
        self._too_large.clear()

    def _table(self, stage: int, images: Images) -> Tensor | None:
        """The input of a stage for the canonical ordering, unless it outgrows the budget."""
        key, ordered, _ = images.canonical
        table = self._lookup((self._body_key, key, stage))
        if table is not None or (key, stage) in self._too_large:
            return table
        cached_stages = [s for s in range(stage) if (self._body_key, key, s) in self._memory]
        start = max(cached_stages, default=0)
        for first in range(0, len(ordered), images.pixels.chunk):
            last = min(first + images.pixels.chunk, len(ordered))
            if start:
                x = self._memory[self._body_key, key, start][first:last]
                x = self.model.features(x, start, stage)
            else:
                x = self._compute(stage, ordered, np.arange(first, last))
            if table is None:
                if x[0].nbytes * len(ordered) > BUDGET_BYTES // 2:
                    self._too_large.add((key, stage))
                    return None
                layout = torch.channels_last if x.dim() == 4 else torch.contiguous_format
                shape = (len(ordered), *x.shape[1:])
                table = torch.empty(shape, dtype=x.dtype, device=x.device, memory_format=layout)
            table[first:last] = x
        if table is not None:
            self._store((self._body_key, key, stage), table)
        return table

    def _compute(self, stage: int, images: Images, positions: np.ndarray) -> Tensor:
        """The input of a stage, from the images. A user's folder has its features kept on disk."""
        is_folder = isinstance(images.pixels, FolderPixels) and not any(images.treatments)
        if is_folder and stage == len(self.model.stages):
            return self._disk.features(images.pixels.array[images.index[positions]])
        return self.model.features(images.read(positions), 0, stage)

    def _lookup(self, key: object) -> Tensor | None:
        if key in self._memory:
            self._memory.move_to_end(key)
        return self._memory.get(key)

    def _store(self, key: object, table: Tensor) -> None:
        self._memory[key] = table
        while sum(kept.nbytes for kept in self._memory.values()) > BUDGET_BYTES:
            self._memory.popitem(last=False)
