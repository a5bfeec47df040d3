"""How often `zoo diagnose` is right on the products.

python benchmarks/own_model.py products.zip [SEED]

It trains a ResNet-18 with `zoo.train` on 2,400 images of 48 classes. The other images of those
classes make the clean and the corrupted targets, and the ten other classes the unseen ones.
"""

import sys
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

import zoo
from peers import write_folder
from zoo.core.device import keep_freed_memory
from zoo.data.batches import unlabelled
from zoo.data.decode import decode
from zoo.data.images import Images, Pixels
from zoo.data.splits import draw
from zoo.engine.preparation import frozen_copy
from zoo.field.source import SourceFolder, SourceSample, calibrations_of
from zoo_builtin.datasets.pair_folders import PairFolders
from zoo_builtin.monitors.shift_test import ShiftTestMonitor
from zoo_builtin.shifts.corruptions.blur import DefocusBlur, MotionBlur
from zoo_builtin.shifts.corruptions.noise import GaussianNoise, ImpulseNoise
from zoo_builtin.shifts.corruptions.weather import Fog

CORRUPTIONS = {
    "fog": [Fog],
    "blur": [DefocusBlur, MotionBlur],
    "noise": [GaussianNoise, ImpulseNoise],
}


def main(folder, archive, seed=0):
    keep_freed_memory()
    data, rng = decode(PairFolders(root=Path(archive), size=64)), np.random.default_rng(int(seed))
    index = rng.permutation(len(data.collection))
    pixels = Pixels(data.pixels, torch.device("cpu"))
    everything = zoo.Split(data.collection, Images(pixels, index, 0 * index))
    held = rng.choice(len(everything.classes["class"]), 10, replace=False)
    seen = everything.take(~np.isin(everything.labels["class"], held))
    source, pool = map(seen.take, np.split(np.arange(len(seen)), [2400]))
    write_folder(source, folder / "source", len(source))
    model = zoo.train(folder / "source", epochs=3, flip=True)

    frozen, monitor = frozen_copy(model, None), ShiftTestMonitor(map_images=0)
    calibration = calibrations_of(
        frozen.model, SourceSample(SourceFolder(folder / "source", model, None), frozen)
    ).of(monitor)

    def level(split, count=200, shift=None):
        target = draw(
            split.take(rng.permutation(len(split))[:count]), shift, int(rng.integers(2**30))
        )
        test, images = replace(monitor).begin(frozen.model, calibration), unlabelled(target, frozen)
        test.observe(images, images.logits)
        return test.report().level

    for count, trials in ((50, 60), (200, 37), (1000, 2), (5000, 1)):
        print(
            f"clean, {count} images:",
            dict(Counter(level(pool, count) for _ in range(trials))),
            flush=True,
        )
    for name, kinds in CORRUPTIONS.items():
        shifts = [kind(severity=s) for kind in kinds * (2 // len(kinds)) for s in range(1, 6)]
        print(
            f"{name}, severities 1 to 5 twice:", *(level(pool, shift=s) for s in shifts), flush=True
        )
    groups = [rng.choice(held, size, replace=False) for size in (2, 3, 5, 10) * 4]
    unseen = (everything.take(np.isin(everything.labels["class"], group)) for group in groups)
    print("2, 3, 5 and 10 unseen classes, four times:", *map(level, unseen), flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), *sys.argv[1:])
