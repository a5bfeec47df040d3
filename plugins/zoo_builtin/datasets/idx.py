"""Any set in MNIST's format."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from zoo import Collection, Dataset
from zoo_builtin.datasets.files import Files
from zoo_builtin.datasets.idx_files import read_set


class Idx(Dataset):
    """MNIST-style IDX files, raw or gzipped: Fashion-MNIST, KMNIST and the like."""

    root: Path
    """A folder or zip file with the training and test images and labels."""
    size: Annotated[int, Field(ge=8, le=1024)] = 28
    """Images are resized to a square of this many pixels a side."""
    prefix: str = ""
    """How the four files' names begin, where `root` holds several sets."""
    transposed: bool = False
    """The files store columns first, as EMNIST's do."""
    classes: tuple[str, ...] = ()
    """The names of labels 0, 1 and so on. By default, their numbers."""

    def load(self) -> Collection:
        files = Files(self.root)
        return read_set(files, self.prefix, transposed=self.transposed, classes=self.classes)
