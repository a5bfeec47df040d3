"""Turn a list of image files, with names for their labels, into a collection."""

import re
from collections.abc import Mapping, Sequence
from unicodedata import normalize

import numpy as np

from zoo import Collection
from zoo_builtin.datasets.files import Files


def numbered(names: Sequence[str]) -> tuple[list[str], np.ndarray]:
    """The distinct names, sorted, and which each is. Letter case and spacing do not count."""
    keys = {name: " ".join(normalize("NFC", name).casefold().split()) for name in set(names)}
    spellings: dict[str, str] = {}
    for name in sorted(keys):
        spellings.setdefault(keys[name], normalize("NFC", name).strip())
    places = {key: place for place, key in enumerate(spellings)}
    return list(spellings.values()), np.array([places[keys[name]] for name in names], np.int64)


def in_numeric_order(collection: Collection) -> Collection:
    """With whole-number classes in the order of a model trained on those numbers: 2 before 10."""
    names = collection.classes["class"]
    if not all(re.fullmatch(r"-?\d{1,18}", name) for name in names):
        return collection
    return collection.in_order(sorted(names, key=int))


def collect(
    files: Files,
    names: Sequence[str],
    labels: Mapping[str, Sequence[str]],
    tags: Mapping[str, Sequence[str]],
    left_out: Sequence[str] | None = None,
) -> Collection:
    """These files, with a label from each head's column and a tag from each other.

    `left_out` is by default what listing the files left out.
    """
    heads = {head: numbered(column) for head, column in labels.items()}
    return Collection(
        read=lambda place: files.image(names[place]),
        fingerprint=lambda: files.fingerprint(names),
        labels={head: column for head, (_, column) in heads.items()},
        classes={head: classes for head, (classes, _) in heads.items()},
        files=[str(files.root / name) for name in names],
        tags={tag: np.array([text.lower() for text in column]) for tag, column in tags.items()},
        left_out=files.left_out if left_out is None else left_out,
        checksums=lambda: files.checksums(names),
    )


def folders_of(names: Sequence[str], depth: int) -> list[list[str]]:
    """Each file's folders, without outer ones that all share while `depth` levels remain."""
    folders = [name.split("/")[:-1] for name in names]
    while folders and min(map(len, folders)) > depth and len({f[0] for f in folders}) == 1:
        folders = [own[1:] for own in folders]
    return folders
