"""The dataset of the semantic-shift paper."""

from pathlib import Path

from zoo import ZooError
from zoo_builtin.datasets.pair_folders import PairFolders

URL = "http://wednesday.csail.mit.edu/joseph_result/state_and_transformation/release_dataset.zip"


class MitStates(PairFolders):
    """MIT-States: photos of 245 objects in 115 states. Downloaded unless `root` is given."""

    citation = (
        "Isola, Lim and Adelson, Discovering states and transformations in image collections, 2015"
    )

    url: str = URL
    """Where to download the archive."""

    def locate(self) -> Path:
        if self.root is None:
            from zoo_builtin.datasets.download import download_zip

            return download_zip("MIT-States", self.url)
        if not self.root.exists():
            raise ZooError(
                f"{self.root} does not exist. Set data.root to a copy of {self.url}, leave it "
                "out to download that, or try the recipe offline with --smoke."
            )
        return self.root
