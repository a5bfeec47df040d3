"""What a method makes of a stream, noted on its device so that no batch waits for it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import ceil
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from zoo.core.contracts.model import Logits
from zoo.core.files import is_whole_zip, replacing

BLOCK_BYTES = 2**25
"""Of the logits that wait for monitors, this much is in memory."""

Classes = Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class Predictions:
    """For each head, a value for each image."""

    classes: dict[str, np.ndarray]
    """The index of the highest logit."""
    confidences: dict[str, np.ndarray]
    """The softmax probability of that class."""


class Tally:
    """The predictions so far, in 8 bytes for each image and head."""

    def __init__(self, heads: Classes, count: int, device: torch.device) -> None:
        self._heads, self.done = list(heads), 0
        self._classes = torch.zeros(len(heads), count, dtype=torch.int32, device=device)
        self._confidences = torch.zeros(len(heads), count, dtype=torch.float32, device=device)

    def add(self, logits: Logits) -> None:
        """Note the next batch."""
        rows = slice(self.done, self.done + len(logits[self._heads[0]]))
        for place, head in enumerate(self._heads):
            self._classes[place, rows] = logits[head].argmax(1)
            self._confidences[place, rows] = logits[head].float().softmax(1).amax(1)
        self.done = rows.stop

    def so_far(self) -> tuple[Tensor, Tensor]:
        """The classes and the confidences, each (heads, images)."""
        return self._classes[:, : self.done].clone(), self._confidences[:, : self.done].clone()

    def go_on_from(self, classes: Tensor, confidences: Tensor) -> None:
        """The inverse of `so_far`."""
        self.done = classes.shape[1]
        self._classes[:, : self.done], self._confidences[:, : self.done] = classes, confidences

    def predictions(self) -> Predictions:
        """Those of the whole stream. This waits for the device."""
        classes, confidences = self._classes.cpu().numpy(), self._confidences.cpu().numpy()
        return Predictions(
            dict(zip(self._heads, classes, strict=True)),
            dict(zip(self._heads, confidences, strict=True)),
        )


class KeptLogits:
    """A stream's logits, for its monitors: the latest block in memory, and the others in files."""

    def __init__(
        self, folder: Path, heads: Classes, count: int, batch_size: int, device: torch.device
    ) -> None:
        self._folder, self._count, self._batch_size = folder, count, batch_size
        self._widths = {head: len(names) for head, names in heads.items()}
        width = sum(self._widths.values())
        self._rows = min(batch_size * ceil(BLOCK_BYTES / (4 * width * batch_size)), count)
        self._block = torch.zeros(self._rows, width, dtype=torch.float32, device=device)
        self._done = 0

    def add(self, logits: Logits) -> None:
        """Keep the next batch. `write` a block that `is_full` first."""
        scores = torch.cat([logits[head].float() for head in self._widths], 1)
        first = self._done % self._rows
        self._block[first : first + len(scores)] = scores
        self._done += len(scores)

    @property
    def is_full(self) -> bool:
        """Whether the next batch begins another block."""
        return 0 < self._done < self._count and self._done % self._rows == 0

    def write(self) -> None:
        """Put the latest block in its file."""
        self._folder.mkdir(parents=True, exist_ok=True)
        with replacing(self._path((self._done - 1) // self._rows)) as file:
            np.savez(file, logits=self._block.cpu().numpy())

    def are_written(self, done: int) -> bool:
        """Whether the files of this many images are whole."""
        return all(is_whole_zip(self._path(block)) for block in range(ceil(done / self._rows)))

    def go_on_from(self, done: int) -> None:
        """Take up those files."""
        self._done = done
        self._block.copy_(self._read((done - 1) // self._rows))

    def batches(self) -> Iterator[Logits]:
        """A copy of each batch's, once the stream has ended."""
        for number, first in enumerate(range(0, self._count, self._rows)):
            block = self._block if first + self._rows >= self._count else self._read(number)
            for scores in block[: self._count - first].split(self._batch_size):
                heads = scores.split(list(self._widths.values()), 1)
                yield {head: own.clone() for head, own in zip(self._widths, heads, strict=True)}

    def _read(self, block: int) -> Tensor:
        with np.load(self._path(block)) as stored:
            return torch.from_numpy(stored["logits"]).to(self._block.device)

    def _path(self, block: int) -> Path:
        return self._folder / f"logits-{block}.npz"
