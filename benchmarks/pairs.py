"""Pairs of a model and a shifted folder, for `trust.py`.

    python benchmarks/pairs.py PACS_DIR IMAGENETTE_DIR PRODUCTS_DIR IMAGENET_DIR OUT [SOURCE...]

Half of the pairs of domains and half of the corruptions are for development. The rest, on other
photos, are for reporting: no constant of zoo was chosen on them. Each SOURCE, a key of SIZES,
has files of its own, so several processes can share OUT.
"""

import shutil
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torchvision.transforms.functional import to_pil_image, to_tensor

import zoo
from zoo.core import registry
from zoo.core.device import keep_freed_memory

HALVES = ("development", "report")
PATCH = 14
"""DINOv2 takes multiples of this."""
PRETRAINED = {
    "cnn": "microsoft/resnet-18",
    "transformer": "timm/vit_small_patch16_224.augreg_in21k_ft_in1k",
}
SIZES = {"imagenette": 64, "photo": 64, "cartoon": 64, "art_painting": 64, "dog_horse": 64}
SIZES |= {"shop": 48, "shoes": 48, "imagenet": 112}
"""Each source, with the side of its images."""
TARGETS = {
    "development": {
        "imagenette": "clean gaussian_noise-3 gaussian_noise-5 defocus_blur-2 defocus_blur-5 "
        "zoom_blur-3 snow-4 fog-3 fog-5 contrast-5 jpeg_compression-4",
        "photo": "clean art_painting sketch gaussian_noise-4 defocus_blur-4 snow-3",
        "cartoon": "clean photo sketch gaussian_noise-5 fog-4",
        "dog_horse": "art_painting sketch",
        "shoes": "clean gaussian_noise-2 gaussian_noise-4 gaussian_noise-5 defocus_blur-3 "
        "zoom_blur-4 snow-4 fog-4 contrast-4 contrast-5 jpeg_compression-5",
        "shop": "clean gaussian_noise-2 gaussian_noise-5 defocus_blur-1 zoom_blur-3 snow-2 fog-3 "
        "contrast-4",
        "imagenet": "clean gaussian_noise-2 defocus_blur-2 snow-2 fog-3 contrast-4 "
        "jpeg_compression-3",
    },
    "report": {
        "imagenette": "clean shot_noise-2 motion_blur-3 frost-3 brightness-5 pixelate-4",
        "photo": "cartoon",
        "cartoon": "art_painting",
        "art_painting": "clean photo sketch",
        "dog_horse": "cartoon",
        "shoes": "clean impulse_noise-3 motion_blur-4 pixelate-5",
        "shop": "clean shot_noise-1 motion_blur-2 frost-2",
        "imagenet": "clean motion_blur-2 frost-2",
    },
}
DOMAINS = ("art_painting", "cartoon", "photo", "sketch")


@dataclass(frozen=True)
class Pair:
    """A model, the folder that trained it, and a target with a folder for each class."""

    architecture: str
    shift: str
    model: Path
    source: Path
    target: Path

    def __str__(self):
        return f"{self.model.stem} on {self.target.name}"


def pairs(out, half):
    """Those of the `development` or the `report` half."""
    return [
        Pair(
            architecture,
            "clean" if name == "clean" else "domain" if name in DOMAINS else "corruption",
            out / f"{architecture}-{source}.safetensors",
            out / "sources" / source,
            out / half / f"{source}-{name}",
        )
        for architecture in PRETRAINED
        for source, names in TARGETS[half].items()
        for name in names.split()
    ]


def shuffled(folder, classes=None):
    """(path, class) for its images. A shop folder's name is a colour and then the class."""
    found = [(path, path.parent.name.split(" ")[-1]) for path in sorted(folder.glob("*/*"))]
    found = [one for one in found if classes is None or one[1] in classes]
    return [found[place] for place in np.random.default_rng(0).permutation(len(found))]


def cut(photos, *counts):
    ends = np.cumsum(counts)
    return [photos[end - count : end] for count, end in zip(counts, ends, strict=True)]


def divide_imagenet(folder):
    """Each half has all the photos of 40 classes, and one each of 200 others."""
    photos = shuffled(folder / "test")
    names = [name for name, _ in Counter(name for _, name in photos).most_common()]
    halves = []
    for first in range(2):
        whole, single = names[first:80:2], names[80 + first : 480 : 2]
        singles = {name: (path, name) for path, name in photos if name in single}
        halves.append([one for one in photos if one[1] in whole] + list(singles.values()))
    rest = [one for one in photos if one not in {*halves[0], *halves[1]}]
    return [shuffled(folder / "train"), rest[:300], *halves]


def divide(pacs, imagenette, products, imagenet):
    """For each source or domain: photos to train, to validate, and for each half's targets."""
    shop = products / "release_dataset/images"
    parts = {name: cut(shuffled(pacs / name), 600, 200, 350, 350) for name in DOMAINS}
    return parts | {
        "imagenette": cut(shuffled(imagenette / "train"), 800, 200)
        + cut(shuffled(imagenette / "val"), 400, 400),
        "dog_horse": cut(shuffled(pacs / "photo", ("dog", "horse")), 280, 100),
        "shoes": cut(shuffled(shop, ("casual-shoes", "formal-shoes")), 140, 60, 150, 150),
        "shop": cut(shuffled(shop), 1700, 400, 600, 600),
        "imagenet": divide_imagenet(imagenet),
    }


def write(photos, size, folder, corruption="clean"):
    fitted = (ImageOps.fit(Image.open(path).convert("RGB"), (size, size)) for path, _ in photos)
    images = torch.stack(list(map(to_tensor, fitted)))
    if "-" in corruption:
        name, severity = corruption.split("-")
        shift = registry.find("shift", name).load()(severity=int(severity))
        images = shift.alter(images, torch.manual_seed(0)).clamp(0, 1)
    shutil.rmtree(folder, ignore_errors=True)
    for (path, name), image in zip(photos, images, strict=True):
        (folder / name).mkdir(parents=True, exist_ok=True)
        to_pil_image(image).save(folder / name / f"{path.stem}.png", compress_level=1)


def model_for(architecture, source, folder):
    size = SIZES[source]
    if source == "imagenet":
        return zoo.load(PRETRAINED[architecture], size=size, crop=1.0)
    if architecture == "cnn":
        return zoo.train(folder, backbone=PRETRAINED["cnn"], size=size, epochs=2, flip=True)
    size += -size % PATCH
    return zoo.train(folder, backbone="facebook/dinov2-small", size=size, frozen=True)


def main(pacs, imagenette, products, imagenet, out, sources=()):
    keep_freed_memory()
    parts = divide(pacs, imagenette, products, imagenet)
    for source in sources or SIZES:
        size, folder = SIZES[source], out / "sources" / source
        for part, photos in zip(("train", "val"), parts[source], strict=False):
            write(photos, size, folder / part)
        for place, half in enumerate(HALVES, 2):
            for name in TARGETS[half].get(source, "").split():
                if source == "dog_horse":
                    photos = shuffled(pacs / name, ("dog", "horse"))[:200]
                else:
                    photos = parts[name if name in DOMAINS else source][place]
                write(photos, size, out / half / f"{source}-{name}", name)
        for architecture in PRETRAINED:
            model = model_for(architecture, source, folder)
            zoo.save(model, out / f"{architecture}-{source}.safetensors")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:6]), sys.argv[6:])
