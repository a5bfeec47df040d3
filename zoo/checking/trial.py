"""One method, taken through all its moments on the small bench."""

from collections.abc import Iterable
from copy import deepcopy
from functools import lru_cache
from unittest import SkipTest

import numpy as np
import torch

from zoo.checking.bench import SIZE, Small, sample
from zoo.contracts.batch import Batch
from zoo.contracts.method import Method, Source, Target
from zoo.contracts.model import Logits, Model
from zoo.contracts.training import Training
from zoo.data.activations import Activations
from zoo.data.batches import labelled
from zoo.data.splits import Parts, support_set
from zoo.device import move_to
from zoo.errors import ZooError
from zoo.progress import Task
from zoo.training.trainer import Trainer

STREAM, SHOTS = 96, 3


class Trial:
    """A briefly trained model, the method's calibration, and a stream that is a little dim."""

    def __init__(self, method: Method, device: str = "cpu") -> None:
        self.options, parts = method.for_smoke(), _parts(device)
        train, validation, test = parts.train, parts.validation, parts.test
        self.source = Activations(deepcopy(_trained(method, device)))
        self.data = Source(labelled(train, self.source), labelled(validation, self.source))
        torch.manual_seed(0)
        self.calibration = self.options.calibrate(deepcopy(self.source.model), self.data)
        rng = np.random.default_rng(0)
        train, validation, test = (
            s.alter(lambda x, _: x / 3, rng) for s in (train, validation, test)
        )
        self.support = labelled(support_set(train, SHOTS), self.source)
        self.validation, self.stream = (
            labelled(validation, self.source),
            labelled(test, self.source).batch,
        )

    def started(self, options: Method | None = None) -> Method:
        """The method, seeded, begun and fitted."""
        torch.manual_seed(0)
        method = (options or self.options).begin(self.source.model, self.calibration)
        shots = SHOTS * (
            method.support == "required" or (method.support == "optional" and method.offline(0))
        )
        method.fit(
            Target(
                support=self.support if shots else None,
                stream=self.stream if method.offline(shots) else None,
                validation=self.validation if method.oracle else None,
            )
        )
        return method

    def logits(self, method: Method, batches: Iterable[Batch] | None = None) -> Logits:
        """The method's output over the stream, or over these batches."""
        parts = [method.predict(batch) for batch in batches or self.stream.split(32)]
        return {head: torch.cat([part[head].detach() for part in parts]) for head in parts[0]}


def _parts(device: str) -> Parts:
    data = sample(device)
    return Parts(*map(data.take, np.split(np.arange(len(data)), [144, 192])))


@lru_cache(1)
def _trained(method: Method, device: str) -> Model:
    parts = _parts(device)
    torch.manual_seed(0)
    model = Model(method.backbone(Small(pretrained=False)), SIZE, parts.train.classes)
    for place, phase in enumerate(method.training(Training(epochs=4, batch_size=24, lr=0.03))):
        phase.extend(model.cpu())
        trainer = Trainer(Activations(move_to(model, torch.device(device))), phase, parts, 0)
        trainer.initialise()
        for epoch in range(1 if place else min(phase.epochs, 4)):
            trainer.train_epoch(epoch, Task("", 0))
    try:
        method.check(deepcopy(model))
    except ZooError as error:
        raise SkipTest(f"It refuses a small network with batch normalisation: {error}") from error
    return model.eval().requires_grad_(False)
