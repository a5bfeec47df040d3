"""Carry out a plan, skipping the cells that are already stored."""

import errno
import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from itertools import chain, groupby

import numpy as np
import torch

from zoo.bench.checks import check_heads
from zoo.bench.planner import Cell, Plan
from zoo.bench.runner.cell import Episode, passes, run_cell
from zoo.bench.runner.manifest import manifest, samples_key, trial_records
from zoo.bench.runner.planning import stored_plan
from zoo.bench.runner.resuming import refuse_others
from zoo.bench.selection import rank
from zoo.bench.store import RunFolder, recorded_cells
from zoo.core.contracts.shift import Holdout, Shift
from zoo.core.device import describe
from zoo.core.document import Mistakes
from zoo.core.errors import ZooError
from zoo.core.options import Choice
from zoo.core.progress import Task, note
from zoo.data.decode import Decoded, has_labels
from zoo.data.images import Pixels, to_bytes
from zoo.data.splits import Parts, divide, draw_for_training
from zoo.models.classes.spelling import refuse_mistyped
from zoo.models.training.models import Models, decode_for
from zoo.models.training.plan import ModelPlan

SAMPLES = 8
"""How many images of each shift the report shows."""
FULL_DISK = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class Run:
    """A plan with its data. Making one finds what is wrong with them, and trains nothing."""

    def __init__(
        self, plan: Plan, device: torch.device, classes: Sequence[str] = (), stored: str = ""
    ) -> None:
        """A stored run gives its order of the `classes`, and its fingerprint as `stored`."""
        self.plan, self.device = plan, device
        self.data: Decoded = decode_for(plan.recipe.data.component, plan.models, stored)
        if not has_labels(self.data.collection):
            raise ZooError("A recipe needs labelled images. For others, see `zoo adapt`.")
        listed = self.data.collection
        if not classes:
            refuse_mistyped(listed, "the data")
        elif set(classes) == set(listed.classes["class"]):
            self.data = replace(self.data, collection=listed.in_order(classes))
        pixels, mistakes = Pixels(self.data.pixels, device), Mistakes()
        self.parts: dict[Choice[Holdout], Parts] = {}
        self._lengths: dict[tuple[Choice[Holdout], Choice[Shift], str], int] = {}
        for holdout in plan.recipe.holdouts:
            try:
                self.parts[holdout] = divide(self.data.collection, pixels, holdout.component)
            except ZooError as error:
                mistakes.add(holdout.where, f"'{holdout.name}' does not suit this data. {error}")
            else:
                self._try_streams(holdout, mistakes)
        outputs = [len(names) for names in self.data.collection.classes.values()]
        for backbone in plan.recipe.backbones:
            check_heads(plan.recipe, backbone, outputs, mistakes)
        mistakes.raise_any()
        for holdout, parts in self.parts.items():
            own = [model for model in plan.models if model.holdout is holdout]
            Models(self.data, parts, device).try_starting(own)
        if device.type == "cuda":
            torch.cuda.set_device(device)  # Triton launches its kernels on the current device.
        self._models: dict[object, Models] = {}
        self._reported: set[tuple[str, str]] = set()

    def _try_streams(self, holdout: Choice[Holdout], mistakes: Mistakes) -> None:
        """Draw each of the holdout's streams once, with the most shots that any cell takes."""
        recipe, parts = self.plan.recipe, self.parts[holdout]
        cells = [c for c in self.plan.cells + self.plan.trials if c.model.holdout is holdout]
        shots = max((cell.shots for cell in cells if cell.has_support), default=0)
        has_oracle = any(method.component.oracle for method in recipe.methods)
        for cell in {(cell.shift, cell.split): cell for cell in reversed(cells)}.values():
            episode, shift = Episode(parts, cell), cell.shift
            try:
                self._lengths[holdout, shift, cell.split] = len(episode.stream)
                if shots:
                    episode.support(shots)
                if has_oracle:
                    len(episode.validation)
            except ZooError as error:
                data = "the source's validation images" if cell.source_only else "this data"
                mistakes.add(shift.where, f"'{shift.name}' does not suit {data}. {error}")
        for method in recipe.methods:
            try:
                for phase in method.component.training(recipe.trainings[0].component):
                    draw_for_training(parts.train, phase.order)
                    draw_for_training(parts.validation, phase.order)
            except ZooError as error:
                mistakes.add(method.where, f"'{method.name}' cannot train on this data. {error}")

    @cached_property
    def distinct(self) -> dict[str, Cell]:
        """Every cell that may be run, by key, whichever candidates win."""
        tests = (cell.candidates.values() or [cell] for cell in self.plan.cells)
        return _by_key(chain(self.plan.trials, *tests))

    def begin(self, folder: RunFolder, workers: str | None = None) -> None:
        """Record the plan in a folder that the caller has claimed."""
        is_repaired = self.data.repairs(stored_fingerprint(folder))
        refuse_others(folder, self.plan, None if is_repaired else self.data.fingerprint)
        if folder.has_results():
            keys = {cell["key"] for cell in recorded_cells(folder.manifest())} - {None}
            if stale := sum(folder.result(key) is not None for key in keys - set(self.distinct)):
                note(f"Running {stale} finished cells again: their code or monitors have changed")
        device = workers or describe(self.device)
        with_source = [holdout for holdout, parts in self.parts.items() if len(parts.train)]
        folder.begin(manifest(self.plan, self.data, device, with_source), self.plan.recipe.text)

    def rounds(self, folder: RunFolder) -> Iterator[list[Cell]]:
        """The cells that the folder lacks: first tuning's validation cells, then the tests.

        Compute each round before asking for the next, as the first decides what the second is.
        """
        if trials := _unfinished(self.plan.trials, folder, "validation cells"):
            note(f"Tuning on {len(trials)} validation cells")
            yield trials
        winners = {one: rank(folder, trial_records(one)).winner for one in self.plan.selections}
        tests = []
        for cell in self.plan.cells:
            if cell.selection is None:
                tests.append(cell)
            elif winner := winners[cell.selection]:
                tests.append(cell.candidates[winner])
        if tests := _unfinished(tests, folder, "cells"):
            yield tests

    def train(self, plan: ModelPlan, cells: Sequence[Cell], folder: RunFolder) -> list[Cell]:
        """Make a model ready for these cells. Returns them, or none if it fails them."""
        ready = []
        for cell in cells:
            with self._reporting_failure(cell, folder):
                self._models_of(cell).get(plan)
                ready.append(cell)
        return ready

    def compute(self, cells: Sequence[Cell], folder: RunFolder) -> None:
        """Run these cells, and store each as it ends."""
        with Task("The run", self._images(cells), quiet=True) as task:
            for (holdout, backbone, seed), group in groupby(cells, lambda cell: cell.family):
                family = list(group)
                trained = [cell for cell in family if self.train(cell.model, [cell], folder)]
                task.skip(self._images(family) - self._images(trained))
                note(f"Running {len(trained)} cells of {backbone} on {holdout.label}, seed {seed}")
                for _, drawn in groupby(trained, lambda cell: cell.draw):
                    self._run_stream(list(drawn), folder, task)

    def _images(self, cells: Iterable[Cell]) -> int:
        """About how many these cells read."""
        return sum(self._lengths[c.model.holdout, c.shift, c.split] * passes(c) for c in cells)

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
                folder.save(cell.key, *run_cell(cell, episode, models, folder, task))
                if cell.split == self.plan.recipe.split and not folder.has_samples(samples):
                    folder.save_samples(samples, _samples(episode))

    @contextmanager
    def _reporting_failure(self, cell: Cell, folder: RunFolder) -> Iterator[None]:
        """Record a cell's failure and go on, unless a full disk would fail them all."""
        try:
            yield
        except Exception as error:
            if isinstance(error, OSError) and error.errno in FULL_DISK:
                raise
            message = " ".join([_message(error), *getattr(error, "__notes__", ())])
            folder.save_failure(cell.key, message, traceback.format_exc())
            if (cell.method.label, message) not in self._reported:
                self._reported.add((cell.method.label, message))
                note(f"Failed: {cell.title}: {message}")


