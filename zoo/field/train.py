"""Train a model on a folder."""

from dataclasses import replace
from math import ceil
from pathlib import Path

import numpy as np
import torch
from torch import nn

from zoo.core import defaults, registry
from zoo.core.contracts.backbone import Backbone
from zoo.core.contracts.dataset import Collection
from zoo.core.contracts.model import Model
from zoo.core.contracts.resize import Resize, stated_ranges
from zoo.core.contracts.shift import Holdout, Partition
from zoo.core.contracts.split import Split
from zoo.core.device import find_device, seeded
from zoo.core.errors import ZooError
from zoo.core.identity import digest
from zoo.core.options import Choice
from zoo.core.progress import note
from zoo.data.activations import Activations
from zoo.data.batches import labelled
from zoo.data.body_digest import body_digest
from zoo.data.decode import decode, has_labels
from zoo.data.features import FolderPixels
from zoo.data.folders import SKIP, open_folder, train_and_validation, usual_side
from zoo.data.images import Images
from zoo.data.splits import Parts
from zoo.data.tensor_files import weights_digest
from zoo.engine.describing import describe_training
from zoo.engine.preparation import frozen_copy, parse_component
from zoo.models.classes.spelling import refuse_mistyped
from zoo.models.fast_layers import use_plain_layers
from zoo.models.foreign.examine import trial_images
from zoo.models.load import LARGEST_SIZE, SMALLEST_SIZE, load_backbone
from zoo.models.training.folder_training import FolderTraining, NewHeads
from zoo.models.training.models import Models
from zoo.models.training.plan import ModelPlan

USUAL_STEPS = 400
FEWEST_EPOCHS = 4
MOST_EPOCHS = 30
"""By default it takes enough epochs for the usual steps, within these bounds."""
BACKBONE_RATE = 3e-3
MODEL_RATE = 1e-3
TRANSFORMER_RATE = 1e-4
"""The default peak rates: of a named backbone, of a MODEL, and of a MODEL with LayerNorm."""
UNEVEN_RATIO = 3
"""From this ratio of the largest class to the smallest, plain accuracy may mislead."""
MISLEADING_GAP = 0.1
"""Accuracy this far above its mean over the classes gets a warning."""


class Tenth(Holdout):
    """A tenth of each class validates. Nothing is kept for testing."""

    def divide(self, data: Collection, rng: np.random.Generator) -> Partition:
        train, validation = train_and_validation(data)
        return Partition(train, validation, validation)


