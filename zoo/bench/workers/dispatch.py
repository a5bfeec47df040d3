"""Hand a run's models and cells to workers, and outlast their deaths.

Each model is trained once, and then the cells are dealt out. Those of one stream stay together
where they can, as they share work. The cell that a dead worker held goes on from its checkpoint,
and fails once two workers have died with no new one between. At Slurm's time limit the work goes
to a new job in the same way, and a training goes on from its last epoch.
"""

import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import groupby
from math import ceil

from zoo.bench.planner import Cell
from zoo.bench.store import RunFolder
from zoo.bench.workers.pool import Job, Pool
from zoo.bench.workers.worker_task import TimeLimit, WorkerTask
from zoo.core import model_code, plugin_files
from zoo.core.files import cache_folder
from zoo.core.progress import Task, note

TASKS_PER_WORKER = 4
"""Tasks are about this much smaller than a worker's part of the cells, so that all end together."""
ATTEMPTS = 2
"""A cell fails once this many workers have died at it since its last checkpoint."""
POLL_SECONDS = 0.1
SECONDS_BETWEEN_COUNTS = 5
"""How often the running cells' checkpoints are looked at."""


def dispatch(cells: list[Cell], folder: RunFolder, pool: Pool) -> None:
    """Train each model once, after the one it starts from, and then compute the cells."""
    template = WorkerTask(
        folder.path.resolve(),
        cache_folder().resolve(),
        (),
        plugins=tuple(plugin_files.active),
        code=code.name if (code := model_code.supplied()) else None,
    )
    for cell in cells:
        folder.forget_failure(cell.key)
    for depth in range(max((len(cell.model.phases) for cell in cells), default=0)):
        waiting: dict[str, list[str]] = {}
        for cell in _not_failed(cells, folder):
            if depth < len(cell.model.phases):
                waiting.setdefault(cell.model.after(depth + 1).key, []).append(cell.key)
        tasks = [
            replace(template, cells=tuple(keys), model=model) for model, keys in waiting.items()
        ]
        _run_all(tasks, folder, pool, f"Preparing models, {pool.size} at a time")
    tasks = [
        replace(template, cells=keys)
        for keys in _group_into_tasks(_not_failed(cells, folder), pool.size)
    ]
    _run_all(tasks, folder, pool, f"Running {len(cells)} cells on {pool.size} workers")


def _not_failed(cells: list[Cell], folder: RunFolder) -> list[Cell]:
    return [cell for cell in cells if folder.failure(cell.key) is None]


def _group_into_tasks(cells: list[Cell], workers: int) -> Iterator[tuple[str, ...]]:
    """Cells of one stream share work, so they stay together unless that would idle a worker."""
    per_worker, group = ceil(len(cells) / workers), list[str]()
    for _, stream in groupby(cells, lambda cell: cell.draw):
        for cell in stream:
            group.append(cell.key)
            if len(group) == per_worker:
                yield tuple(group)
                group.clear()
        if len(group) * TASKS_PER_WORKER >= per_worker:
            yield tuple(group)
            group.clear()
    if group:
        yield tuple(group)


def _run_all(tasks: Iterable[WorkerTask], folder: RunFolder, pool: Pool, title: str) -> None:
    queue, running, deaths = deque(tasks), dict[WorkerTask, Job](), Counter[str]()
    retried: tuple[type[BaseException], ...] = (TimeLimit, *pool.deaths)
    shares = {key: folder.share(key) for task in queue for key in task.cells}
    counted = time.monotonic()

    def count(keys: Iterable[str], share_of: Callable[[str], float]) -> None:
        for key in keys:
            if (share := share_of(key)) > shares[key]:
                bar.advance(share - shares[key])
                shares[key], deaths[key] = share, 0

    with Task(title, len(shares) - sum(shares.values())) as bar:
        while queue or running:
            while queue and len(running) < pool.size:
                task = queue.popleft()
                running[task] = pool.submit(task)
            time.sleep(POLL_SECONDS)
            if time.monotonic() - counted > SECONDS_BETWEEN_COUNTS:
                counted = time.monotonic()
                count((key for task in running for key in task.cells), folder.share)
            for task in [task for task, job in running.items() if job.done()]:
                try:
                    running.pop(task).result()
                except retried as death:
                    count(task.cells, folder.share)
                    if rest := _cells_to_retry(task, death, deaths, folder):
                        queue.appendleft(replace(task, cells=rest))
                        continue
                count(task.cells, lambda key: 1)


def _cells_to_retry(
    task: WorkerTask, death: BaseException, deaths: Counter[str], folder: RunFolder
) -> tuple[str, ...]:
    """A task's unfinished cells. The first was running when the worker ended, and is blamed."""
    rest = tuple(k for k in task.cells if folder.result(k) is None and folder.failure(k) is None)
    if not rest:
        return ()
    if isinstance(death, TimeLimit):
        note(
            "A worker reached its time limit. Its finished cells, checkpoints and epochs are kept."
        )
        message = f"Its worker ran out of time {ATTEMPTS} times. Raise --resource timeout_min."
        if death.saved_progress:  # A long training may take any number of jobs.
            deaths[rest[0]] = 0
            return rest
    else:
        note("A worker died. Its finished cells are kept.")
        message = f"Its worker died {ATTEMPTS} times, perhaps for lack of memory or time."
    deaths[rest[0]] += 1
    if deaths[rest[0]] < ATTEMPTS:
        return rest
    lost = rest if task.model else rest[:1]
    for key in lost:
        folder.save_failure(key, message, str(death))
    return rest[len(lost) :]
