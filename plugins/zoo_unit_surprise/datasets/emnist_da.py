"""The shifted EMNIST images that the surprise paper's authors published."""

from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field

from zoo import Collection, Dataset, ZooError
from zoo_builtin.datasets.files import Files
from zoo_unit_surprise.datasets.emnist import MERGED

PARTS = {"train": "train", "valid": "validation", "test": "test"}


class EmnistDa(Dataset):
    """EMNIST-DA: `<shift>/{train,valid,test}/<class>/N.png`. Pick shifts with `domain`."""

    citation = "Eastwood et al., Source-free adaptation to measurement shift, 2022; Zenodo 6602351"

    root: Path
    """A folder or zip file above the shifts' folders."""
    size: Annotated[int, Field(ge=8, le=1024)] = 28
    """Images are resized to a square of this many pixels a side."""
    source: str = "identity"
    """The folder that models are trained on."""
    domains: tuple[str, ...] = ()
    """The shifted folders to load. By default, all."""

    def load(self) -> Collection:
        files = Files(self.root)
        places = {name: name.split("/")[-4:-1] for name in files.images()}
        found = sorted(
            (place[0].lower(), PARTS[place[1].lower()], place[2], name)
            for name, place in places.items()
            if len(place) == 3 and place[1].lower() in PARTS
        )
        present = {domain for domain, *_ in found}
        wanted = {name.lower() for name in (self.source, *(self.domains or present))}
        if missing := wanted - present:
            raise ZooError(
                f"{self.root} has no images in {min(missing)}/train/<class>/. "
                f"Its shifts are: {', '.join(sorted(present)) or 'none'}."
            )
        domain, part, folder, names = zip(*(row for row in found if row[0] in wanted), strict=True)
        folders = sorted(set(folder), key=lambda name: (len(name), name))  # 2 before 10.
        label_of = {name: label for label, name in enumerate(folders)}
        is_emnist = folders == [str(label) for label in range(len(MERGED))]
        return Collection(
            read=lambda place: files.image(names[place]),
            fingerprint=files.fingerprint(names),
            labels={"class": np.array([label_of[name] for name in folder])},
            classes={"class": list(MERGED) if is_emnist else folders},
            files=[f"{self.root}/{name}" for name in names],
            tags={"part": np.array(part), "domain": np.array(domain)},
            reserved=np.array(domain) != self.source.lower(),
            left_out=files.left_out,
        )
