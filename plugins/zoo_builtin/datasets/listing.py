"""Turn a list of image files, with names for their labels, into a collection."""

import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import overload
from unicodedata import normalize

import numpy as np

from zoo import Collection
from zoo_builtin.datasets.files import Files


@dataclass(frozen=True, eq=False)
class Paths(Sequence[str]):
    """The paths of files below a root. Each is made only when it is asked for."""

    root: Path
    names: Sequence[str]

    def __len__(self) -> int:
        return len(self.names)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    @overload
    def __getitem__(self, place: int) -> str: ...
    @overload
    def __getitem__(self, place: slice) -> list[str]: ...
    def __getitem__(self, place: int | slice) -> str | list[str]:
        if isinstance(place, slice):
            return [str(self.root / name) for name in self.names[place]]
        return str(self.root / self.names[place])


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
        files=Paths(files.root, names),
        tags={tag: _lowered(column) for tag, column in tags.items()},
        left_out=files.left_out if left_out is None else left_out,
        checksums=lambda places: files.checksums([names[place] for place in places.tolist()]),
        stamps=lambda places: files.stamps([names[place] for place in places.tolist()]),
        fork_safe=True,
    )


def _lowered(column: Sequence[str]) -> np.ndarray:
    lower = {text: text.lower() for text in set(column)}
    return np.array([lower[text] for text in column])


def folders_of(names: Sequence[str], depth: int) -> list[list[str]]:
    """Each file's folders, without outer ones that all share while `depth` levels remain."""
    parents = [sys.intern(name.rpartition("/")[0]) for name in names]
    folders = {parent: parent.split("/") if parent else [] for parent in set(parents)}
    while (
        folders
        and min(map(len, folders.values())) > depth
        and len({own[0] for own in folders.values()}) == 1
    ):
        folders = {parent: own[1:] for parent, own in folders.items()}
    return [folders[parent] for parent in parents]
