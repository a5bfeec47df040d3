"""Keep a server's state in a file that is whole whenever the process is killed."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from zoo.errors import ZooError
from zoo.files import remove_drafts
from zoo.jobs.adapter import Adapter
from zoo.jobs.watch import Status
from zoo.progress import note

BYTES_A_SECOND = 10**6
"""Routine saves write no more than this on average, to spare the disk."""


class StateKeeper:
    """It writes in a folder of its own beside the file, and then moves the result into place."""

    def __init__(self, path: Path, workshop: Path) -> None:
        self.path, self._draft = path, workshop / "state"
        self._saved, self._next = Status(), 0.0
        self.has_failed = False
        """Whether the last attempt did."""

    def resume(self, adapter: Adapter) -> None:
        """Load the file, if there is one."""
        if self.path.exists():
            adapter.load(self.path)
            self._saved = adapter.status(estimate=False)
            note(f"Resuming from {self.path}, after {self._saved.images:,} images")

    def save(self, adapter: Adapter, *, is_last: bool = False) -> None:
        """If images have come, and either the last save is old or the findings have changed."""
        now, saved = adapter.status(estimate=False), self._saved
        is_news = (now.shifted, now.action) != (saved.shifted, saved.action)
        if now.images == saved.images or not (is_last or is_news or time.monotonic() > self._next):
            return
        try:
            adapter.save(self._draft)
            self._next = time.monotonic() + self._draft.stat().st_size / BYTES_A_SECOND
            if self.path.exists():
                self._draft.chmod(self.path.stat().st_mode)
            self._draft.replace(self.path)
        except (OSError, RuntimeError, ZooError) as error:  # torch's, when the disk is full.
            if not self.has_failed:
                note(f"Cannot save {self.path}, which keeps its earlier state: {error}")
            self.has_failed = True
        else:
            self._saved, self.has_failed = now, False


@contextmanager
def claimed_state(path: Path) -> Iterator[StateKeeper]:
    """Refuse a second server, and remove what killed ones left half written."""
    path = path.resolve()
    workshop = path.with_name(f".{path.name}.saving")
    workshop.mkdir(exist_ok=True)
    try:
        claim = FileLock(workshop / "lock").acquire(blocking=False)
    except Timeout:
        raise ZooError(f"Another server is using {path}. Give each its own --state.") from None
    with claim:
        remove_drafts(workshop)
        yield StateKeeper(path, workshop)
