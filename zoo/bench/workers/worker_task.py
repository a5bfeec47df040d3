"""A worker's piece of a run. It travels as a few names, and its results go to the run's folder."""

import gc
import os
from contextlib import ExitStack
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import torch

from zoo.bench.runner.run import Run, reopen
from zoo.bench.store import RunFolder
from zoo.core import progress
from zoo.core.device import find_device, keep_freed_memory
from zoo.core.errors import ZooError
from zoo.core.model_code import model_code
from zoo.core.plugin_files import plugin_files
from zoo.models.training.models import Models


class TimeLimit(BaseException):
    """The scheduler is about to end the worker.

    Like `KeyboardInterrupt` it is no `Exception`, so the runner takes it for no cell's failure.
    """

    saved_progress = False
    """Whether a training wrote a checkpoint, from which the next worker goes on."""


@dataclass(frozen=True)
class WorkerTask:
    """Train one model, or else compute some cells."""

    out: Path
    cache: Path
    cells: tuple[str, ...]
    """By key: those to compute, or those that wait for `model`."""
    model: str | None = None
    plugins: tuple[Path, ...] = ()
    """The plugin files that the run was given. The run's folder never names any."""
    code: str | None = None
    """Likewise its `--model`."""

    def __call__(self, device: str | None) -> None:
        if not (self.out / "run.json").exists():
            raise ZooError(f"A worker cannot see {self.out}. All machines must share that folder.")
        os.environ["ZOO_CACHE"] = str(self.cache)
        folder = RunFolder(self.out)
        version = (self.out / "run.json").stat().st_mtime_ns
        run = _open_run(self.out, version, device, self.plugins, self.code)
        if missing := set(self.cells) - set(run.distinct):
            raise ZooError(
                f"A worker makes other cells of this recipe ({len(missing)} differ). "
                "All machines need the same versions of zoo and its plugins."
            )
        cells = [run.distinct[key] for key in self.cells]
        if self.model is None:
            run.compute([cell for cell in cells if folder.result(cell.key) is None], folder)
            return
        plan = next(plan for plan in run.plan.models if plan.key == self.model)
        model_folder = Models(run.data, run.parts[plan.holdout], run.device).folder(plan)
        before = _file_times(model_folder)
        try:
            run.train(plan, cells, folder)
        except TimeLimit as limit:
            limit.saved_progress = _file_times(model_folder) != before
            raise


def _file_times(folder: Path) -> dict[Path, int]:
    """When each finished file was written. Locks and drafts begin with a dot."""
    return {path: path.stat().st_mtime_ns for path in folder.glob("[!.]*")}


def close_run() -> None:
    """Free the images and models that this worker keeps on its device."""
    _open_run.cache_clear()
    gc.collect()
    torch.cuda.empty_cache()


_plugins_of_run = ExitStack()


@lru_cache(1)
def _open_run(
    out: Path, version: int, device: str | None, plugins: tuple[Path, ...], code: str | None
) -> Run:
    """The run with its data and models, kept for the next task. Resuming changes `version`."""
    _plugins_of_run.close()
    _plugins_of_run.enter_context(plugin_files(plugins))
    _plugins_of_run.enter_context(model_code(code))
    progress.silence()
    keep_freed_memory()
    return reopen(RunFolder(out), find_device(device))
