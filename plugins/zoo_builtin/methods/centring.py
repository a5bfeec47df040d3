"""Remove from a classifier what means nothing: the part that all its classes share.

A softmax ignores a number added to all of an image's logits, so training leaves that number
arbitrary: near 0 after a cross-entropy, but near -10 after a sigmoid loss. It comes from a
constant in the bias, and from a vector that is common to the rows.
"""

import torch
from torch import Tensor, nn

from zoo import Model
from zoo_builtin.nn.heads import classifier


def centred(logits: Tensor) -> Tensor:
    """The logits with the same softmax whose mean is 0 for each image."""
    return logits - logits.mean(1, keepdim=True)


def centred_rows(layer: nn.Linear) -> Tensor:
    """Its rows less their mean, which give the same softmax."""
    return layer.weight - layer.weight.mean(0)


@torch.no_grad()
def centre_heads(model: Model) -> None:
    """Centre the rows and bias of each linear classifier, for a method that reads their sizes."""
    for layer in map(classifier, model.heads.values()):
        for parameter in layer.parameters() if isinstance(layer, nn.Linear) else ():
            parameter.sub_(parameter[0].clone())  # So that a constant bias becomes exactly 0.
            parameter.sub_(parameter.mean(0))
