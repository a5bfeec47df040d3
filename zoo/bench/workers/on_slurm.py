"""Workers as Slurm jobs, through submitit."""

import os
import shutil
import signal
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import Any

import submitit
from submitit.core.utils import FailedJobError, FailedSubmissionError, UncompletedJobError

from zoo.bench.workers.pool import Job
from zoo.bench.workers.worker_task import TimeLimit, WorkerTask
from zoo.core.errors import ZooError

DEFAULT_JOBS = 8
DEFAULT_MINUTES = 240
SETTINGS = ("SBATCH_", "SLURM_CONF", "SLURM_CLUSTERS", "SLURM_JWT")
"""How the variables begin that say which cluster and account to use. They describe no job."""


class SlurmPool:
    """`resources` are submitit's parameters, and `cluster=local` tries them on this machine."""

    deaths: tuple[type[Exception], ...] = (UncompletedJobError,)

    def __init__(
        self, jobs: int | None, device: str | None, resources: Mapping[str, Any], logs: Path
    ) -> None:
        given = {"name": "zoo", "timeout_min": DEFAULT_MINUTES, "cluster": "slurm", **resources}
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
        except RuntimeError as error:
            raise ZooError(f"submitit cannot use this machine: {error}") from error
        self.size, self._device = jobs or DEFAULT_JOBS, device
        self._jobs: list[Any] = []

    def submit(self, task: WorkerTask) -> Job:
        try:
            with _outside_the_allocation():
                self._jobs.append(self._executor.submit(_run, task, self._device))
        except (FailedJobError, FailedSubmissionError) as error:
            raise ZooError(
                f"Slurm refused a job: {error}\nChange --resource (slurm_partition, slurm_account, "
                "timeout_min) or --jobs. The same command then resumes the run."
            ) from error
        return _SlurmJob(self._jobs[-1])

    def close(self) -> None:
        for job in self._jobs:
            if not job.done():
                job.cancel(check=False)


@contextmanager
def _outside_the_allocation() -> Iterator[None]:
    """Hide the variables of a job that zoo itself runs in, which its workers would inherit.

    submitit also hides those with which a user or a site sets up sbatch, so they are put back.
    """
    settings = {name: value for name, value in os.environ.items() if name.startswith(SETTINGS)}
    with submitit.helpers.clean_env():
        os.environ.update(settings)
        yield


class _SlurmJob:
    """submitit reports any exception as a dead job, so `_run` returns those that are not."""

    def __init__(self, job: Any) -> None:
        self.job = job

    def done(self) -> bool:
        return self.job.done()

    def result(self) -> None:
        if error := self.job.result():
            raise error


def _run(task: WorkerTask, device: str | None) -> BaseException | None:
    warning = signal.Signals[f"SIG{submitit.JobEnvironment.USR_SIG}"]
    submitits_handler = signal.getsignal(warning)

    def handle_warning(number: int, frame: FrameType | None) -> None:
        """submitit requeues a pre-empted job. At the time limit it raises an ordinary error."""
        try:
            if callable(submitits_handler):
                submitits_handler(number, frame)
        except UncompletedJobError:
            raise TimeLimit from None

    signal.signal(warning, handle_warning)
    try:
        task(device)
    except (ZooError, OSError, TimeLimit) as error:
        return error
    finally:
        signal.signal(warning, submitits_handler)
    return None
