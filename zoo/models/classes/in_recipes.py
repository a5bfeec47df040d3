"""Start a recipe's heads from a trained model's outputs for the data's classes."""

from collections import Counter
from copy import deepcopy

import numpy as np
import torch

from zoo.core.contracts.backbone import Backbone
from zoo.core.contracts.dataset import Dataset
from zoo.core.contracts.model import Model
from zoo.core.contracts.split import Split
from zoo.core.device import move_to
from zoo.core.errors import ZooError, first_few
from zoo.core.progress import note
from zoo.data.activations import Activations
from zoo.models.classes.in_folders import examples_in
from zoo.models.classes.matching import match
from zoo.models.classes.names import has_foreign_head, is_unnamed, name_outputs

OPTIONS = "In a recipe these are data.size, and the backbone's classes, mean and std."


def inherit_heads(model: Model, backbone: Backbone, train: Split, device: torch.device) -> None:
    """`backbone` has built the model. Only the training images say which output is which."""
    for head, names in model.classes.items():
        if (trained := backbone.trained_head(model, head)) is None:
            continue
        own, own_head = trained
        if own_head not in own.classes:
            raise ZooError(f"The trained model has no head '{head}', which the data has.")
        may_be_misplaced = has_foreign_head(own) or None in own.outputs_for(names, own_head)
        if not train:  # Only the test labels could show the order, and they choose nothing.
            if is_unnamed(own) and len(names) == len(own.classes[own_head]):
                note(f"Taking its outputs to be in the data's order: {first_few(names)}.")
                name_outputs(own, names)
        elif head == "class" and (may_be_misplaced or own.unverified):
            own, names = _matched(own, model, train, device)
        outputs = own.outputs_for(names, own_head)
        if None in outputs:
            raise ZooError(
                f"The trained model has no {head} '{names[outputs.index(None)]}'. "
                "The backbone `features` takes the same options, and has new heads."
            )
        uses = Counter(outputs)
        if twice := [n for n, k in zip(names, outputs, strict=True) if uses[k] > 1]:
            raise ZooError(f"'{twice[0]}' and '{twice[1]}' are one class of the trained model.")
        state = own.heads[own_head].state_dict()
        last_layer = list(state)[-1].rpartition(".")[0]
        for key in state:
            if key.rpartition(".")[0] == last_layer:
                state[key] = state[key][outputs]
        model.heads[head].load_state_dict(state)


def _matched(
    own: Model, model: Model, train: Split, device: torch.device
) -> tuple[Model, list[str]]:
    """`match`, on the images as the recipe resizes them."""
    own = move_to(deepcopy(own), device)
    for name in ("crop", "crop_mode", "interpolation", "pixel_ranges"):
        setattr(own, name, getattr(model, name))
    if "size" in own.unverified and model.size == Dataset.size:
        own.unverified["size"] = "assumed"  # data.size may have been left at its default.
    labels = np.full(len(train._data), -1)
    labels[train.ids] = train.labels["class"]
    examples = examples_in(
        train._data,
        model.classes["class"],
        labels,
        Activations(own),
        where="the training data",
        is_source=True,
    )
    try:
        return match(own, examples)
    except ZooError as error:
        raise ZooError(f"{error} {OPTIONS}") from error
