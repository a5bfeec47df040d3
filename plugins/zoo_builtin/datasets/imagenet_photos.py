"""Photos in ImageNet's `<class>/` folders, clean or corrupted, as one collection."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image

from zoo import Collection, Resize, ZooError
from zoo_builtin.datasets.files import Files
from zoo_builtin.datasets.layout import read_parts
from zoo_builtin.datasets.listing import numbered

CENTRE_CROP = Resize(224, 224, 224 / 256, "center", "bilinear")
"""What ImageNet-C's authors corrupted: the central 224 px of a photo scaled to 256."""
HELD_OUT = 6
"""One in this many clean training images validates."""


@dataclass(frozen=True)
class Block:
    """The images of one part and domain."""

    files: Files
    classes: dict[str, list[str]]
    """Each class's files. A class with none still has its output."""
    part: str
    domain: str = "clean"

    @cached_property
    def names(self) -> list[str]:
        """Class after class."""
        return [name for own in self.classes.values() for name in own]


def by_class(names: Iterable[str]) -> dict[str, list[str]]:
    """The files that are in a folder, by its name."""
    classes = defaultdict(list)
    for name in names:
        if "/" in name:
            classes[name.rsplit("/", 2)[-2]].append(name)
    return dict(classes)


def clean_blocks(root: Path, train_per_class: int) -> list[Block]:
    """Its training, validation and test images. Only a `test/` or `val/` folder gives the last."""
    files, folders = Files(root), defaultdict(list)
    for name in files.images():
        folders[name.rpartition("/")[0]].append(name)
    part_of = read_parts([names[0] for names in folders.values()])
    parts = defaultdict[str, list[str]](list)
    for folder, names in folders.items():
        if not part_of:
            parts["train"] += names
        elif "/" in folder and names[0] in part_of:  # ImageNet's own test/ has no classes.
            parts[part_of[names[0]]] += names
    classes = {label: own[:train_per_class] for label, own in by_class(parts["train"]).items()}
    if not classes:
        raise ZooError(f"{root} has no training images in `<class>/` folders.")
    spare = [name for own in classes.values() for name in own[1:]]  # Each class keeps its first.
    held = set((spare or [own[0] for own in classes.values()][1:])[:: HELD_OUT - 1])
    train = {label: [name for name in own if name not in held] for label, own in classes.items()}
    return [
        Block(files, train, "train"),
        Block(files, by_class(sorted(held)), "validation"),
        Block(files, by_class(parts["test"] or parts["validation"]), "test"),
    ]


def collection_of(blocks: Sequence[Block], clean: int) -> Collection:
    """The first `clean` blocks are whole photos, to be cropped. The others are already."""
    classes, numbers = numbered([label for block in blocks for label in block.classes])
    labels = numbers.repeat([len(own) for block in blocks for own in block.classes.values()])
    block_of = np.arange(len(blocks)).repeat([len(block.names) for block in blocks])
    names = [name for block in blocks for name in block.names]

    def read(place: int) -> Image.Image:
        image = blocks[block_of[place]].files.image(names[place])
        return CENTRE_CROP.apply(image.convert("RGB")) if block_of[place] < clean else image

    def stamps(places: np.ndarray) -> list[int]:
        found, owners = np.empty(len(places), np.int64), block_of[places]
        for owner in np.unique(owners):
            own = places[owners == owner].tolist()
            found[owners == owner] = blocks[owner].files.stamps([names[place] for place in own])
        return found.tolist()

    folders = dict.fromkeys(block.files for block in blocks)
    roots = [str(block.files.root) for block in blocks]
    return Collection(
        read=read,
        fingerprint=lambda: "".join(block.files.fingerprint(block.names) for block in blocks),
        stamps=stamps,
        fork_safe=True,
        labels={"class": labels},
        classes={"class": classes},
        files=[f"{root}/{name}" for root, b in zip(roots, blocks, strict=True) for name in b.names],
        tags={
            "part": np.array([block.part for block in blocks])[block_of],
            "domain": np.array([block.domain for block in blocks])[block_of],
        },
        reserved=block_of >= clean,
        left_out=[phrase for files in folders for phrase in files.left_out],
    )
