"""Carry out a plan, skipping the cells that are already stored."""

import errno
import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from itertools import groupby

import numpy as np
import torch

from zoo.contracts.shift import Holdout
from zoo.data.decode import Decoded, decode, has_labels
from zoo.data.images import Pixels, to_bytes
from zoo.data.splits import Parts, divide, draw
from zoo.device import describe
from zoo.errors import ZooError
from zoo.planner import Cell, ModelPlan, Plan
from zoo.progress import Task, note
from zoo.recipe.document import Mistakes
from zoo.recipe.model import Choice
from zoo.runner.cell import Episode, run_cell
from zoo.runner.manifest import manifest, samples_key
from zoo.store import RunFolder
from zoo.training.models import Models, fetch_weights

SAMPLES = 8


class Run:
    """A plan with its data. Making one finds what is wrong with them, and trains nothing."""

    def __init__(self, plan: Plan, device: torch.device) -> None:
        self.plan, self.device = plan, device
        self.data: Decoded = decode(plan.recipe.data.component)
        if not has_labels(self.data.collection):
            raise ZooError("A recipe needs labelled images. For others, see `zoo adapt`.")
        pixels, mistakes = Pixels(self.data.pixels, device), Mistakes()
        self.parts: dict[Choice[Holdout], Parts] = {}
        for holdout in plan.recipe.holdouts:
            try:
                self.parts[holdout] = divide(self.data.collection, pixels, holdout.component)
            except ZooError as error:
                mistakes.add(holdout.where, f"'{holdout.name}' does not suit this data. {error}")
            else:
                self._try_shifts(self.parts[holdout], mistakes)
        mistakes.raise_any()
        fetch_weights(self.data, plan.models)
        if device.type == "cuda":
            torch.backends.cudnn.benchmark = True
            torch.cuda.set_device(device)  # Triton launches on the current one.
        self._models: dict[object, Models] = {}
        self._reported: set[tuple[str, str]] = set()

    def _try_shifts(self, parts: Parts, mistakes: Mistakes) -> None:
        recipe = self.plan.recipe
        uses_support = any(method.component.support != "unused" for method in recipe.methods)
        for shift in recipe.shifts:
            episode = Episode(parts, replace(self.plan.cells[0], shift=shift))
            try:
                len(episode.stream)
                if uses_support and any(recipe.shots):
                    episode.support(max(recipe.shots))
            except ZooError as error:
                mistakes.add(shift.where, f"'{shift.name}' does not suit this data. {error}")
        for method in recipe.methods:
            try:
                for phase in method.component.training(recipe.trainings[0].component):
                    draw(parts.train, phase.order)
                    draw(parts.validation, phase.order)
            except ZooError as error:
                mistakes.add(method.where, f"'{method.name}' cannot train on this data. {error}")

    @cached_property
    def distinct(self) -> dict[str, Cell]:
        """The cells by key. Those that would give the same predictions count once."""
        distinct: dict[str, Cell] = {}
        for cell in self.plan.cells:
            distinct.setdefault(cell.key, cell)
        return distinct

    def begin(self, folder: RunFolder, workers: str | None = None) -> list[Cell]:
        """Record the plan in a folder that the caller has claimed. Returns the cells it lacks."""
        folder.refuse_others({cell.request for cell in self.plan.cells}, self.data.fingerprint)
        device = workers or describe(self.device)
        folder.begin(manifest(self.plan, self.data, device), self.plan.recipe.text)
        waiting = [cell for key, cell in self.distinct.items() if folder.result(key) is None]
        if done := len(self.distinct) - len(waiting):
            note(f"Resuming: {done} of {len(self.distinct)} cells are done")
        return waiting

    def train(self, plan: ModelPlan, cells: Sequence[Cell], folder: RunFolder) -> list[Cell]:
        """Make a model ready for these cells. Returns them, or none if it fails them."""
        ready = []
        for cell in cells:
            with self._reporting_failure(cell, folder):
                self._models_of(cell).get(plan)
                ready.append(cell)
        return ready

    def compute(self, cells: Iterable[Cell], folder: RunFolder) -> None:
        """Run these cells, and store each as it ends."""
        for (holdout, backbone, seed), family in groupby(cells, lambda cell: cell.family):
            # Training comes first, so that the cells' time remaining is the cells' alone.
            trained = [cell for cell in family if self.train(cell.model, [cell], folder)]
            title = f"Running {len(trained)} cells of {backbone} on {holdout.label}, seed {seed}"
            with Task(title, len(trained)) as task:
                for _, drawn in groupby(trained, lambda cell: cell.draw):
                    self._run_stream(list(drawn), folder, task)

    def _models_of(self, cell: Cell) -> Models:
        if cell.family not in self._models:
            self._models = {cell.family: Models(self.data, self.parts[cell.family[0]], self.device)}
        return self._models[cell.family]

    def _run_stream(self, cells: list[Cell], folder: RunFolder, task: Task) -> None:
        first, models = cells[0], self._models_of(cells[0])
        episode = Episode(models.parts, first)
        samples = samples_key(first.shift)
        for cell in cells:
            with self._reporting_failure(cell, folder):
                folder.save(cell.key, *run_cell(cell, episode, models))
                if not folder.has_samples(samples):
                    folder.save_samples(samples, _samples(episode))
            task.advance()

    @contextmanager
    def _reporting_failure(self, cell: Cell, folder: RunFolder) -> Iterator[None]:
        """Record a cell's failure and go on, unless a full disk would fail them all."""
        try:
            yield
        except Exception as error:
            if isinstance(error, OSError) and error.errno in (
                errno.ENOSPC,
                errno.EDQUOT,
                errno.EFBIG,
            ):
                raise
            message = (
                str(error) if isinstance(error, ZooError) else f"{type(error).__name__}: {error}"
            )
            if isinstance(error, torch.OutOfMemoryError):
                message = (
                    "The device ran out of memory. Lower train.batch_size, batch_size or data.size."
                )
            folder.save_failure(cell.key, message, traceback.format_exc())
            if (cell.method.label, message) not in self._reported:
                self._reported.add((cell.method.label, message))
                note(f"Failed: {cell.title}: {message}")


def _samples(episode: Episode) -> np.ndarray:
    """A few images from along the stream, as uint8 (N, H, W, 3)."""
    places = np.linspace(0, len(episode.stream) - 1, SAMPLES).astype(int)
    return to_bytes(episode.stream._images.read(places)).cpu().numpy()
