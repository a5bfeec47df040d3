"""A split's images in the form that methods get: with their labels, or without."""

import numpy as np
import torch

from zoo.core.contracts.batch import Batch, Labelled
from zoo.core.contracts.split import Split
from zoo.data.activations import Activations
from zoo.data.images import Images


def images_of(split: Split) -> Images:
    """The images behind a split."""
    assert isinstance(split._images, Images)
    return split._images


def unlabelled(split: Split, source: Activations) -> Batch:
    """A split's images, with no way back to its labels."""
    return Batch(split._images, np.arange(len(split)), source)


def labelled(split: Split, source: Activations) -> Labelled:
    """A split's images and labels, on the model's device."""
    labels = {
        head: torch.as_tensor(column, dtype=torch.long, device=source.model.device)
        for head, column in split.labels.items()
    }
    return Labelled(unlabelled(split, source), labels)