def train(
    folder: str | Path,
    *,
    backbone: str = defaults.BACKBONE,
    size: int | None = None,
    epochs: int | None = None,
    lr: float | None = None,
    flip: bool = False,
    seed: int = 0,
    device: str | None = None,
    skip_unreadable: bool = False,
    frozen: bool = False,
    balance: bool = False,
    weights: str | Path | None = None,
    class_from: str | None = None,
    pixel_range: tuple[float, float] | None = None,
) -> Model:
    """A model of the folder's classes, from the epoch that validates best. It resumes if stopped.

    `backbone` is written as in a recipe, or is anything that `zoo.load` opens, with its `weights`.
    `size` is by default that model's own, or else near the images' own, up to 224. `frozen` trains
    only the head. `balance` makes every class count alike, however few its images.
    `pixel_range` is black and white in images of over 8 bits: by default, these images' range.
    """
    if size is not None and not SMALLEST_SIZE <= size <= LARGEST_SIZE:
        raise ZooError(f"The size lies between {SMALLEST_SIZE} and {LARGEST_SIZE}, not at {size}.")
    if not ((epochs is None or epochs > 0) and (lr is None or lr > 0)):
        raise ZooError("The epochs and the learning rate lie above 0.")
    if frozen and flip:
        raise ZooError("--frozen computes each image's features once, so it cannot --flip them.")
    ranges = stated_ranges(pixel_range)
    chosen_device, architecture = find_device(device), _named_backbone(backbone, weights)
    if architecture and frozen and not architecture.pretrained:
        raise ZooError(f"--frozen would leave {backbone} at its random weights. Leave it out.")
    dataset, collection = open_folder(
        folder, "Training", class_from=class_from, skip_unreadable=skip_unreadable
    )
    if not has_labels(collection) or len(collection.classes["class"]) < 2:
        raise ZooError(
            f"{folder} needs a folder of images for each class, and two classes or more."
        )
    train_and_validation(collection)
    refuse_mistyped(collection, str(folder))

    # A backbone's mistakes, and a failed download, come before the long work.
    source = None
    with seeded(seed, torch.device("cpu")):
        if architecture:
            size = size or int(np.clip(usual_side(collection) // 32 * 32, 32, 224))
            resize, title = Resize(size, size), backbone
            width = architecture.build(size).width
        else:
            source = load_backbone(
                backbone, weights=weights, size=size, keep_heads=False, may_run_code=True
            )
            architecture = _with_new_heads(source, frozen=frozen)
            resize, title, width = Resize.of(source), backbone, source.width
        head = architecture.head(width, 2)
    resize = replace(resize, pixel_ranges=ranges)
    data = decode(replace(dataset, size=resize.size), collection, SKIP, resize, for_training=True)

    holdout, pixels = Tenth(), FolderPixels(data.pixels, chosen_device)
    partition = holdout.divide(data.collection, np.random.default_rng(0))
    indices = (partition.train, partition.validation, partition.test)
    parts = Parts(*(Split(data.collection, Images.plain(pixels, i)) for i in indices))
    classes = data.collection.classes["class"]
    counts = np.bincount(data.collection.labels["class"][partition.train], minlength=len(classes))

    probes = (frozen or source is not None) and type(head) is nn.Linear and head.bias is not None
    batch_size = min(64, max(len(parts.train) // 4, 2))
    usual_epochs = ceil(USUAL_STEPS * batch_size / len(parts.train))
    usual_epochs = 0 if frozen and probes else min(max(usual_epochs, FEWEST_EPOCHS), MOST_EPOCHS)
    phase = FolderTraining(
        epochs=epochs or usual_epochs,
        batch_size=batch_size,
        lr=lr or _usual_rate(source),
        weight_decay=0.01,
        augment=("flip", "crop") if flip else ("crop",),
        frozen=frozen,
        probes=probes,
        log_priors=tuple(np.log(counts.clip(1) / counts.sum()).tolist()) if balance else (),
    )
    plan = ModelPlan(Choice(holdout, str(folder)), architecture, (phase,), seed, title)
    trained = Models(data, parts, chosen_device).get(plan)
    _report(trained, parts.validation, counts, is_balanced=balance)

    model = use_plain_layers(trained.model).cpu()
    if source is not None:
        model.backbone, model.shape = source.backbone, source.shape
        model.crop, model.crop_mode = source.crop, source.crop_mode
        model.interpolation = source.interpolation
    note("Summarising the training images for the model's reference")
    model.reference = describe_training(frozen_copy(model, device), parts, "train")
    return model


def _named_backbone(backbone: str | Backbone, weights: str | Path | None) -> Backbone | None:
    """The component that it describes. None if it is a MODEL, as any name with weights is."""
    if isinstance(backbone, str) and not backbone.lstrip().startswith(("{", "use:")):
        if weights is not None or not registry.matching(backbone, "backbone"):
            return None
    elif weights is not None:
        raise ZooError("--weights goes with a MODEL, such as --backbone resnet50.")
    return parse_component(Backbone, backbone, "--backbone")


def _with_new_heads(source: Model, *, frozen: bool) -> NewHeads:
    # Its output for fixed images stands for its code, which may be the user's own.
    output = source.features(trial_images(source.size)).tolist()
    fingerprint = digest(weights_digest(source), body_digest(source), output)
    precision = source.backbone.precision if frozen else "auto"
    return NewHeads(source=source, fingerprint=fingerprint, precision=precision)


def _usual_rate(source: Model | None) -> float:
    if source is None:
        return BACKBONE_RATE
    has_layer_norm = any(isinstance(part, nn.LayerNorm) for part in source.modules())
    return TRANSFORMER_RATE if has_layer_norm else MODEL_RATE


def _report(trained: Activations, split: Split, counts: np.ndarray, *, is_balanced: bool) -> None:
    """Say how well it validates. With uneven classes, the mean of their accuracies says more."""
    images, names = labelled(split, trained), trained.model.classes["class"]
    labels = images.labels["class"].cpu().numpy()
    is_right = images.batch.logits["class"].argmax(1).cpu().numpy() == labels
    recalls = {int(label): is_right[labels == label].mean() for label in np.unique(labels)}
    accuracy, mean_recall = is_right.mean(), np.mean(list(recalls.values()))
    is_uneven = counts.max() >= UNEVEN_RATIO * counts.min()
    line = f"Accuracy on {len(labels):,} validation images: {accuracy:.1%}"
    note(f"{line}; balanced over the classes: {mean_recall:.1%}." if is_uneven else f"{line}.")
    if unmeasured := [name for place, name in enumerate(names) if place not in recalls]:
        note(f"No validation image measures these classes: {', '.join(unmeasured[:8])}.")
    if is_uneven and accuracy - mean_recall > MISLEADING_GAP:
        worst = min(recalls, key=recalls.__getitem__)
        advice = "Add images of the rare classes" + ("." if is_balanced else ", or give --balance.")
        note(
            f"Warning: the classes are imbalanced, with {counts.min():,} to {counts.max():,} "
            f"training images, and '{names[worst]}' is at {recalls[worst]:.0%}. {advice}"
        )
