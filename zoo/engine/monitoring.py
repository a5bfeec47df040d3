"""A monitor's report on a whole folder, cached so that a second command makes no second pass."""

import json

import numpy as np

from zoo.contracts.batch import Batch
from zoo.contracts.monitor import Monitor, Report
from zoo.device import seeded
from zoo.engine.calibration import Calibrations
from zoo.files import is_whole_zip, locked, replacing
from zoo.identity import digest, identity


def cached_report(
    monitor: Monitor, source: Calibrations, images: Batch, fingerprint: str
) -> Report:
    """`fingerprint` stands for the images."""
    model, (_, folder) = source.model, source.locate()
    path = folder / f"report-{digest(identity(monitor), fingerprint, model.device.type)}.npz"
    if not is_whole_zip(path):
        calibration = source.of(monitor)
        with seeded(0, model.device):
            started = monitor.begin(model, calibration)
            started.observe(images, images.logits)
            found = dict(vars(started.report()))
        arrays, scores = found.pop("arrays"), found.pop("image_scores")
        arrays = {f"array/{name}": array for name, array in arrays.items()}
        arrays |= {} if scores is None else {"image_scores": scores}
        with locked(folder, "storing a report"), replacing(path) as file:
            np.savez(file, allow_pickle=False, findings=json.dumps(found), **arrays)
    with np.load(path) as stored:
        return Report(
            **json.loads(stored["findings"].item()),
            image_scores=stored.get("image_scores"),
            arrays={n.removeprefix("array/"): stored[n] for n in stored if n.startswith("array/")},
        )
