"""Workers on a Ray cluster."""

import logging
import os
import socket
from collections.abc import Mapping
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from multiprocessing import get_context
from typing import Any
from urllib.parse import urlsplit

import ray
from ray import exceptions

from zoo.bench.workers.worker_task import WorkerTask, close_run
from zoo.core.errors import ZooError


class RayPool:
    """Uses the cluster that `RAY_ADDRESS` names, or the one that this machine belongs to."""

    deaths: tuple[type[Exception], ...] = (
        exceptions.WorkerCrashedError,
        exceptions.NodeDiedError,
        exceptions.OutOfMemoryError,
        exceptions.LocalRayletDiedError,
        BrokenProcessPool,
    )

    def __init__(self, jobs: int | None, device: str | None, resources: Mapping[str, Any]) -> None:
        self._device, self._owns_connection = device, not ray.is_initialized()
        try:
            if self._owns_connection:
                address = os.environ.get("RAY_ADDRESS", "auto")
                _require_listener(address)
                ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        except (OSError, ValueError) as error:
            raise ZooError(
                "No Ray cluster answers. Start one with `ray start`, or set RAY_ADDRESS."
            ) from error
        present = ray.cluster_resources()
        on_gpu = device != "cpu" and "GPU" in present
        # Without max_calls=0, Ray ends a GPU worker after each task, and its loaded run with it.
        defaults = {"num_cpus": 1, "num_gpus": int(on_gpu), "max_calls": 0}
        options = {**defaults, **resources, "max_retries": 0}
        try:
            self._remote = ray.remote(**options)(_run)
        except (ValueError, TypeError, AssertionError) as error:
            raise ZooError(f"Ray does not take this --resource: {error}") from error
        needs = {kind: options[f"num_{kind.lower()}s"] for kind in ("CPU", "GPU")}
        room = min((int(present.get(k, 0) / need) for k, need in needs.items() if need), default=1)
        if not (jobs or room):
            raise ZooError(
                "The Ray cluster has no room for one worker. Give --jobs if it will grow."
            )
        self.size = jobs or room
        self._running: list[Any] = []

    def submit(self, task: WorkerTask) -> Future[None]:
        self._running.append(self._remote.remote(task, self._device))
        return self._running[-1].future()

    def close(self) -> None:
        for reference in self._running:
            ray.cancel(reference, force=True)
        if self._owns_connection:
            ray.shutdown()


def _require_listener(address: str) -> None:
    """Raise if nothing listens there. Ray itself would keep trying for minutes."""
    place = urlsplit(f"//{address.rpartition('//')[2]}")
    if place.port:
        socket.create_connection((place.hostname, place.port), timeout=10).close()


_first_task: dict[str, str] = {}
"""What Ray gave the first task of this worker process."""


def _run(task: WorkerTask, device: str | None) -> None:
    """CUDA keeps the GPUs that it first saw, but Ray may give a worker's next task another."""
    gpus = os.environ.get("CUDA_VISIBLE_DEVICES", "")
    if _first_task.setdefault("gpus", gpus) == gpus:
        task(device)
        return
    close_run()
    with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
        fresh.submit(task, device).result()
