"""The dataset of the unit-level surprise paper."""

from pathlib import Path
from string import ascii_lowercase, ascii_uppercase, digits
from typing import Annotated, Literal

from pydantic import Field

from zoo import Collection, Dataset
from zoo_builtin.datasets.files import Files
from zoo_builtin.datasets.idx_files import read_set

URL = "https://biometrics.nist.gov/cs_links/EMNIST/gzip.zip"
CHECKSUM = "md5:58c8d27c78d21e728a6bc7b3cc06412e"
MERGED = digits + ascii_uppercase + "abdefghnqrt"
CLASSES = {
    "balanced": MERGED,
    "bymerge": MERGED,
    "byclass": digits + ascii_uppercase + ascii_lowercase,
    "letters": ascii_uppercase,
    "digits": digits,
    "mnist": digits,
}


class Emnist(Dataset):
    """EMNIST: handwritten digits and letters. Downloaded unless `root` is given."""

    citation = "Cohen et al., EMNIST: an extension of MNIST to handwritten letters, 2017"

    root: Path | None = None
    """NIST's gzip.zip, or a folder with its IDX files, raw or gzipped."""
    size: Annotated[int, Field(ge=8, le=1024)] = 28
    """Images are resized to a square of this many pixels a side."""
    subset: Literal["balanced", "bymerge", "byclass", "letters", "digits", "mnist"] = "balanced"
    """Which of EMNIST's splits."""
    url: str = URL
    """Where to download NIST's archive, which must have its published checksum."""

    def load(self) -> Collection:
        root = self.root
        if root is None:
            from zoo_builtin.datasets.download import download_zip

            root = download_zip("EMNIST", self.url, CHECKSUM)
        return read_set(
            Files(root),
            f"emnist-{self.subset}-",
            transposed=True,
            classes=CLASSES[self.subset],
            first=int(self.subset == "letters"),
        )
