"""Workers as Slurm jobs, through submitit."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import submitit
from submitit.core.utils import UncompletedJobError

from zoo.errors import ZooError
from zoo.workers.pool import Job
from zoo.workers.worker_task import WorkerTask

JOBS, MINUTES = 8, 240


class SlurmPool:
    """`resources` are submitit's parameters, and `cluster=local` tries them on this machine."""

    deaths: tuple[type[Exception], ...] = (UncompletedJobError,)

    def __init__(
        self, jobs: int | None, device: str | None, resources: Mapping[str, Any], logs: Path
    ) -> None:
        given = {"name": "zoo", "timeout_min": MINUTES, "cluster": "slurm", **resources}
        cluster = str(given.pop("cluster"))
        if cluster == "slurm" and not shutil.which("sbatch"):
            raise ZooError(
                "This machine has no sbatch. To try without Slurm, give --resource cluster=local."
            )
        if device and device.startswith("cuda"):
            given.setdefault("gpus_per_node", 1)
        try:
            self._executor = submitit.AutoExecutor(logs, cluster)
            self._executor.update_parameters(**given)
        except (NameError, ValueError, AssertionError) as error:
            raise ZooError(f"submitit does not take this --resource: {error}") from error
        self.size, self._device = jobs or JOBS, device
        self._jobs: list[Any] = []

    def submit(self, task: WorkerTask) -> Job:
        self._jobs.append(self._executor.submit(_run, task, self._device))
        return _Answer(self._jobs[-1])

    def close(self) -> None:
        for job in self._jobs:
            if not job.done():
                job.cancel(check=False)


class _Answer:
    """submitit reports a task's own error as it does a death, so that comes as a value."""

    def __init__(self, job: Any) -> None:
        self.job = job

    def done(self) -> bool:
        return self.job.done()

    def result(self) -> None:
        if error := self.job.result():
            raise error


def _run(task: WorkerTask, device: str | None) -> Exception | None:
    try:
        task(device)
    except (ZooError, OSError) as error:
        return error
    return None
