"""Kill one run at random moments, and compare it with an unbroken one.

python benchmarks/kills.py [KILLS] [SEED]

Each attempt is killed a random time after its first line of progress, so that no kill is spent
on imports. A run that finishes first is compared, and another begins with an empty cache.
"""

import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

from zoo.bench.store import RunFolder

RECIPE = """
data: {use: glyphs, size: 12, per_pair: 8}
holdout: seen_pairs
backbone: cnn5_bn
train: {epochs: 3, augment: [crop]}
shifts: [iid, fog, class_shift]
methods: [static, auto, eata, roid, {use: lstm, epochs: 2}, {use: finetune, epochs: 3}]
shots: 2
"""


def attempt(folder, seconds=None):
    """The run's seconds and last line of progress, and whether it finished."""
    command = [sys.executable, "-m", "zoo", "run", "../recipe.yaml", "--out", "out"]
    folder.mkdir(exist_ok=True)
    environment = os.environ | {"ZOO_CACHE": str(folder / "cache")}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, cwd=folder, env=environment, **pipes) as process:
        log, began = process.stdout.readline(), time.perf_counter()
        try:
            process.wait(seconds)
        except subprocess.TimeoutExpired:
            process.kill()
        log += process.stdout.read()
    assert process.returncode <= 0, log
    return time.perf_counter() - began, log.splitlines()[-1], process.returncode == 0


def cells(folder):
    return {path.stem: path.stat().st_mtime_ns for path in folder.glob("out/cells/*.npz")}


def compare(folder, unbroken):
    runs = [RunFolder(one / "out") for one in (folder, unbroken)]
    for key in cells(unbroken):
        np.testing.assert_equal(*(run.arrays(key, "prediction/") for run in runs))
    tables = (pd.read_csv(run.path / "results.csv") for run in runs)
    pd.testing.assert_frame_equal(*(t.drop(columns=["seconds", "memory_mb"]) for t in tables))


def main(scratch, kills=20, seed=0):
    (scratch / "recipe.yaml").write_text(RECIPE)
    whole, _, _ = attempt(scratch / "unbroken")
    rng, moments, runs = random.Random(seed), Counter(), 0
    while moments.total() < int(kills):
        folder = scratch / str(runs)
        before = cells(folder)
        _, line, finished = attempt(folder, rng.uniform(0, whole / 4))
        assert before.items() <= cells(folder).items(), "A finished cell was lost or made again."
        if finished:
            compare(folder, scratch / "unbroken")
            runs += 1
        else:
            moments[line.split()[0] if line.strip() else "Report"] += 1
    attempt(scratch / str(runs))
    compare(scratch / str(runs), scratch / "unbroken")
    print(f"{kills} kills, by the last word of progress: {dict(moments)}")
    print(f"All {runs + 1} runs equal the unbroken one, prediction by prediction.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), *sys.argv[1:])
