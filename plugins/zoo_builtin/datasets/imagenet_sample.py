"""ImageNet-C's protocols on clean photos, for those who lack the published files."""

from pathlib import Path

from pydantic import PositiveInt

from zoo import Collection, ZooError
from zoo_builtin.datasets import leaderboard
from zoo_builtin.datasets.corruption_sets import CorruptionBenchmark
from zoo_builtin.datasets.imagenet_photos import clean_blocks, collection_of


class ImageNetSample(CorruptionBenchmark):
    """Clean photos of ImageNet's classes, cropped as ImageNet-C's were. zoo corrupts them."""

    table = leaderboard.IMAGENET

    root: Path | None = None
    """A folder or zip file with `train/<class>/`, and `test/<class>/` or `val/<class>/`."""
    source_per_class: PositiveInt = 12
    """The first training images of each class."""

    def load(self) -> Collection:
        blocks = clean_blocks(self.given_root(), self.source_per_class)
        if not blocks[-1].names:
            raise ZooError(f"{self.root} has no test/<class>/ or val/<class>/ beside its train/.")
        return collection_of(blocks, clean=len(blocks))
