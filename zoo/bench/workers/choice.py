"""Choose where a run's work is done."""

from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from zoo.bench.workers.local import LocalPool
from zoo.bench.workers.pool import Pool
from zoo.core.device import find_device
from zoo.core.errors import ZooError, suggestion
from zoo.core.registry import DISTRIBUTION

REQUIRED_MODULE = {"local": "multiprocessing", "ray": "ray", "slurm": "submitit"}
MAX_JOBS = 1024


def open_pool(
    executor: str, jobs: int | None, device: str | None, resources: Mapping[str, Any], out: Path
) -> Pool | None:
    """The workers, or None if this process is to do the work itself. None has started yet."""
    executor = executor.lower()
    if executor not in REQUIRED_MODULE:
        raise ZooError(
            f"There is no executor '{executor}'. {suggestion(executor, REQUIRED_MODULE)}"
        )
    if not find_spec(REQUIRED_MODULE[executor]):
        raise ZooError(f"This executor needs an extra: pip install '{DISTRIBUTION}[{executor}]'")
    if jobs is not None and not 1 <= jobs <= MAX_JOBS:
        raise ZooError(f"--jobs lies between 1 and {MAX_JOBS}.")
    if executor == "local":
        if resources:
            raise ZooError("--resource is for the executors ray and slurm.")
        devices = [str(find_device(name)) for name in (device or "auto").split(",")]
        count = jobs or len(devices)
        return LocalPool([devices[n % len(devices)] for n in range(count)]) if count > 1 else None
    if device not in (None, "cpu", "cuda"):
        raise ZooError("On a cluster, --device is cpu or cuda. The scheduler picks the GPU.")
    if executor == "ray":
        from zoo.bench.workers.on_ray import RayPool

        return RayPool(jobs, device, resources)
    from zoo.bench.workers.on_slurm import SlurmPool

    return SlurmPool(jobs, device, resources, out / "logs")
