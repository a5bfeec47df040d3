"""What the dispatcher needs of anything that runs errands."""

from typing import Protocol

from zoo.workers.errand import Errand


class Job(Protocol):
    """An errand under way."""

    def done(self) -> bool: ...

    def result(self) -> object: ...


class Pool(Protocol):
    """Runs up to `size` errands at once."""

    size: int
    deaths: tuple[type[Exception], ...]
    """What `Job.result` raises when its worker is gone."""

    def submit(self, errand: Errand) -> Job: ...

    def close(self) -> None:
        """Stop whatever still runs."""
