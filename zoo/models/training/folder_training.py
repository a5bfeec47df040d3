"""The backbone and the phase with which `zoo train` trains."""

from copy import deepcopy
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from zoo.core.contracts.backbone import Backbone
from zoo.core.contracts.batch import Labelled
from zoo.core.contracts.model import Model
from zoo.core.contracts.network import Network
from zoo.core.contracts.training import Training
from zoo.core.progress import Task
from zoo.data.features import FeatureCache
from zoo.data.images import to_bytes
from zoo.models.training.linear_probe import fit_linear_head

CHUNK = 64


class NewHeads(Backbone):
    """A loaded model's body and preprocessing, under untrained heads."""

    source: Model
    fingerprint: str
    """Stands for the source's weights and code in the cache's keys."""

    def build(self, size: int) -> Network:
        return replace(self.source.network, body=deepcopy(self.source.body))

    def head(self, width: int, outputs: int) -> nn.Module:
        return self.source.backbone.head(width, outputs)

    def finish(self, model: Model) -> None:
        model.backbone = replace(self.source.backbone, precision=self.precision)
        model.head_name = self.source.head_name


class FolderTraining(Training):
    """Supervised training that may start from fitted heads, and may balance the classes."""

    probes: bool = False
    """Fit linear heads to the features first. Random heads would distort a pretrained body."""
    log_priors: tuple[float, ...] = ()
    """If given, added to the classes' logits in the loss, so that the model learns no prior.

    Menon et al., "Long-tail learning via logit adjustment", 2021.
    """

    def initialise(self, model: Model, train: Labelled) -> None:
        if not self.probes:
            return
        cache, chunks = FeatureCache(model), []
        with Task("Computing features", len(train)) as task:
            for part in train.batch.split(CHUNK):
                chunks.append(cache.features(to_bytes(part.images).cpu().contiguous().numpy()))
                task.advance(len(part))
        for name, head in model.heads.items():
            assert isinstance(head, nn.Linear)
            offsets = self._offsets(name, model.device)
            fit_linear_head(head, torch.cat(chunks), train.labels[name], offsets)

    def loss(self, model: Model, x: Tensor, labels: dict[str, Tensor]) -> Tensor:
        if not self.log_priors:
            return super().loss(model, x, labels)
        logits = model.classify(x) if self.frozen else model(x)
        adjusted = {head: logits[head] + self._offsets(head, x.device) for head in labels}
        return torch.stack([cross_entropy(adjusted[head], labels[head]) for head in labels]).sum()

    def _offsets(self, head: str, device: torch.device) -> Tensor:
        return torch.tensor(
            self.log_priors if head == "class" and self.log_priors else 0.0, device=device
        )
