"""Compute what a frozen model makes of each image once, for all the cells that ask."""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from zoo.core.contracts.model import Logits, Model
from zoo.data.body_digest import body_digest
from zoo.data.features import FeatureCache, FolderPixels
from zoo.data.feed import rows_of
from zoo.data.images import Images

BUDGET_BYTES = 2**30
"""For all tables together. One table may take half."""
LOGITS_SHARE = 1 / 16
"""Of the budget, for a table of logits. They take little time to compute from features."""
MOST_SORTED_PIXELS = 2**29
"""The orderings of up to this many pixels share a table: 10,700 images at 224 px."""
MOST_AT_ONCE = 256
"""How many images pass through the model together, if they have no table."""


@dataclass(frozen=True)
class Table:
    """A row for each image, filled a chunk at a time as the rows are asked for.

    The chunks are fixed, so a row is the same to the last bit whoever asks first, and from where.
    """

    rows: Tensor
    is_filled: np.ndarray
    """For each chunk."""


Memory = OrderedDict[object, Table]
"""Tables of activations, the least recently used first. A run's models share one."""


class Activations:
    """The outputs of a model that nobody changes, in evaluation mode."""

    def __init__(self, model: Model, memory: Memory | None = None, *, epochs: bool = False) -> None:
        """`epochs` says that all the images will come many times, each time in a new order."""
        self.model, self._has_epochs = model, epochs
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
        key, ordered, places = self._arranged(images)
        if (rows := self._activations(stage, key, ordered, places[positions])) is not None:
            return rows
        parts = np.split(positions, range(MOST_AT_ONCE, len(positions), MOST_AT_ONCE))
        computed = [self._compute(stage, images, part) for part in parts]
        return torch.cat(computed) if len(computed) > 1 else computed[0]

    @torch.no_grad()
    def logits(self, images: Images, positions: np.ndarray) -> Logits:
        """The output of a model that has no state."""
        key, ordered, places = self._arranged(images)
        last, sizes = self.model.stage_count, [len(names) for names in self.model.classes.values()]

        def classify(span: np.ndarray) -> Tensor:
            features = self._activations(last, key, ordered, span)
            features = self._compute(last, ordered, span) if features is None else features
            return torch.cat(list(self.model.classify(features).values()), 1)

        is_small = 4 * sum(sizes) * len(ordered) <= LOGITS_SHARE * BUDGET_BYTES
        own = self._model_key, key
        rows = self._rows(own, ordered, places[positions], classify) if is_small else None
        if rows is None:
            return self.model.classify(self.entering(last, images, positions))
        return dict(zip(self.model.classes, rows.split(sizes, 1), strict=True))

    def forget(self) -> None:
        """Drop all that is stored, for images that will not come again."""
        self._memory.clear()
        self._too_large.clear()

    def _arranged(self, images: Images) -> tuple[object, Images, np.ndarray]:
        """The key of the images' tables, the order of their rows, and each image's row.

        Sorted rows serve every ordering, but a shuffled batch then needs most of the table. So a
        long stream has a table in its own order, and its first batch comes at once.
        """
        if not any(images.treatments):
            key, ordered, places = images.canonical
            if self._has_epochs or len(ordered) * images.pixels.size**2 <= MOST_SORTED_PIXELS:
                return key, ordered, places
        key, places = images.as_ordered
        return key, images, places

    def _activations(
        self, stage: int, key: object, ordered: Images, places: np.ndarray
    ) -> Tensor | None:
        """The input of a stage from its table, which goes on from an earlier stage's if it can."""

        def compute(span: np.ndarray) -> Tensor:
            for start in range(stage - 1, 0, -1):
                earlier = self._memory.get((self._body_key, key, start))
                if earlier and earlier.is_filled[span[0] // ordered.pixels.chunk]:
                    return self.model.features(earlier.rows[span[0] : span[-1] + 1], start, stage)
            return self._compute(stage, ordered, span)

        return self._rows((self._body_key, key, stage), ordered, places, compute)

    def _rows(
        self,
        key: object,
        ordered: Images,
        places: np.ndarray,
        compute: Callable[[np.ndarray], Tensor],
    ) -> Tensor | None:
        """These rows of a table, unless it outgrows the budget. `compute` gives a chunk's."""
        if key in self._too_large:
            return None
        table, chunk, count = self._lookup(key), ordered.pixels.chunk, len(ordered)
        for number in np.unique(places // chunk).tolist() or range(count > 0):
            if table and table.is_filled[number]:
                continue
            first, last = number * chunk, min((number + 1) * chunk, count)
            x = compute(np.arange(first, last))
            if table is None:
                if x[0].nbytes * count > BUDGET_BYTES // 2:
                    self._too_large.add(key)
                    return None
                layout = torch.channels_last if x.dim() == 4 else torch.contiguous_format
                with torch.inference_mode(False):  # Later chunks may be written outside that mode.
                    rows = torch.empty(
                        (count, *x.shape[1:]), dtype=x.dtype, device=x.device, memory_format=layout
                    )
                table = Table(rows, np.zeros(-(-count // chunk), bool))
                self._store(key, table)
            table.rows[first:last], table.is_filled[number] = x, True
        return rows_of(table.rows, places) if table else None

    def _compute(self, stage: int, images: Images, positions: np.ndarray) -> Tensor:
        """The input of a stage, from the images. A user's folder has its features kept on disk."""
        is_folder = isinstance(images.pixels, FolderPixels) and not any(images.treatments)
        if is_folder and stage == self.model.stage_count:
            return self._disk.features(images.pixels.on_host(images.index, positions))
        return self.model.features(images.read(positions), 0, stage)

    def _lookup(self, key: object) -> Table | None:
        if key in self._memory:
            self._memory.move_to_end(key)
        return self._memory.get(key)

    def _store(self, key: object, table: Table) -> None:
        self._memory[key] = table
        while sum(kept.rows.nbytes for kept in self._memory.values()) > BUDGET_BYTES:
            self._memory.popitem(last=False)
