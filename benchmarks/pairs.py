"""Pairs of a model and a shifted folder, from PACS and Imagenette, for `trust.py`.

    python benchmarks/pairs.py PACS_DIR IMAGENETTE_DIR OUT

Half of PACS's pairs of domains and half of the corruptions are for development. The rest are for
reporting, and no constant of zoo was chosen on them.
"""

import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torchvision.transforms.functional import to_pil_image, to_tensor

import zoo
from zoo.core import registry

DOMAINS = ("art_painting", "cartoon", "photo", "sketch")
SOURCE_IMAGES = 1150
TARGET_IMAGES = 500
MODELS = {
    "resnet18": {"size": 96, "epochs": 5, "flip": True},
    "dinov2": {"backbone": "facebook/dinov2-small", "size": 84, "frozen": True},
}
DOMAIN_PAIRS = {
    "development": [
        ("photo", "art_painting"),
        ("photo", "sketch"),
        ("art_painting", "cartoon"),
        ("cartoon", "photo"),
        ("cartoon", "sketch"),
        ("sketch", "art_painting"),
    ],
    "report": [
        ("photo", "cartoon"),
        ("art_painting", "photo"),
        ("art_painting", "sketch"),
        ("cartoon", "art_painting"),
        ("sketch", "cartoon"),
        ("sketch", "photo"),
    ],
}
CORRUPTIONS = {
    "development": "gaussian_noise defocus_blur zoom_blur snow fog contrast jpeg_compression",
    "report": "shot_noise impulse_noise glass_blur motion_blur frost brightness "
    "elastic_transform pixelate",
}
SEVERITIES = (2, 5)


@dataclass(frozen=True)
class Pair:
    """A model, the folder that trained it, and a target with a folder for each class."""

    kind: str
    model: Path
    source: Path
    target: Path

    def __str__(self):
        return f"{self.model.stem} on {self.target.name}"


def pairs(out, half):
    """Those of the `development` or the `report` half."""
    named = [("domain", *both) for both in DOMAIN_PAIRS[half]]
    corrupted = [f"{name}-{s}" for name in CORRUPTIONS[half].split() for s in SEVERITIES]
    named += [("corruption", "imagenette", target) for target in corrupted]
    clean = ("imagenette", "cartoon") if half == "development" else ("photo", "sketch")
    named += [("clean", name, name) for name in clean]
    for kind, source, target in (named[0], named[2], named[7], named[-1]):
        named += [(f"{kind}, {part}", source, f"{target}-{part}") for part in ("third", "64")]
    return [
        Pair(kind, out / f"{model}-{source}.safetensors", out / "sources" / source, out / target)
        for model in MODELS
        for kind, source, target in named
    ]


def shuffled(folder, seed=0):
    paths = sorted(folder.glob("*/*"))
    return [paths[place] for place in np.random.default_rng(seed).permutation(len(paths))]


def copy(paths, folder):
    for path in paths:
        (folder / path.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, folder / path.parent.name)


def corrupt(paths, name, severity, folder):
    shift = registry.find("shift", name).load()(severity=severity)
    fitted = (ImageOps.fit(Image.open(path).convert("RGB"), (96, 96)) for path in paths)
    altered = shift.alter(torch.stack(list(map(to_tensor, fitted))), torch.manual_seed(0))
    for path, image in zip(paths, altered.clamp(0, 1), strict=True):
        (folder / path.parent.name).mkdir(parents=True, exist_ok=True)
        to_pil_image(image).save(folder / path.parent.name / f"{path.stem}.png", compress_level=1)


def main(pacs, imagenette, out):
    for domain in DOMAINS:
        paths = shuffled(pacs / domain)
        copy(paths[:SOURCE_IMAGES], out / "sources" / domain)
        copy(paths[SOURCE_IMAGES:][:TARGET_IMAGES], out / domain)
    copy(shuffled(imagenette / "train")[:SOURCE_IMAGES], out / "sources/imagenette")
    photos = shuffled(imagenette / "val")
    copy(photos[:TARGET_IMAGES], out / "imagenette")
    for place, (half, names) in enumerate(CORRUPTIONS.items(), 1):
        own = photos[place * TARGET_IMAGES :][:TARGET_IMAGES]
        for name in names.split():
            for severity in SEVERITIES:
                corrupt(own, name, severity, out / f"{name}-{severity}")
        for pair in pairs(out, half):
            whole, _, part = pair.target.name.rpartition("-")
            if part in ("third", "64"):
                paths = shuffled(out / whole)
                third = sorted({path.parent.name for path in paths})[1::3]
                few = [path for path in paths if path.parent.name in third]
                copy(few if part == "third" else paths[:64], pair.target)
    for model, options in MODELS.items():
        for source in (*DOMAINS, "imagenette"):
            trained = zoo.train(out / "sources" / source, **options)
            zoo.save(trained, out / f"{model}-{source}.safetensors")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
