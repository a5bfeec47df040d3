"""Images in folders named `<attribute> <class>`."""

from collections import Counter
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from zoo import Collection, Dataset, Task, ZooError
from zoo_builtin.datasets.files import Files

NO_ATTRIBUTE = "adj"


class _Photo(NamedTuple):
    attribute: str
    noun: str
    file: str
    name: str


class PairFolders(Dataset):
    """Your images, in folders named `<attribute> <class>` or `<attribute>_<class>`."""

    root: Path | None = None
    """A zip file, or any folder above the pairs' folders."""
    keep_adj: bool = False
    """Keep the folders `adj <class>`, whose images have no attribute."""

    def locate(self) -> Path:
        """Where the images are."""
        if self.root is None:
            raise ZooError(
                "Set data.root to a folder or zip file of `<attribute> <class>` folders, "
                "or try the recipe on embedded data with --smoke."
            )
        return self.root

    def load(self) -> Collection:
        files = Files(self.locate())
        photos = _list_photos(files)
        if not self.keep_adj and (count := sum(p.attribute == NO_ATTRIBUTE for p in photos)):
            Task.note(f"Leaving out {count:,} images in `adj` folders, which have no attribute")
            photos = [photo for photo in photos if photo.attribute != NO_ATTRIBUTE]
        if not photos:
            raise ZooError(f"{files.root} has no images in folders named `<attribute> <class>`.")
        names = [photo.name for photo in photos]
        nouns, noun_of = np.unique([photo.noun for photo in photos], return_inverse=True)
        attributes, attribute_of = np.unique([p.attribute for p in photos], return_inverse=True)
        return Collection(
            read=lambda place: files.image(names[place]),
            fingerprint=lambda: files.fingerprint(names),
            labels={"class": noun_of, "attribute": attribute_of},
            classes={"class": nouns.tolist(), "attribute": attributes.tolist()},
            files=[f"{files.root}/{name}" for name in names],
            left_out=files.left_out,
            stamps=lambda places: files.stamps([names[place] for place in places.tolist()]),
            fork_safe=True,
        )


def _list_photos(files: Files) -> list[_Photo]:
    """The labelled images, in an order that is the same for every copy of the data."""
    photos, parents, unlabelled = [], Counter[PurePosixPath](), Counter[str]()
    for name in files.images():
        path = PurePosixPath(name)
        folder = path.parent.name.strip().lower()
        attribute, _, noun = folder.partition(" " if " " in folder else "_")
        if attribute and noun:
            photos.append(_Photo(attribute, noun.strip(), path.name, name))
            parents[path.parent.parent] += 1
        else:
            unlabelled[str(path.parent)] += 1
    image_roots = [parent for parent in parents if parent.name.lower() == "images"]
    if len(parents) > 1 and len(image_roots) != 1:
        listed = ", ".join(str(files.root / parent) for parent in list(parents)[:5])
        raise ZooError(f"Pair folders are in several places: {listed}. Set data.root to one.")
    if len(parents) > 1:
        inside = [p for p in photos if PurePosixPath(p.name).parent.parent == image_roots[0]]
        Task.note(f"Leaving out {len(photos) - len(inside):,} images outside {image_roots[0]}")
        photos = inside
    if photos and unlabelled:
        Task.note(
            f"Leaving out {unlabelled.total():,} images in folders not named "
            f"`<attribute> <class>`, such as '{next(iter(unlabelled))}'"
        )
    return sorted(photos)
