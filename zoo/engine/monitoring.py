"""A monitor's report on a whole folder, cached so that a second command makes no second pass."""

from collections.abc import Mapping

import numpy as np
from torch import Tensor

from zoo.core.contracts.batch import Batch
from zoo.core.contracts.model import Logits, Model
from zoo.core.contracts.monitor import Monitor, Report
from zoo.core.device import seeded
from zoo.core.files import is_whole_zip, locked, replacing
from zoo.core.identity import digest, identity
from zoo.engine.calibration import Calibrations
from zoo.engine.stored_reports import report_arrays, report_from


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
    monitor: Monitor, source: Calibrations, images: Batch, fingerprint: str
) -> Report:
    """The same for a monitor that reads the source. `fingerprint` stands for the images."""
    model, (_, folder) = source.model, source.locate()
    path = folder / f"report-{digest(identity(monitor), fingerprint, model.device.type)}.npz"
    if not is_whole_zip(path):
        arrays = report_arrays(report_on(monitor, model, source.of(monitor), images))
        with locked(folder, "storing a report"), replacing(path) as file:
            np.savez(file, allow_pickle=False, **arrays)
    with np.load(path) as stored:
        return report_from(stored)
