"""Keep a server's state in a file that is whole whenever the process is killed."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from zoo.core.errors import ZooError
from zoo.core.files import is_whole_zip, remove_drafts
from zoo.core.progress import note
from zoo.field.adapter import Adapter
from zoo.field.status import StreamRecord

BYTES_A_SECOND = 10**6
"""Routine saves write no more than this on average, to spare the disk."""
REST = 30
"""They also lie this many times as far apart as one takes, to spare the processor."""


class StateKeeper:
    """It writes in a folder of its own beside the file, and then moves the result into place."""

    def __init__(self, path: Path, workshop: Path, *, force: bool) -> None:
        self.path, self._draft, self._force = path, workshop / "state", force
        self._known = self._version()
        self._saved: dict[str, StreamRecord] = {}
        self._next = 0.0
        self.has_failed = False
        """Whether the last attempt did."""

    def resume(self, adapter: Adapter) -> None:
        """Load the file, if there is one. With `force`, one that does not fit is replaced."""
        self._known, self._saved = self._version(), adapter.records
        if not self._known:
            return
        try:
            adapter.load(self.path)
        except ZooError as error:
            if not self._force:
                raise ZooError(f"{error} --force starts afresh, and replaces it.") from error
            note(f"Starting afresh. {error}")
        else:
            self._saved = adapter.records
            images = sum(record.status.images for record in self._saved.values())
            note(f"Resuming from {self.path}, after {images:,} images")

    def _version(self) -> tuple[int, int] | None:
        """What tells that someone else has written the file. None if it holds nothing."""
        status = self.path.stat() if self.path.exists() else None
        return (status.st_size, status.st_mtime_ns) if status and status.st_size else None

    def save(self, adapter: Adapter, *, is_last: bool = False) -> None:
        """If anything has changed, and either the last save is old or the findings are new."""
        now, began = adapter.records, time.monotonic()
        is_news = _findings(now) != _findings(self._saved) and not self.has_failed
        if now == self._saved or not (is_last or is_news or began > self._next):
            return
        try:
            adapter.save(self._draft)
            rest = REST * (time.monotonic() - began)
            self._next = began + max(self._draft.stat().st_size / BYTES_A_SECOND, rest)
            if self._version() not in (None, self._known) and not self._force:
                raise ZooError(f"another program wrote it. This server's state is {self._draft}.")
            if self.path.exists():
                self._draft.chmod(self.path.stat().st_mode)
            self._draft.replace(self.path)
            self._known = self._version()
        except (OSError, RuntimeError, ZooError) as error:
            if not self.has_failed:
                note(f"Cannot save {self.path}, which keeps its earlier state: {error}")
            self.has_failed = True
        else:
            self._saved, self.has_failed = now, False


def _findings(records: dict[str, StreamRecord]) -> list[object]:
    """What a restart must not lose. The ids of a stream that was never saved would be unknown."""
    statuses = (record.status for record in records.values())
    return [(one.stream, one.images > 0, one.shifted, one.since, one.action) for one in statuses]


@contextmanager
def claimed_state(path: Path, *, force: bool = False) -> Iterator[StateKeeper]:
    """Refuse a second server, and remove what killed ones left half written."""
    if path.is_file() and path.stat().st_size and not (force or is_whole_zip(path)):
        raise ZooError(
            f"{path} is not a whole state of an adapter. Name another file, or give --force."
        )
    path = path.resolve()
    workshop = path.with_name(f".{path.name}.saving")
    workshop.mkdir(exist_ok=True)
    try:
        claim = FileLock(workshop / "lock").acquire(blocking=False)
    except Timeout:
        raise ZooError(f"Another server is using {path}. Give each its own --state.") from None
    with claim:
        remove_drafts(workshop)
        yield StateKeeper(path, workshop, force=force)
