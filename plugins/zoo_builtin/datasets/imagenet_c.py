"""The published ImageNet-C files."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from pydantic import PositiveInt

from zoo import Collection, ZooError
from zoo_builtin.datasets.corruption_sets import CorruptionSet
from zoo_builtin.datasets.files import Files
from zoo_builtin.datasets.listing import numbered


class ImageNetC(CorruptionSet):
    """ImageNet-C: `<corruption>/<severity>/<class>/`. Its domains are named as `fog_5` is."""

    root: Path
    """A folder or zip file above the corruptions' folders."""
    source: Path
    """Clean training images in `<class>/` folders."""
    per_class: PositiveInt = 5
    """Of each class's 50 images in a domain: the first for testing, or the last for validation."""
    source_per_class: PositiveInt = 12
    """The first clean images of each class."""

    def load(self) -> Collection:
        corrupted, clean = Files(self.root), Files(self.source)
        groups: dict[tuple[str, str], list[str]] = {}
        for name in clean.images():
            if "/" in name:
                groups.setdefault(("clean", name.split("/")[-2]), []).append(name)
        if not groups:
            raise ZooError(f"{self.source} has no images in `<class>/` folders.")
        wanted = {name.lower() for name in self.corruptions}
        for name in (name for name in corrupted.images() if name.count("/") >= 3):
            kind, severity, label = name.lower().split("/")[-4:-1]
            if severity in map(str, self.severities) and (kind in wanted or not wanted):
                groups.setdefault((f"{kind}_{severity}", label), []).append(name)
        found = {domain.rpartition("_")[0] for domain, _ in groups if domain != "clean"}
        if missing := wanted - found or ({"<corruption>"} if not found else set()):
            raise ZooError(
                f"{self.root} has no images in {min(missing)}/{self.severities[0]}/<class>/."
            )

        rows = []
        for (domain, label), files in groups.items():
            part = "train" if domain == "clean" else self.part_of(domain.rpartition("_")[0])
            # Every corruption has the same photos, so validation takes others than the test.
            spans = {
                "train": slice(self.source_per_class),
                "validation": slice(-self.per_class, None),
                "test": slice(self.per_class),
            }
            rows += [(domain, part, label, name) for name in files[spans[part]]]
        domains, parts, labels, names = zip(*rows, strict=True)
        sources = domains.count("clean")

        def read(place: int) -> Image.Image:
            if place >= sources:
                return corrupted.image(names[place])
            # The crop that the corrupted images were made from.
            return ImageOps.fit(clean.image(names[place]).convert("RGB"), (256, 256)).crop(
                (16, 16, 240, 240)
            )

        classes, numbers = numbered(labels)
        reserved = np.arange(len(rows)) >= sources
        part_tag = np.array(parts)
        part_tag[:sources:6] = "test"
        return Collection(
            read=read,
            fingerprint=clean.fingerprint(names[:sources]) + corrupted.fingerprint(names[sources:]),
            labels={"class": numbers},
            classes={"class": classes},
            files=[
                str((self.root if d != "clean" else self.source) / name) for d, *_, name in rows
            ],
            tags={"part": part_tag, "domain": np.array(domains)},
            reserved=reserved,
            left_out=[*clean.left_out, *corrupted.left_out],
        )
