"""The time to the first batch, and the peak memory, on 75,000 and on 750,000 files.

python benchmarks/scale.py [--work FOLDER] [--device cpu] [--only CASE ...]

The files are laid out as ImageNet-C is, with 15 corruptions of 1,000 classes, and are hard links to
a few drawn JPEGs of 224 px. The model is tiny, so the figures are those of the data's path. Each
case is a new process with an empty cache, and its time includes the imports.

`run` is the recipe of the continual setting, and `zip` the same from an archive. They and `predict`
stop after 20 batches. `evaluate` reads its sample to the end. `whole` is a full pass over 15,000
and over 45,000 files, which shows whether memory grows along a stream. Memory is the resident size
of the main process. Linux and macOS only.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from itertools import islice, product
from pathlib import Path
from zipfile import ZipFile

import numpy as np
from PIL import Image
from torch import nn

import zoo
from zoo_builtin.shifts.corruptions.protocols import CORRUPTIONS

CLASSES = [f"n{number:08}" for number in range(1000)]
PHOTOS = 64
BATCH, BATCHES = 64, 20
CASES = {"whole": (1, 3), "run": (5, 50), "zip": (5, 50), "predict": (5, 50), "evaluate": (5, 50)}
"""Each with its numbers of files for a class and corruption."""
RECIPE = """\
data: {{use: imagenet_c, root: {root}, per_class: 50}}
protocol: continual
holdout: published
backbone: patches
train: {{epochs: 0}}
methods: [{{use: timed, images: {images}, stops: {stops}}}]
batch_size: {batch}
"""


class Patches(zoo.Backbone):
    """One convolution."""

    def build(self, size):
        body = nn.Sequential(nn.Conv2d(3, 16, 4, 16), nn.AdaptiveAvgPool2d(1), nn.Flatten())
        return zoo.Network(body, 16, (0.5,) * 3, (0.25,) * 3)

    def finish(self, model):
        """A recipe that does not train refuses random heads."""
        nn.init.eye_(model.heads["class"].weight)
        nn.init.zeros_(model.heads["class"].bias)


class Timed(zoo.Method):
    """The source model, which reports its first batch and its last."""

    images: int = 0
    stops: bool = False

    def start(self):
        self.seen = 0

    def predict(self, batch):
        logits = batch.logits
        if not self.seen:
            mark("first")
        self.seen += len(batch)
        if self.seen >= self.images:
            mark("last")
            if self.stops:
                os._exit(0)
        return logits


def mark(event):
    usage = resource.getrusage(resource.RUSAGE_SELF)
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    print("MARK", json.dumps([event, time.time(), time.process_time(), megabytes]), flush=True)


def measure(case, work, count, device):
    root = work / ("files.zip" if case == "zip" else "files")
    if case in ("predict", "evaluate"):
        model = zoo.Model(Patches(), 224, {"class": CLASSES}).eval()
        if case == "predict":
            answers = zoo.predict(model, root, device=device)
            next(answers)
            mark("first")
            list(islice(answers, BATCHES * BATCH))
        else:
            zoo.evaluate(model, root, device=device, class_from="inner")
        return mark("last")
    stops = case != "whole"
    images = BATCHES * BATCH if stops else count
    recipe = work / "recipe.yaml"
    recipe.write_text(RECIPE.format(root=root, images=images, stops=stops, batch=BATCH))
    out = Path(os.environ["ZOO_CACHE"], "run")
    return zoo.run(recipe, out=out, device=device, plugins=[__file__])


def grow(work, before, after):
    """Bring each class's folder from `before` files to `after`."""
    if not before:
        for number, pixels in enumerate(np.random.default_rng(0).random((PHOTOS, 28, 28, 3))):
            image = Image.fromarray(np.uint8(255 * pixels)).resize((224, 224))
            image.save(work / f"{number}.jpg", quality=85)
    for place, (corruption, name) in enumerate(product(CORRUPTIONS, CLASSES)):
        folder = work / "files" / corruption / "5" / name
        folder.mkdir(parents=True, exist_ok=True)
        for k in range(before, after):
            os.link(f"{work}/{(place + k) % PHOTOS}.jpg", f"{folder}/{name}_{k:08}.JPEG")


def pack(work, each):
    """The same names in a zip file, with an image of 8 px that keeps it small."""
    Image.new("RGB", (8, 8)).save(work / "small.jpg", optimize=True)
    content = (work / "small.jpg").read_bytes()
    with ZipFile(work / "files.zip", "w") as archive:
        for corruption, name, k in product(CORRUPTIONS, CLASSES, range(each)):
            archive.writestr(f"{corruption}/5/{name}/{name}_{k:08}.JPEG", content)


def report(case, work, count, device):
    command = [sys.executable, __file__, "--device", device, "--measure", case, work, str(count)]
    with tempfile.TemporaryDirectory(dir=work) as cache:
        began = time.time()
        done = subprocess.run(
            command, env=os.environ | {"ZOO_CACHE": cache}, capture_output=True, text=True
        )
    lines = [line.split(" ", 1)[1] for line in done.stdout.splitlines() if line.startswith("MARK")]
    marks = {event: figures for event, *figures in map(json.loads, lines)}
    if done.returncode or "last" not in marks:
        sys.exit(f"{case} failed on {count:,} files:\n{done.stderr}")
    at, cpu, megabytes = marks.get("first", marks["last"])
    cells = f"{count:,}", f"{at - began:.1f}", f"{cpu:.1f}", f"{megabytes:,.0f}"
    print(f"| {case} | {' | '.join(cells)} | {marks['last'][2]:,.0f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--work", type=Path, help="Where to make the temporary files.")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--measure", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        case, work, count = options.measure
        measure(case, Path(work), int(count), options.device)
        return
    print("| Case | Files | First batch, s | Its CPU time, s | Peak then, MB | At the end, MB |")
    print("|---|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory(dir=options.work) as name:
        work, before = Path(name).absolute(), 0
        for each in sorted({each for case in options.only for each in CASES[case]}):
            grow(work, before, before := each)
            for case in (case for case in options.only if each in CASES[case]):
                if case == "zip":
                    pack(work, each)
                report(case, work, each * len(CLASSES) * len(CORRUPTIONS), options.device)


if __name__ == "__main__":
    main()
