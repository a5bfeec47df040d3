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
        progress.TextColumn("{task.fields[left]}"),
        console=console(stderr=True),
        transient=True,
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
    """A piece of long work, shown with its time remaining while the `with` block runs.

    A `quiet` one does not announce itself in a pipe, and times its pace from its first step on.
    The steps of one that lies `within` another count for both.
    """

    def __init__(
        self, description: str, total: float, *, quiet: bool = False, within: "Task | None" = None
    ) -> None:
        self.description = printable(description)
        self.total = total
        self._quiet = quiet
        self._tasks: list[Task] = [self, within] if within else [self]
        self._done = self._timed = 0.0
        self._last_line = time.monotonic()
        self._began = None if quiet else self._last_line
        self._bar: progress.TaskID | None = None

    def __enter__(self) -> Self:
        if sys.stderr.isatty() and not _silent.is_set():
            self._bar = _bars().add_task(self.description, total=self.total or None, left="")
            _bars().start()
        elif not self._quiet:
            note(self.description)
        return self

    def advance(self, steps: float = 1) -> None:
        """Count more of the work as done."""
        now, outer = time.monotonic(), self._tasks[-1]
        for task in self._tasks:
            task._done += steps
            if task._began is None:
                task._began = now
            else:
                task._timed += steps
            if task._bar is not None:
                left = task._left(now)
                _bars().update(task._bar, completed=task._done, total=task.total or None, left=left)
        if self._bar is None and now - outer._last_line > SECONDS_BETWEEN_LINES:
            shown = self._tasks if outer.total > self.total else [self]
            if lines := [
                f"{task.description}: {task._done / task.total:.0%}, {left}"
                for task in shown
                if (left := task._left(now))
            ]:
                outer._last_line = now
                note(". ".join(lines))

    def skip(self, steps: float) -> None:
        """Count work that took no time here, and so says nothing of the pace."""
        for task in self._tasks:
            task._done += steps

    def _left(self, now: float) -> str:
        if self._began is None or not self._timed or self._done >= self.total:
            return ""
        pace = (now - self._began) / self._timed
        return f"{timedelta(seconds=round(pace * (self.total - self._done)))} left"

    @staticmethod
    def note(text: str) -> None:
        """Tell the user something, without disturbing the bars."""
        note(text)

    def __exit__(self, *error: object) -> None:
        for outer in self._tasks[1:]:
            outer.skip(self.total - self._done)
        if self._bar is not None:
            _bars().remove_task(self._bar)
            if not _bars().tasks:
                _bars().stop()
