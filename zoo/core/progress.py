"""Progress on stderr: bars in a terminal, plain lines in a pipe."""

import sys
import time
from datetime import timedelta
from functools import cache
from threading import Event
from typing import Self

from rich import progress

from zoo.core.terminal import console, printable, say

SECONDS_BETWEEN_LINES = 15

_silent = Event()


@cache
def _bars() -> progress.Progress:
    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        console=console(stderr=True),
        transient=True,
        speed_estimate_period=600,
    )


def silence() -> None:
    """Show nothing from this process, a worker whose run shows the progress."""
    _silent.set()


def note(text: str) -> None:
    """Print a line that stays, above any bars."""
    if _silent.is_set():
        return
    if _bars().tasks:
        _bars().console.print(printable(text), soft_wrap=True)
    else:
        say(text)


@cache
def note_once(text: str) -> None:
    """Likewise, unless this process has already printed it."""
    note(text)


class Task:
    """A piece of long work, shown with its time remaining while the `with` block runs."""

    def __init__(self, description: str, total: int) -> None:
        self.description = printable(description)
        self.total = total
        self._done = 0
        self._began = self._last_line = time.monotonic()
        self._bar: progress.TaskID | None = None

    def __enter__(self) -> Self:
        if sys.stderr.isatty() and not _silent.is_set():
            self._bar = _bars().add_task(self.description, total=self.total or None)
            _bars().start()
        else:
            note(self.description)
        return self

    def advance(self, steps: int = 1) -> None:
        """Count more of the work as done."""
        self._done += steps
        now = time.monotonic()
        if self._bar is not None:
            _bars().update(self._bar, completed=self._done, total=self.total or None)
        elif now - self._last_line > SECONDS_BETWEEN_LINES and 0 < self._done < self.total:
            self._last_line = now
            share = self._done / self.total
            left = timedelta(seconds=round((now - self._began) * (1 - share) / share))
            note(f"{self.description}: {share:.0%}, {left} left")

    @staticmethod
    def note(text: str) -> None:
        """Tell the user something, without disturbing the bars."""
        note(text)

    def __exit__(self, *error: object) -> None:
        if self._bar is not None:
            _bars().remove_task(self._bar)
            if not _bars().tasks:
                _bars().stop()
