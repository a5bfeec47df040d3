"""What the dispatcher needs of anything that runs tasks."""

from typing import Protocol

from zoo.bench.workers.worker_task import WorkerTask


class Job(Protocol):
    """A task under way."""

    def done(self) -> bool: ...

    def result(self) -> object: ...


class Pool(Protocol):
    """Runs up to `size` tasks at once."""

    size: int
    deaths: tuple[type[Exception], ...]
    """What `Job.result` raises when its worker is gone."""

    def submit(self, task: WorkerTask) -> Job: ...

    def close(self) -> None:
        """Stop whatever still runs."""
