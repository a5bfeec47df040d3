"""One method or monitor, taken through its whole lifecycle on the small bench."""

from collections.abc import Iterable, Sequence
from copy import deepcopy
from dataclasses import replace
from unittest import SkipTest

import numpy as np
import torch
from torch import nn

from zoo.core.contracts.backbone import Backbone
from zoo.core.contracts.batch import Batch
from zoo.core.contracts.method import Method, Source, Target
from zoo.core.contracts.model import Logits, Model
from zoo.core.contracts.monitor import Monitor
from zoo.core.contracts.training import Training
from zoo.core.device import move_to
from zoo.core.errors import ZooError
from zoo.core.identity import digest, identity
from zoo.core.progress import Task
from zoo.data.activations import Activations
from zoo.data.batches import labelled
from zoo.data.splits import Parts, support_set
from zoo.engine.session import Session
from zoo.models.training.trainer import Trainer
from zoo.testing.bench import SIZE, Small, SmallTransformer, sample

STREAM = 96
SHOTS = 3
TRAINING = Training(epochs=4, batch_size=24, lr=0.03)
OFFSET_TOLERANCE = 0.01
"""Of a probability. Larger logits are rounded more, and training steps amplify that."""
OFFSET_COMPLAINT = (
    "Adding a number to all of an image's logits changed its result, though the model is the same. "
    "Use their softmax, or subtract their mean. From the classifier's rows, subtract the mean row."
)

_models: dict[str, Model] = {}
"""The models trained so far. Most methods share one."""


class Bench:
    """A model on a device, its source data, and a target that is a third as bright.

    With `offset`, a number is added to all of each image's logits. Their softmax stays the same.
    """

    def __init__(self, model: Model, device: str, precision: str, *, offset: bool = False) -> None:
        parts, model = _parts(device), move_to(deepcopy(model), torch.device(device))
        if offset:
            _offset_logits(model)
        model.reset_state()  # What a recurrent model remembers of training is on the CPU.
        model.backbone = replace(model.backbone, precision=precision)  # type: ignore[arg-type]
        self.source, rng = Activations(model), np.random.default_rng(0)
        self.data = Source(
            labelled(parts.train, self.source), labelled(parts.validation, self.source)
        )
        train, validation, test = (s.alter(lambda x, _: x / 3, rng) for s in vars(parts).values())
        self.support = labelled(support_set(train, SHOTS), self.source)
        self.validation = labelled(validation, self.source)
        self.stream = labelled(test, self.source).batch


class Trial(Bench):
    """A method on the bench. Its model is trained on the CPU, so it is the same on any device."""

    def __init__(
        self,
        method: Method,
        device: str = "cpu",
        precision: str = "float32",
        *,
        offset: bool = False,
    ) -> None:
        self.options, model = method.for_smoke(), train_for(method)
        super().__init__(model, device, precision, offset=offset)
        self.calibration = _calibrated(self.options, self)

    def session(self, options: Method | None = None, seed: int = 0) -> Session:
        """The method, seeded, begun and fitted. It gets labels only if it cannot do without."""
        method = options or self.options
        has_labels = method.support == "required" or (
            method.support == "optional" and method.offline(0)
        )
        target = Target(
            support=self.support if has_labels else None,
            stream=self.stream if method.offline(SHOTS if has_labels else 0) else None,
            validation=self.validation if method.oracle else None,
        )
        torch.manual_seed(seed)
        return Session(method, self.source.model, self.calibration, target)

    def logits(self, session: Session, batches: Iterable[Batch] | None = None) -> Logits:
        """The method's output over the stream, or over these batches."""
        parts = [session.predict(batch) for batch in batches or self.stream.split(32)]
        return {head: torch.cat([part[head] for part in parts]) for head in parts[0]}


class MonitorTrial(Bench):
    """A monitor on the bench."""

    def __init__(
        self,
        monitor: Monitor,
        device: str = "cpu",
        precision: str = "float32",
        *,
        offset: bool = False,
    ) -> None:
        model = _trained(Small(pretrained=False), [TRAINING], "cpu")
        super().__init__(model, device, precision, offset=offset)
        self.options = monitor.for_smoke()
        self.calibration = _calibrated(self.options, self)

    def observed(
        self, batches: Iterable[Batch] | None = None, like: Monitor | None = None
    ) -> Monitor:
        """A fresh monitor that has seen the stream, or these batches."""
        torch.manual_seed(0)
        monitor = (like or self.options).begin(self.source.model, self.calibration)
        for batch in batches or self.stream.split(32):
            monitor.observe(batch, batch.logits)
        return monitor


@torch.no_grad()
def _offset_logits(model: Model) -> None:
    """Add a constant to each head's bias, and one vector to all its rows."""
    for head in model.heads.values():
        last = head[-1] if isinstance(head, nn.Sequential) else head
        if isinstance(last, nn.Linear):
            last.weight.add_(torch.linspace(-1, 0.5, last.in_features, device=model.device))
            if last.bias is not None:
                last.bias.sub_(15)


def _calibrated(component: Method | Monitor, bench: Bench) -> dict[str, torch.Tensor]:
    """Its calibration, on the model's device as in a run, wherever it was computed."""
    torch.manual_seed(0)
    found = component.calibrate(deepcopy(bench.source.model), bench.data)
    return {name: tensor.to(bench.source.model.device) for name, tensor in found.items()}


def train_for(method: Method, device: str = "cpu") -> Model:
    """The first small network that it accepts, after a few epochs and one of each further phase."""
    refusals = []
    for small in (Small, SmallTransformer):
        backbone, phases = method.backbone(small(pretrained=False)), method.training(TRAINING)
        model = _trained(backbone, phases, "cpu")
        try:
            method.check(deepcopy(model))
        except ZooError as error:
            refusals.append(error)
        else:
            return _trained(backbone, phases, device)
    raise SkipTest(f"It refuses a small network with batch normalisation: {refusals[0]}")


def _trained(backbone: Backbone, phases: Sequence[Training], device: str) -> Model:
    key = digest(identity([backbone, phases]), device)
    if key not in _models:
        parts = _parts(device)
        torch.manual_seed(0)
        model = Model(backbone, SIZE, parts.train.classes)
        for place, phase in enumerate(phases):
            phase.extend(model.cpu())
            trainer = Trainer(Activations(move_to(model, torch.device(device))), phase, parts, 0)
            trainer.initialise()
            for epoch in range(1 if place else min(phase.epochs, TRAINING.epochs)):
                trainer.train_epoch(epoch, Task("", 0))
        _models[key] = model.eval().requires_grad_(False)
    return _models[key]


def _parts(device: str) -> Parts:
    data = sample(device)
    return Parts(*map(data.take, np.split(np.arange(len(data)), [144, 192])))
