"""Say on stderr when a stream shifts, returns, or goes back to the saved model."""

from collections.abc import Iterable

from zoo.core.progress import note
from zoo.field.status import Status, StreamRecord


class Announcer:
    """It is silent until `begin`, so that the warm-up says nothing."""

    def __init__(self) -> None:
        self._known: dict[str, Status] | None = None

    def begin(self, records: Iterable[StreamRecord]) -> None:
        """Announce what changes from these on."""
        self._known = {record.status.stream: record.status for record in records}

    def announce(self, now: Status) -> None:
        """For an adapter's `on_change`."""
        if self._known is None:
            return
        before, self._known[now.stream] = self._known.get(now.stream, Status()), now
        where = f"Stream '{now.stream}': " if now.stream else ""
        if now.since is not None and (now.shifted, now.since) != (before.shifted, before.since):
            how = ", ".join(now.changes) or "different" if now.shifted else "normal again"
            note(f"{where}Since image {now.since:,} the images look {how}.")
        if now.reverted and not before.reverted:
            note(f"{where}Labels show that adapting does harm, so the saved model answers now.")
        elif before.reverted and not now.reverted:
            note(f"{where}The method answers again.")