def stored_fingerprint(folder: RunFolder) -> str:
    """That of the images on which the folder's results were computed, if it has any."""
    return str(folder.manifest()["fingerprint"]) if folder.has_results() else ""


def reopen(folder: RunFolder, device: torch.device, plan: Plan | None = None) -> Run:
    """The run that a folder holds, on the same images. Give its `stored_plan` if you have it."""
    classes, stored = folder.manifest()["classes"]["class"], folder.manifest()["fingerprint"]
    run = Run(plan or stored_plan(folder), device, classes, stored)
    if run.data.fingerprint != stored:
        raise ZooError(
            f"The images at the recipe's path are no longer those that {folder.path} was run on. "
            "With workers, all machines must share them."
        )
    return run


def _by_key(cells: Iterable[Cell]) -> dict[str, Cell]:
    """Cells that would give the same predictions count once."""
    distinct: dict[str, Cell] = {}
    for cell in cells:
        distinct.setdefault(cell.key, cell)
    return distinct


def _unfinished(cells: Iterable[Cell], folder: RunFolder, noun: str) -> list[Cell]:
    distinct = _by_key(cells)
    waiting = [cell for key, cell in distinct.items() if folder.result(key) is None]
    if done := len(distinct) - len(waiting):
        note(f"Resuming: {done} of {len(distinct)} {noun} are done")
    return waiting


def _message(error: Exception) -> str:
    if isinstance(error, torch.OutOfMemoryError):
        return "The device ran out of memory. Lower train.batch_size, batch_size or data.size."
    return str(error) if isinstance(error, ZooError) else f"{type(error).__name__}: {error}"


def _samples(episode: Episode) -> np.ndarray:
    """A few images from along the stream, as uint8 (N, H, W, 3)."""
    places = np.linspace(0, len(episode.stream) - 1, SAMPLES).astype(int)
    return to_bytes(episode.stream._images.read(places)).cpu().numpy()
