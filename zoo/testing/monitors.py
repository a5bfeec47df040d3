"""What every monitor must do."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from zoo.core.contracts.monitor import Monitor, Report
from zoo.testing.bench import alike, cloned, require
from zoo.testing.trial import OFFSET_COMPLAINT, OFFSET_TOLERANCE, STREAM, MonitorTrial


def it_reports(monitor: Monitor) -> None:
    _require_sound(MonitorTrial(monitor).observed().report())


def batches_of_one_work(monitor: Monitor) -> None:
    trial = MonitorTrial(monitor)
    _require_sound(trial.observed([*trial.stream[:8].split(1), trial.stream[8:]]).report())


def nothing_outlasts_a_stream(monitor: Monitor) -> None:
    trial = MonitorTrial(monitor)
    first = (used := trial.observed()).report()
    try:
        np.testing.assert_equal(vars(trial.observed(like=used).report()), vars(first))
    except AssertionError:
        raise AssertionError(
            "Two reports on one stream differ. Make state in `start`, and draw from torch alone."
        ) from None


def it_changes_nothing(monitor: Monitor) -> None:
    trial = MonitorTrial(monitor)
    model, batches = trial.source.model, list(trial.stream.split(32))
    logits = [batch.logits for batch in batches]

    def everything() -> dict[str, Tensor]:
        tensors = [*(batch.images for batch in batches), *(own["class"] for own in logits)]
        tensors += [*trial.calibration.values(), *model.state_dict().values()]
        tensors += model(trial.stream.images).values()  # A hook that was left would show here.
        return cloned({str(place): tensor for place, tensor in enumerate(tensors)})

    before, started = everything(), trial.options.begin(model, trial.calibration)
    for batch, own in zip(batches, logits, strict=True):
        started.observe(batch, own)
    started.report()
    require(alike(before, everything()), "It changed the model, its calibration or its input.")


def an_offset_of_the_logits_changes_nothing(monitor: Monitor) -> None:
    plain, offset = (MonitorTrial(monitor, offset=one).observed().report() for one in (False, True))
    require(
        plain.level == offset.level and alike(_numbers(plain), _numbers(offset), OFFSET_TOLERANCE),
        OFFSET_COMPLAINT,
    )


def _numbers(report: Report) -> dict[str, Tensor]:
    names = ("p_value", "image_scores", "accuracy", "low", "high", "correctness", "class_mix")
    found = {name: getattr(report, name) for name in names}
    found["surprise"] = list((report.surprise or {}).values())
    return {name: torch.tensor(own).double() for name, own in found.items() if own is not None}


def _require_sound(report: Report) -> None:
    require(isinstance(report, Report) and report.explanation, "It gives no explained `Report`.")
    require(report.p_value is None or 0 <= report.p_value <= 1, "Its p-value is no probability.")
    for name in ("image_scores", "correctness", "unfamiliar"):
        if (values := getattr(report, name)) is not None:
            is_sound = values.shape == (STREAM,) and np.isfinite(values).all()
            require(is_sound, f"Its `{name}` are not one finite number for each image.")
    ends = [x for x in (0, report.low, report.accuracy, report.high, 1) if x is not None]
    is_ordered = all(a <= b for a, b in pairwise(ends))
    require(is_ordered, "Its accuracy does not lie within its interval, between 0 and 1.")
    are_arrays = all(isinstance(array, np.ndarray) for array in report.arrays.values())
    require(are_arrays, "Some of its `arrays` are not NumPy's.")


CHECKS: list[Callable[[Monitor], None]] = [
    it_reports,
    batches_of_one_work,
    nothing_outlasts_a_stream,
    it_changes_nothing,
    an_offset_of_the_logits_changes_nothing,
]
