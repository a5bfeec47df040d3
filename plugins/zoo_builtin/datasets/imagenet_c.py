"""The published ImageNet-C files."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from pydantic import PositiveInt

from zoo import Collection, ZooError, read_text
from zoo_builtin.datasets import leaderboard
from zoo_builtin.datasets.corruption_sets import CorruptionSet
from zoo_builtin.datasets.files import Files
from zoo_builtin.datasets.imagenet_photos import Block, by_class, clean_blocks, collection_of

SEVERITIES = ("1", "2", "3", "4", "5")
DEEPEST = 4
"""How many folders may lie between the root and a severity's. The downloads unpack to two."""
ROBUSTBENCH_LIST = "60ef00f53f6f5e76c87ca857b9d9b265592908f443401a3ee394f05dbc568778"
"""The SHA-256 of the sorted names of its 5,000 photos, joined by spaces."""


class ImageNetC(CorruptionSet):
    """ImageNet-C: `<corruption>/<severity>/<class>/`. Its domains are named as `fog_5` is."""

    table = leaderboard.IMAGENET

    root: Path | None = None
    """A folder or zip file above the corruptions' folders."""
    source: Path | None = None
    """Clean images, for methods that read the source: `<class>/`, or `train/` and `val/`."""
    subset: Path | None = None
    """A list of the test photos, one a line, in place of `per_class`. RobustBench's 5,000 are in
    its `imagenet_test_image_ids.txt`."""
    per_class: PositiveInt = 5
    """Of each class's 50 images in a domain: the first for testing, or the last for validation."""
    source_per_class: PositiveInt = 12
    """The first clean training images of each class."""

    def load(self) -> Collection:
        listed, blocks = self._listed(), []
        if self.source:
            blocks += clean_blocks(self.source, self.source_per_class)
        clean = len(blocks)
        for (corruption, severity), (files, names) in self._domains().items():
            part, classes = self.part_of(corruption), by_class(names)
            kept = {label: self._kept(own, part, listed) for label, own in classes.items()}
            if listed and part == "test":
                found = {_photo(name) for own in kept.values() for name in own}
                if missing := listed - found:
                    raise ZooError(
                        f"{self.root} lacks {len(missing):,} of the {len(listed):,} photos of "
                        f"{self.subset} under {corruption}/{severity}, such as {min(missing):.80}."
                    )
            blocks.append(Block(files, kept, part, f"{corruption}_{severity}"))
        return collection_of(blocks, clean)

    def has_published_images(self, protocol: str, data: Collection) -> bool:
        if protocol != "sorted":
            names = " ".join(sorted(self._listed()))
            if hashlib.sha256(names.encode()).hexdigest() != ROBUSTBENCH_LIST:
                return False
        return super().has_published_images(protocol, data)

    def _listed(self) -> set[str]:
        if self.subset is None:
            return set()
        lines = (line.split() for line in read_text(self.subset).replace("\\", "/").splitlines())
        if listed := {_photo(words[0]) for words in lines if words}:
            return listed
        raise ZooError(f"{self.subset} lists no photos.")

    def _kept(self, names: list[str], part: str, listed: set[str]) -> list[str]:
        """Every corruption has the same photos, so validation takes others than the test."""
        if listed:
            names = [name for name in names if (_photo(name) in listed) == (part == "test")]
        if part == "validation":
            return names[-self.per_class :]
        return names if listed else names[: self.per_class]

    def _domains(self) -> dict[tuple[str, str], tuple[Files, list[str]]]:
        """The images of each wanted corruption and severity. No other folder is listed."""
        root, severities = self.given_root(), list(map(str, self.severities))
        wanted = list(map(str.lower, self.corruptions))

        def is_wanted(corruption: str, severity: str) -> bool:
            return severity in severities and (corruption in wanted or not wanted)

        found: dict[tuple[str, str], tuple[Files, list[str]]] = {}
        if root.is_dir():
            for folder in _severity_folders(root, DEEPEST):
                if is_wanted(*(key := (folder.parent.name.lower(), folder.name))):
                    files = Files(folder)
                    found.setdefault(key, (files, files.images()))
        else:
            files, members = Files(root), defaultdict(list)
            for name in files.images():
                members[name.rsplit("/", 2)[0]].append(name)
            for prefix, names in members.items():
                corruption, severity = f"/{prefix}".lower().split("/")[-2:]
                if is_wanted(corruption, severity):
                    found.setdefault((corruption, severity), (files, names))
        present = sorted({corruption for (corruption, _), (_, names) in found.items() if names})
        for corruption in wanted or present or ["<corruption>"]:
            for severity in severities:
                if corruption not in present or (corruption, severity) not in found:
                    some = f"data.corruptions=[{', '.join(present)}]"
                    advice = f" To test only those it has, set '{some}'."
                    raise ZooError(
                        f"{root} has no images in {corruption}/{severity}/<class>/."
                        + (advice if present and corruption not in present else "")
                    )
        return dict(sorted(found.items()))


def _severity_folders(folder: Path, depth: int) -> Iterator[Path]:
    with os.scandir(folder) as entries:
        names = sorted(entry.name for entry in entries if entry.is_dir())
    for name in names:
        if name in SEVERITIES:
            yield folder / name
        # A class's folder holds only images, and the clean set beside these has a million.
        elif depth and not re.fullmatch(r"n\d{8}|[._@$#].*|lost\+found", name):
            yield from _severity_folders(folder / name, depth - 1)


def _photo(path: str) -> str:
    """What all the corruptions call one photo: its file's name, without the suffix."""
    return path.rpartition("/")[2].partition(".")[0].lower()
