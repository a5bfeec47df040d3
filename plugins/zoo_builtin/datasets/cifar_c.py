"""The published CIFAR-10-C and CIFAR-100-C files, and the clean set if it is given."""

import hashlib
from pathlib import Path
from typing import Annotated, ClassVar

import numpy as np
from PIL import Image
from pydantic import Field

from zoo import Collection, ZooError
from zoo_builtin.datasets import leaderboard
from zoo_builtin.datasets.corruption_sets import CorruptionSet
from zoo_builtin.loaders.cifar import CLASSES

IMAGE_BYTES = 3 * 32 * 32


class Cifar10C(CorruptionSet):
    """CIFAR-10-C: one `.npy` file for each corruption. Its domains are named as `fog_5` is."""

    table = leaderboard.CIFAR10
    clean_files: ClassVar[dict[str, str]] = {"train": "data_batch_*.bin", "test": "test_batch.bin"}
    names_file: ClassVar[str] = "batches.meta.txt"
    label_bytes: ClassVar[int] = 1

    root: Path | None = None
    """The unpacked folder, with `labels.npy`."""
    source: Path | None = None
    """The unpacked binary version of the clean set, for methods that read the source. The Python
    version would need unpickling."""
    size: Annotated[int, Field(ge=8, le=1024)] = 32
    """Images are resized to a square of this many pixels a side."""

    def load(self) -> Collection:
        blocks = (self._clean_blocks(self.source) if self.source else []) + self._corrupted_blocks()
        images, labels, parts, domains = zip(*blocks, strict=True)
        sizes = [len(block) for block in images]
        block_of, starts = np.repeat(np.arange(len(sizes)), sizes), np.cumsum([0, *sizes])
        names = CLASSES[self.table.classes]
        if self.source:
            names = _find(self.source, self.names_file)[0].read_text(encoding="utf-8").split()
        numbers = np.concatenate(labels).astype(np.int64)
        if not 0 <= numbers.min() <= numbers.max() < len(names):
            raise ZooError(
                f"{self.root} has other labels than this set's {len(names)} classes. "
                "Is it the other CIFAR set?"
            )

        def fingerprint() -> str:
            content = hashlib.sha256()
            for block in images:
                content.update(np.ascontiguousarray(block).data)
            return content.hexdigest()

        def arrays(places: np.ndarray) -> np.ndarray:
            found, owners = np.empty((len(places), 32, 32, 3), np.uint8), block_of[places]
            for owner in np.unique(owners):
                found[owners == owner] = images[owner][places[owners == owner] - starts[owner]]
            return found

        return Collection(
            read=lambda at: Image.fromarray(images[block_of[at]][at - starts[block_of[at]]]),
            fingerprint=fingerprint,
            arrays=arrays,
            fork_safe=True,
            labels={"class": numbers},
            classes={"class": names},
            tags={"part": np.array(parts)[block_of], "domain": np.array(domains)[block_of]},
            reserved=(np.array(domains) != "clean")[block_of],
        )

    def _clean_blocks(self, source: Path) -> list[tuple[np.ndarray, np.ndarray, str, str]]:
        blocks = []
        for part, pattern in self.clean_files.items():
            for path in _find(source, pattern):
                if path.stat().st_size % (self.label_bytes + IMAGE_BYTES):
                    raise ZooError(f"{path} is truncated, or belongs to the other CIFAR set.")
                records = np.fromfile(path, np.uint8).reshape(-1, self.label_bytes + IMAGE_BYTES)
                images = records[:, -IMAGE_BYTES:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
                blocks.append((images, records[:, self.label_bytes - 1], part, "clean"))
        return blocks

    def _corrupted_blocks(self) -> list[tuple[np.ndarray, np.ndarray, str, str]]:
        folder = _find(self.given_root(), "labels.npy")[0].parent
        paths = {path.stem.lower(): path for path in sorted(folder.glob("[!.]*.npy"))}
        labels, blocks = _open_array(paths.pop("labels")), []
        for name in map(str.lower, self.corruptions or paths):
            if name not in paths:
                raise ZooError(
                    f"{folder} has no {name}.npy. Choose from: {', '.join(paths)}, "
                    "with data.corruptions."
                )
            images, each = _open_array(paths[name]), len(labels) // 5
            if images.shape != (5 * each, 32, 32, 3) or images.dtype != np.uint8:
                raise ZooError(f"{paths[name]} does not hold five severities of {each} images.")
            for severity in self.severities:
                span = slice((severity - 1) * each, severity * each)
                blocks.append(
                    (images[span], labels[span], self.part_of(name), f"{name}_{severity}")
                )
        return blocks


class Cifar100C(Cifar10C):
    """CIFAR-100-C: one `.npy` file for each corruption. Its domains are named as `fog_5` is."""

    table = leaderboard.CIFAR100
    clean_files = {"train": "train.bin", "test": "test.bin"}
    names_file = "fine_label_names.txt"
    label_bytes = 2


def _find(folder: Path, pattern: str) -> list[Path]:
    if found := sorted(folder.glob(pattern)) or sorted(folder.glob(f"*/{pattern}")):
        return found
    raise ZooError(f"{folder} has no {pattern}. See `zoo show cifar10_c` for the files it needs.")


def _open_array(path: Path) -> np.ndarray:
    try:
        return np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, EOFError) as error:
        raise ZooError(f"{path} is truncated, or is no array of numbers.") from error
