"""A head on frozen features beside `zoo train`'s default, from PACS's photos to its other domains.

    python benchmarks/frozen.py PACS_DIR

PACS_DIR holds `<domain>/<class>/`. Nothing is chosen on the other domains.
"""

import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time

import numpy as np

import zoo

TARGETS = ("art_painting", "cartoon", "sketch")
TARGET_IMAGES = 300
PHOTOS = 280
FROZEN = {"backbone": "facebook/dinov2-small", "frozen": True}
TRAININGS = [FROZEN | {"size": 112}, {}, FROZEN]


def copy_sample(domain, count, out):
    paths = sorted(domain.glob("*/*"))
    for place in np.random.default_rng(0).permutation(len(paths))[:count]:
        folder = out / domain.name / paths[place].parent.name
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(paths[place], folder)
    return out / domain.name


def accuracy(model, folder):
    found = zoo.predict(model, folder)
    return np.mean([one.labels["class"] == Path(one.path).parent.name for one in found])


if __name__ == "__main__":
    pacs = Path(sys.argv[1])
    with TemporaryDirectory() as scratch:
        photos = copy_sample(pacs / "photo", PHOTOS, Path(scratch))
        targets = [copy_sample(pacs / name, TARGET_IMAGES, Path(scratch)) for name in TARGETS]
        for options in TRAININGS:
            began = process_time()
            model = zoo.train(photos, **options)
            seconds = process_time() - began
            scores = [accuracy(model, target) for target in targets]
            listed = ", ".join(f"{n} {s:.1%}" for n, s in zip(TARGETS, scores, strict=True))
            print(f"{options}: {listed}, mean {np.mean(scores):.1%}, {seconds:.0f} s", flush=True)
