"""The files from which an unfinished cell goes on. They last until the cell is stored.

state-N.pt     the method's state after N images
progress.pt    that N, and the predictions and the cost so far
scores.npz     the cell as far as it is finished, while its monitors run
logits-N.npz   the logits that wait for those monitors

They are no stored format: a cell's key changes with the code that writes them.
"""

import shutil
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from zoo.bench.store import Result, RunFolder, read_arrays, read_result, write_cell
from zoo.core.files import is_whole_zip, remove_drafts, replacing

SECONDS_BETWEEN = 60.0
LARGEST_SHARE = 0.02
"""Of a cell's time. Checkpoints that take longer to write come less often."""


class Checkpoints:
    """Those of one cell on one kind of device. Another kind draws other random numbers."""

    def __init__(self, run: RunFolder, key: str, device: torch.device) -> None:
        self._run, self._key, self._device = run, key, device
        self.folder = run.checkpoints(key) / device.type
        self._progress = self.folder / "progress.pt"
        self._began = time.monotonic()
        self._due = self._began + SECONDS_BETWEEN
        remove_drafts(self.folder)

    @property
    def is_due(self) -> bool:
        """Whether it is time for the next."""
        return time.monotonic() >= self._due

    def write_state(self, first: int, state: Mapping[str, Any]) -> None:
        """Begin a checkpoint with the state before this image. The last one still holds."""
        began = time.monotonic()
        self.folder.mkdir(parents=True, exist_ok=True)
        with replacing(self._state(first)) as file:
            torch.save(state, file)
        self._spent = time.monotonic() - began

    def write_progress(self, progress: Mapping[str, Any], share: float) -> None:
        """Complete the one that begins at `progress["first"]`, at this share of the stream."""
        began = time.monotonic()
        with replacing(self._progress) as file:
            torch.save(progress, file)
        for older in set(self.folder.glob("state-*.pt")) - {self._state(progress["first"])}:
            older.unlink()
        self._run.save_share(self._key, share)
        now = time.monotonic()
        self._due = now + max(SECONDS_BETWEEN, (self._spent + now - began) / LARGEST_SHARE)

    def exists(self) -> bool:
        """Whether an earlier attempt left one in the stream, whole or not."""
        return self._progress.exists()

    def progress(self) -> dict[str, Any] | None:
        """What `write_progress` got, unless it or its state is damaged."""
        if not is_whole_zip(self._progress):  # torch does not verify the checksums.
            return None
        progress = torch.load(self._progress, map_location=self._device, weights_only=True)
        return progress if is_whole_zip(self._state(progress["first"])) else None

    def state(self, first: int) -> dict[str, Any]:
        """What `write_state` got, on the device. Raises if that is more than plain data."""
        return torch.load(self._state(first), map_location=self._device, weights_only=True)

    def _state(self, first: int) -> Path:
        return self.folder / f"state-{first}.pt"

    @property
    def is_long(self) -> bool:
        """Whether the cell has taken long enough to need any."""
        return time.monotonic() - self._began >= SECONDS_BETWEEN or self.folder.exists()

    def save_scores(self, result: Result, arrays: Mapping[str, np.ndarray]) -> None:
        """Keep the cell as it stands after its stream."""
        self.folder.mkdir(parents=True, exist_ok=True)
        write_cell(self.folder / "scores.npz", result, arrays)

    def scores(self) -> tuple[Result, dict[str, np.ndarray]] | None:
        """What `save_scores` kept, if it is there and whole."""
        if (result := read_result(self.folder / "scores.npz")) is None:
            return None
        arrays = read_arrays(self.folder / "scores.npz")
        del arrays["result"]
        return result, arrays

    def clear(self) -> None:
        """Make way for a new start."""
        shutil.rmtree(self.folder, ignore_errors=True)
