"""What the methods share that train on the whole unlabelled target."""

from collections.abc import Iterable, Iterator
from math import ceil

import numpy as np
import torch
from torch import Tensor
from torch.optim import SGD
from torch.optim.lr_scheduler import LambdaLR
from torchvision.transforms import RandomCrop

from zoo import Batch, Logits, Method, Model, batch_norms, require_gradients


class Offline(Method):
    """Trains before the stream begins, and then only predicts."""

    predicts = "after"

    def offline(self, shots: int) -> bool:
        return True

    def check(self, model: Model) -> None:
        require_gradients(model, model.parameters())

    def epoch(self, stream: Batch, size: int) -> Iterator[np.ndarray]:
        """The positions of shuffled batches, during which batch normalisation trains."""
        for norm in batch_norms(self.model):
            norm.training = True
        order = torch.randperm(len(stream)).numpy()
        yield from (
            part for part in np.array_split(order, ceil(len(order) / size)) if len(part) > 1
        )
        self.model.eval()

    @torch.no_grad()
    def predict(self, batch: Batch) -> Logits:
        return self.model(batch.images)

    def export(self) -> Model:
        return self.model


def annealed_sgd(parameters: Iterable[Tensor], lr: float, steps: int) -> tuple[SGD, LambdaLR]:
    """Nesterov SGD, and a schedule that scales its rate by (1 + 10 t / steps)^-0.75."""
    optimizer = SGD(parameters, lr, 0.9, weight_decay=1e-3, nesterov=True)
    return optimizer, LambdaLR(optimizer, lambda t: (1 + 10 * t / steps) ** -0.75)


def crop_and_flip(images: Tensor, *, flip: bool) -> Tensor:
    """Each image moved by up to a fourteenth of its side and, with `flip`, perhaps mirrored."""
    shape = images.shape[-2:]
    crop = RandomCrop(shape, padding=min(shape) // 14, padding_mode="edge")
    return torch.stack([crop(x.flip(-1) if flip and torch.rand(()) < 0.5 else x) for x in images])
