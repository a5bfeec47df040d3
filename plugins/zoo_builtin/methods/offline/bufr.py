"""Bottom-up feature restoration."""

from dataclasses import replace
from typing import Self

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from zoo import Model, Source, Target
from zoo_builtin.kernels.bins import soft_counts
from zoo_builtin.methods.centring import centred
from zoo_builtin.methods.offline.base import Offline
from zoo_builtin.nn.gradients import require_gradients_throughout
from zoo_builtin.stats.histograms import surprise


class Bufr(Offline):
    """Restore the source histograms of the features and logits, thawing layers from the input."""

    citation = (
        "Eastwood et al., Source-free adaptation to measurement shift "
        "via bottom-up feature restoration, 2022"
    )
    calibration_options = ("source_images",)

    lr: PositiveFloat = 0.1
    """The first stage's rate. The defaults are the authors' for CIFAR-10."""
    epochs: PositiveInt = 30
    """Passes over the target in each stage."""
    batch_size: PositiveInt = 200
    """The most images a step."""
    bottom_up: bool = True
    """False is plain feature restoration: one stage that trains the whole body."""
    source_images: PositiveInt = 10_000
    """At most this many training images make the source histograms."""
    lr_decay: PositiveFloat = 5
    """Each stage divides the rate by this. For EMNIST the authors use 1.5, with `lr: 1`."""

    def for_smoke(self) -> Self:
        return replace(self, epochs=1, source_images=256)

    def check(self, model: Model) -> None:
        require_gradients_throughout(model)

    def calibrate(self, model: Model, source: Source) -> dict[str, Tensor]:
        stored: dict[str, Tensor] = {}
        features = source.train.batch[: self.source_images].features
        for name, values in _features_and_logits(model, features).items():
            low, high = values.aminmax(dim=0)
            counts = soft_counts(values, low, high) / len(values)
            stored |= {f"low/{name}": low, f"high/{name}": high, f"source/{name}": counts}
        return stored

    def fit(self, target: Target) -> None:
        assert target.stream is not None
        model = self.model
        blocks = [layer for layer in model.layers.values() if layer is not model.heads]
        for stage, block in enumerate(blocks if self.bottom_up else [model.body]):
            block.requires_grad_()
            trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
            optimizer = torch.optim.SGD(trained, self.lr / self.lr_decay**stage, momentum=0.9)
            for _ in range(self.epochs):
                for positions in self.epoch(target.stream, self.batch_size):
                    watched = _features_and_logits(
                        model, model.features(target.stream[positions].images)
                    )
                    torch.autograd.backward([self._loss(*named) for named in watched.items()])
                    optimizer.step()
                    optimizer.zero_grad()

    def _loss(self, name: str, values: Tensor) -> Tensor:
        """The symmetric KL divergence of each unit's source and batch histograms, averaged."""
        low, high, p = (self.calibration[f"{kind}/{name}"] for kind in ("low", "high", "source"))
        q = soft_counts(values, low, high) / len(values)
        return (surprise(p, q, "kl", decimal=True) + surprise(q, p, "kl", decimal=True)).mean()


def _features_and_logits(model: Model, features: Tensor) -> dict[str, Tensor]:
    logits = model.classify(features)
    return {"features": features} | {f"logits/{head}": centred(z) for head, z in logits.items()}
