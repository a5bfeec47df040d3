"""Open the states of formats 1 and 2, in which `auto` kept a corrected copy of the model."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from zoo import Model
from zoo_builtin.methods.auto.objective import WINDOW
from zoo_builtin.methods.auto.verdicts import VERDICTS
from zoo_builtin.nn.heads import bias_of, classifier
from zoo_builtin.stats.detector import Detector
from zoo_builtin.stats.pixel_statistics import pixel_statistics


def upgraded(
    state: Mapping[str, Any], model: Model, calibration: Mapping[str, Tensor]
) -> dict[str, Any]:
    """Today's state. `model` gets the corrected weights, and the detector the kept images."""
    detector, kept = Detector(calibration), state["kept"]
    if kept:
        detector.take(pixel_statistics(torch.stack(kept)))
    schedule = None
    if state["altered"]:
        adopt_weights(model, state["corrected"])
        schedule = {
            "learner": None,
            "window": kept[-WINDOW:],
            "images": len(kept),
            "waiting": 0,
            "fresh": 0,
            "begun_with": WINDOW,
        }
    *_, offsets, verdict = state["regime"].get("scene", ({}, ""))  # Format 1 knew no scenes.
    return {
        "detector": detector.state_dict(),
        "segment": detector.since if schedule else None,
        "hedge": None,
        "schedule": schedule,
        "reweighting": {
            "experts": state["experts"],
            "offsets": offsets,
            "other_mix": verdict in (VERDICTS[False, True], VERDICTS[True, True]),
            "since_repeat": WINDOW,
        },
        "answers": [],
        "verdicts": state["verdicts"],
    }


def adopt_weights(model: Model, weights: Mapping[str, Tensor]) -> None:
    """Load them, with any bias that a refit gave to a head."""
    if weights.keys() - model.state_dict().keys():
        for head in model.heads.values():
            bias_of(classifier(head))
    model.load_state_dict(model.state_dict() | dict(weights))
