"""Worker processes on this machine."""

import multiprocessing
import os
import signal
from collections.abc import Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from multiprocessing.connection import Connection, wait
from threading import Thread

import torch

from zoo.bench.workers.worker_task import WorkerTask


class LocalPool:
    """A process for each entry of `devices`. Each is its own executor, so that one dies alone."""

    deaths: tuple[type[Exception], ...] = (BrokenProcessPool,)

    def __init__(self, devices: Sequence[str]) -> None:
        self.devices, self.size = devices, len(devices)
        self._context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork.
        self._lifeline, self._lifeline_writer = self._context.Pipe(duplex=False)
        self._workers = [self._start_worker() for _ in devices]
        self._jobs: dict[int, Future[None]] = {}

    def submit(self, task: WorkerTask) -> Future[None]:
        free = next(n for n in range(self.size) if n not in self._jobs or self._jobs[n].done())
        try:
            self._jobs[free] = self._workers[free].submit(task, self.devices[free])
        except BrokenProcessPool:
            self._workers[free] = self._start_worker()
            self._jobs[free] = self._workers[free].submit(task, self.devices[free])
        return self._jobs[free]

    def close(self) -> None:
        self._lifeline_writer.close()
        for worker in self._workers:
            worker.shutdown()

    def _start_worker(self) -> ProcessPoolExecutor:
        threads = max(torch.get_num_threads() // self.size, 1)
        return ProcessPoolExecutor(1, self._context, _initialise_worker, (threads, self._lifeline))


def _initialise_worker(threads: int, lifeline: Connection) -> None:
    """Exit when the pipe closes, as it does if the run ends or is killed. No worker outlives it."""

    def watch() -> None:
        wait([lifeline])
        os._exit(0)

    torch.set_num_threads(threads)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    Thread(target=watch, daemon=True).start()
