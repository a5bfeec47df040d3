"""Divide the data by a holdout, and draw streams and support sets from its parts."""

from dataclasses import dataclass, replace

import numpy as np

from zoo.core.contracts.dataset import Collection
from zoo.core.contracts.shift import Holdout, Shift
from zoo.core.contracts.split import Split
from zoo.core.errors import ZooError
from zoo.core.identity import seed_from
from zoo.data.images import Images, Pixels


@dataclass(frozen=True)
class Parts:
    """One holdout's splits."""

    train: Split
    validation: Split
    test: Split


def divide(data: Collection, pixels: Pixels, holdout: Holdout) -> Parts:
    """Apply a holdout, and make sure that its parts are disjoint and have images."""
    partition = holdout.divide(data, np.random.default_rng(holdout.seed))
    parts = {name: np.sort(getattr(partition, name)) for name in ("train", "validation", "test")}
    used = np.concatenate(list(parts.values()))
    if (np.diff(np.sort(used)) == 0).any():
        raise ZooError("It put an image into more than one part.")
    reserved = np.zeros(len(data), bool) if data.reserved is None else data.reserved.copy()
    comes_shifted = reserved.any()
    if partition.reserved is not None:
        reserved[partition.reserved] = True

    training = parts["train"][~reserved[parts["train"]]]

    def split(index: np.ndarray, its_reserved: Split | None = None) -> Split:
        return Split(data, Images.plain(pixels, index), its_reserved, training)

    for name, index in parts.items():
        # Data with shifted images of its own may lack clean ones, and still test a model.
        needs_clean = not (comes_shifted and (name == "test" or reserved.all()))
        if reserved[index].all() if needs_clean else name == "test" and len(index) == 0:
            raise ZooError(f"It leaves no {name} images.")
    return Parts(*(split(i[~reserved[i]], split(i[reserved[i]])) for i in parts.values()))


def shuffle(split: Split, rng: np.random.Generator) -> Split:
    """The split in random order, and its reserved images too."""
    order = rng.permutation(len(split))
    reserved = shuffle(split.reserved, rng) if split.reserved else None
    return replace(split.take(order), reserved=reserved)


def at_most(split: Split, count: int) -> Split:
    """A fixed sample of the split, and one of its reserved images."""
    kept = np.sort(np.random.default_rng(0).permutation(len(split))[:count])
    reserved = at_most(split.reserved, count) if split.reserved else None
    return replace(split.take(kept), reserved=reserved)


def draw(split: Split, shift: Shift | None, *seed: object) -> Split:
    """One random realisation of a shift of the split, fixed by the values in `seed`."""
    rng = np.random.default_rng(seed_from(*seed))
    split = shuffle(split, rng)
    if shift is not None:
        split = shift.apply(split, rng)
    if not split:
        raise ZooError("It leaves no images.")
    return split


def draw_for_training(split: Split, order: Shift | None, *seed: object) -> Split:
    """As `draw`, but refuses an order that brings in the images that training must never get."""
    if not split:
        return split
    drawn = draw(split, order, *seed)
    if not np.isin(drawn.ids, split.ids).all():
        raise ZooError(
            "Its order brings in images that are kept from training, as `domain` and "
            "`new_classes` do. Train on an ordering or a corruption."
        )
    return drawn


def support_set(pool: Split, shots: int, *seed: object) -> Split:
    """`shots` images of each class in the pool. Fewer shots give a subset of more."""
    _, distinct = np.unique(pool.ids, return_index=True)
    rng = np.random.default_rng(seed_from(*seed))
    if len(distinct) < len(pool):  # Of an image that comes several times, take a random copy.
        order = rng.permutation(len(pool))
        distinct = order[np.unique(pool.ids[order], return_index=True)[1]]
    order = rng.permutation(distinct)
    labels = pool.labels["class"][order]
    present, counts = np.unique(labels, return_counts=True)
    if counts.min() < shots:
        name = pool.classes["class"][present[counts.argmin()]]
        raise ZooError(
            f"{shots} shots are more than the {counts.min()} training images of class '{name}'. "
            f"Choose from 1 to {counts.min()} shots."
        )
    starts = np.cumsum(counts) - counts
    chosen = labels.argsort(kind="stable")[(starts[:, None] + np.arange(shots)).ravel()]
    return pool.take(order[np.sort(chosen)])
