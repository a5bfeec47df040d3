"""What every method must do."""

from collections.abc import Callable
from copy import deepcopy
from io import BytesIO
from unittest import SkipTest

import numpy as np
import torch
from torch import Tensor

from zoo.core.contracts.method import Method
from zoo.core.contracts.model import Logits, Model
from zoo.engine.steps import adapts_online, implements
from zoo.testing.bench import alike, cloned, require
from zoo.testing.trial import OFFSET_COMPLAINT, OFFSET_TOLERANCE, STREAM, Trial


def outputs_are_finite(method: Method) -> None:
    trial = Trial(method)
    _require_finite(trial.logits(trial.session()))


def batches_of_one_work(method: Method) -> None:
    trial = Trial(method)
    batches = [*trial.stream[:70].split(1), trial.stream[70:-1], trial.stream[-1:]]
    _require_finite(trial.logits(trial.session(), batches))


def a_seed_reproduces(method: Method) -> None:
    first, second = (trial.logits(trial.session()) for trial in (Trial(method), Trial(method)))
    require(alike(first, second), "Two runs differ. Draw random numbers from torch alone.")


def reset_restores(method: Method) -> None:
    trial = Trial(method)
    first = trial.logits(used := trial.session())
    require(
        alike(first, trial.logits(trial.session(used.method))),
        "State outlasts a stream. Make it in `start`, and keep none in the class or an option.",
    )


def inputs_stay_unchanged(method: Method) -> None:
    trial = Trial(method)
    batches = list(trial.stream.split(32))

    def inputs() -> dict[str, Tensor]:
        images = {f"images {place}": batch.images for place, batch in enumerate(batches)}
        labels = {f"labels {head}": column for head, column in trial.support.labels.items()}
        return cloned(images | labels | trial.calibration | {"features": trial.stream.features})

    before = inputs()
    trial.logits(trial.session(), batches)
    require(alike(before, inputs()), "It changed its images or labels in place.")


def the_source_model_stays_unchanged(method: Method) -> None:
    trial = Trial(method)
    model = trial.source.model
    before = cloned(model.state_dict())
    trial.logits(trial.session())
    is_frozen = not any(p.requires_grad for p in model.parameters())
    is_evaluating = not any(module.training for module in model.modules())
    require(
        alike(before, model.state_dict()) and is_frozen and is_evaluating,
        "It changed the model that all cells share. Use `self.model`, its own copy.",
    )


def the_backbone_is_frozen(method: Method) -> None:
    if not method.frozen_backbone:
        raise SkipTest("It does not claim so.")
    trial = Trial(method)
    trial.logits(used := trial.session())
    for model in (value for value in vars(used.method).values() if isinstance(value, Model)):
        require(
            alike(model.body.state_dict(), trial.source.model.body.state_dict()),
            "It claims a frozen backbone, but the body's weights or statistics changed.",
        )


def it_is_causal(method: Method) -> None:
    if not method.causal:
        raise SkipTest("It does not claim so.")
    trial, known = Trial(method), 40
    other_ending = np.concatenate([np.arange(known), np.full(STREAM - known, STREAM - 1)])
    first, second = (
        {head: z[:known] for head, z in trial.logits(trial.session(), stream.split(32)).items()}
        for stream in (trial.stream, trial.stream[other_ending])
    )
    require(
        alike(first, second, 1e-4), "It claims to be causal, but later images changed a prediction."
    )


def an_offset_of_the_logits_changes_nothing(method: Method) -> None:
    trials = Trial(method), Trial(method, offset=True)

    def compare() -> None:
        plain, offset = (
            {head: z.softmax(1) for head, z in trial.logits(trial.session()).items()}
            for trial in trials
        )
        require(alike(plain, offset, OFFSET_TOLERANCE), OFFSET_COMPLAINT)

    compare()
    if trials[0].calibration and not method.needs_source:  # Without one it takes another path.
        for trial in trials:
            trial.calibration = {}
        compare()


def an_export_reloads(method: Method) -> None:
    if not implements(method, "export"):
        raise SkipTest("It exports no model.")
    trial = Trial(method)
    trial.logits(used := trial.session())
    exported, plain, images = used.export(), deepcopy(trial.source.model), trial.stream.images
    complaint = "Its export is more than weights: loaded into the source model, they differ."
    require(exported.state_dict().keys() == plain.state_dict().keys(), complaint)
    plain.load_state_dict(exported.state_dict())
    require(alike(exported(images), plain(images), 1e-4), complaint)


def a_saved_state_resumes(method: Method) -> None:
    if not (adapts_online(method) and implements(method, "state_dict")):
        raise SkipTest("It does not claim so.")
    trial = Trial(method)
    opening, rest = list(trial.stream[:64].split(32)), list(trial.stream[64:].split(16))
    unbroken, resumed = trial.session(), trial.session()
    trial.logits(unbroken, opening)
    torch.save(unbroken.state(), file := BytesIO())
    resumed.restore(torch.load(BytesIO(file.getvalue()), weights_only=True))
    endings = []
    for session in (unbroken, resumed):
        torch.manual_seed(0)
        endings.append(trial.logits(session, rest))
    require(
        alike(endings[0], endings[1]),
        "It goes on differently from its `state_dict`, which lacks something.",
    )


def _require_finite(logits: Logits) -> None:
    """The engine has checked their heads and shapes."""
    require(all(z.isfinite().all() for z in logits.values()), "Some of its logits are not finite.")


CHECKS: list[Callable[[Method], None]] = [
    outputs_are_finite,
    batches_of_one_work,
    a_seed_reproduces,
    reset_restores,
    inputs_stay_unchanged,
    the_source_model_stays_unchanged,
    the_backbone_is_frozen,
    it_is_causal,
    an_offset_of_the_logits_changes_nothing,
    an_export_reloads,
    a_saved_state_resumes,
]
