"""Any torch module that maps normalised images to logits, as a model."""

from collections.abc import Sequence
from copy import deepcopy

import torch
from torch import Tensor, nn

from zoo.contracts.backbone import Backbone, Network
from zoo.contracts.model import Model
from zoo.errors import ZooError


class OwnModule(Backbone):
    """A copy of the module, cut before its last linear layer if that makes the logits."""

    module: nn.Module

    def build(self, size: int) -> Network:
        body = deepcopy(self.module).cpu().float().eval()
        example = torch.rand(2, 3, size, size, generator=torch.Generator().manual_seed(0))
        logits = _logits(body, example)
        linears = [(name, m) for name, m in body.named_modules() if isinstance(m, nn.Linear)]
        for name, last in linears[-1:]:
            cut = deepcopy(body)
            parent, _, child = name.rpartition(".")
            setattr(cut.get_submodule(parent), child, nn.Identity())
            if _gives(last, cut, example, logits):
                self.classifier = last
                return Network(cut, last.in_features, (0, 0, 0), (1, 1, 1))
        # Its logits serve as the features.
        self.classifier = nn.Linear(logits.shape[1], logits.shape[1], bias=False)
        nn.init.eye_(self.classifier.weight)
        return Network(body, logits.shape[1], (0, 0, 0), (1, 1, 1))


def from_module(module: nn.Module, size: int, classes: Sequence[str] | None) -> Model:
    """A model with the module's logits, and no normalisation yet."""
    backbone = OwnModule(module=module)
    backbone.build(size)
    model = Model(backbone, size, {"class": named(backbone.classifier.out_features, classes)})
    take_classifier(model, backbone.classifier)
    return model


@torch.no_grad()
def take_classifier(model: Model, classifier: nn.Module) -> None:
    """Copy a linear layer, or a 1 x 1 convolution, into the head."""
    head, given = dict(model.heads["class"].named_parameters()), classifier.state_dict()
    head["weight"].copy_(given["weight"].flatten(1))
    head["bias"].copy_(given.get("bias", torch.zeros(())))


def named(outputs: int, classes: Sequence[str] | None) -> list[str]:
    """The outputs' names: those given, or else their numbers."""
    if classes is not None and len(classes) != outputs:
        raise ZooError(
            f"The model has {outputs} outputs, but {len(classes)} classes are named. "
            "List them all in the outputs' order, with --classes."
        )
    return list(classes or map(str, range(outputs)))


@torch.no_grad()
def _logits(module: nn.Module, example: Tensor) -> Tensor:
    try:
        logits = module(example)
    except (RuntimeError, AssertionError) as error:
        raise ZooError(f"The module cannot take {tuple(example.shape)} images: {error}") from error
    if not (isinstance(logits, Tensor) and logits.dim() == 2):
        raise ZooError("The module must return one tensor of (images, classes) logits.")
    return logits


@torch.no_grad()
def _gives(last: nn.Linear, cut: nn.Module, example: Tensor, logits: Tensor) -> bool:
    try:
        found = last(cut(example))
    except RuntimeError:
        return False
    return found.shape == logits.shape and torch.allclose(found, logits, atol=1e-5)
