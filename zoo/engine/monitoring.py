"""A monitor's report on a whole folder, cached so that a second command makes no second pass."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from torch import Tensor

from zoo.core.contracts.batch import Batch
from zoo.core.contracts.model import Logits, Model
from zoo.core.contracts.monitor import Monitor, Report
from zoo.core.device import seeded
from zoo.core.files import is_whole_zip, locked, replacing
from zoo.core.identity import digest, identity
from zoo.data.tensor_files import tensors_checksum
from zoo.engine.calibration import Calibrations
from zoo.engine.stored_reports import report_arrays, report_from
from zoo.models.reference import facts_of


def report_on(
    monitor: Monitor,
    model: Model,
    calibration: Mapping[str, Tensor],
    images: Batch,
    logits: Logits | None = None,
) -> Report:
    """What the monitor makes of the images, and of these logits for them, or the model's own."""
    with seeded(0, model.device):
        started = monitor.begin(model, calibration)
        started.observe(images, logits or images.logits)
        return started.report()


def cached_report(
    monitor: Monitor, calibrations: Calibrations, images: Batch, folder: Path, fingerprint: str
) -> Report:
    """The same, with the monitor's calibration. `fingerprint` stands for the images.

    `folder` is the model's in the cache.
    """
    model, calibration = calibrations.model, calibrations.of(monitor)
    known = tensors_checksum(calibration), model.reference and facts_of(model.reference)
    key = digest(identity(monitor), known, fingerprint, model.device.type)
    if not is_whole_zip(path := folder / f"report-{key}.npz"):
        arrays = report_arrays(report_on(monitor, model, calibration, images))
        with locked(folder, "storing a report"), replacing(path) as file:
            np.savez(file, allow_pickle=False, **arrays)
    with np.load(path) as stored:
        return report_from(stored)
