"""Teach the body what the last layer could not learn, while source images keep the rest."""

from collections.abc import Mapping
from copy import deepcopy

import torch
from torch import Tensor

from zoo import Model, Source
from zoo_builtin.methods.few_shot.refit.fine_tuning import BATCH, Examples, fine_tune, jittered
from zoo_builtin.methods.few_shot.refit.head import TOLERATED_LOSS, protect
from zoo_builtin.nn.heads import classifier, penultimate
from zoo_builtin.stats.source_summary import balanced

PIXELS = 2**22
"""As many source images are kept as have this many pixels, between 64 and 256."""
FEWEST_A_CLASS = 16
"""With fewer source images of each class, training the body would forget."""
LEARNED_SHARE = 0.9
"""A last layer that gets less of its own labelled images right lacks the features for them."""
COPIES = 128


def keep_images(model: Model, source: Source) -> dict[str, Tensor]:
    """Some to train on and some to check on, or none if the classes are too many."""
    most = min(max(PIXELS // model.size**2, 64), 256)
    classes = len(source.train.labels["class"].unique())
    if min(most, len(source.train)) < FEWEST_A_CLASS * classes:
        return {}
    parts = {"replay": balanced(source.train, most), "held_out": source.validation[:most]}
    return {
        f"{name}/{kind}": tensor
        for name, part in parts.items()
        for kind, tensor in Examples.of(part)._asdict().items()
    }


def with_replay(
    refitted: Model,
    original: Model,
    taught: Examples,
    stored: Mapping[str, Tensor],
    steps: int,
    lr: float,
) -> Model | None:
    """A trained copy of the first model, if it learns more and the classes left out keep."""
    # A layer can learn a few images by heart. Moved copies of them are a fairer test.
    images, labels = taught.at(torch.randint(len(taught.labels), (COPIES,)))
    moved = Examples(jittered(images), labels)
    if (learned := moved.hits(refitted).float().mean()) >= LEARNED_SHARE:
        return None
    held_out = Examples(stored["held_out/images"], stored["held_out/labels"])
    guarded = held_out.at(held_out.hits(original) & ~torch.isin(held_out.labels, taught.labels))
    if not len(guarded.labels):
        return None
    replayed, trained = (stored["replay/images"], stored["replay/labels"]), deepcopy(refitted)
    fine_tune(trained, Examples(*map(torch.cat, zip(taught, replayed, strict=True))), steps, lr)
    head = trained.heads["class"]
    with torch.no_grad():
        features = torch.cat([trained.features(part / 255) for part in guarded.images.split(BATCH)])
        x = penultimate(head, trained.neck(features))
        protect(classifier(head), x, guarded.labels, taught.labels.unique())
    is_kept = (~guarded.hits(trained)).sum() <= max(TOLERATED_LOSS * len(x), 1)
    return trained if is_kept and moved.hits(trained).float().mean() > learned else None
