"""Start-up, shared features, training speed and scaling.

python benchmarks/spine.py PRODUCTS_ZIP [list] [plan] [orderings] [training] [scaling] [full]

`orderings` trains the source model of products_continual, unless it is in the cache.
`scaling` and `full` read memory from /proc, so they need Linux. `full` needs 11 GB of disk.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from copy import deepcopy
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from zipfile import ZipFile

ZOO = [sys.executable, "-m", "zoo"]
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


def measure(*arguments, **environment):
    """A command's seconds, and its peak resident and peak unmapped (private) memory in MB."""
    began, peaks = time.perf_counter(), {"VmHWM": 0, "RssAnon": 0}
    process = subprocess.Popen([*ZOO, *map(str, arguments)], env=os.environ | environment, **QUIET)
    status = Path(f"/proc/{process.pid}/status")
    while process.poll() is None:
        for line in status.read_text().splitlines() if status.exists() else ():
            name, _, value = line.partition(":")
            if name in peaks:
                peaks[name] = max(peaks[name], int(value.split()[0]) / 1000)
        time.sleep(0.01)
    assert process.returncode == 0, arguments
    return time.perf_counter() - began, *peaks.values()


def listing(products, scratch):
    print(f"zoo list: {statistics.median(measure('list')[0] for _ in range(9)):.2f} s")


def planning(products, scratch):
    """From the command's start to its list of cells, beside the import of torch alone."""
    for repeats in (1, 2500):
        overrides = ["shifts=[iid, fog]", "methods=[static, tent]", f"repeats={repeats}"]
        times = (measure("run", "quickstart", *overrides, "--dry-run")[0] for _ in range(3))
        print(f"{4 * repeats:,} cells: {statistics.median(times):.2f} s")
    began = time.perf_counter()
    subprocess.run([sys.executable, "-c", "import torch"], check=True)
    print(f"import torch: {time.perf_counter() - began:.2f} s")


def orderings(products, scratch):
    import pandas as pd

    common = ["products_continual", f"data.root={products}", "holdout=seen_pairs", "methods=static"]
    swept = "tasks: 6, occurrences: {sweep: [1, 2, 5, 10, 20]}"
    many = f"shifts=[iid, {{use: class_shift, {swept}}}, {{use: class_attribute_shift, {swept}}}]"
    runs = {"warm": ["shifts=iid"], "1": ["shifts=iid"], "55": [many, "repeats=5"]}
    for name, overrides in runs.items():
        seconds, *_ = measure("run", *common, *overrides, "--out", scratch / name)
        cells = pd.read_csv(scratch / name / "results.csv").query("head == 'class'")["seconds"]
        if name != "warm":
            print(f"{name} orderings: {seconds:.1f} s in all, {cells.sum():.1f} s in cells")


def training(products, scratch, steps=12, rounds=4):
    """Epochs of the trainer and of a bare loop in turn, on a slice of the products."""
    import numpy as np
    import torch

    from zoo import Model, Task
    from zoo.bench.planner import plan
    from zoo.bench.recipe.bundled import locate
    from zoo.bench.recipe.load import load
    from zoo.bench.runner.run import Run
    from zoo.core.device import find_device, keep_freed_memory
    from zoo.data.activations import Activations
    from zoo.models.training.trainer import Trainer

    keep_freed_memory()
    device = find_device()
    recipe = load(locate("products_continual"), [f"data.root={products}", "methods=static"])
    run = Run(plan(recipe), device)
    parts = run.parts[recipe.holdouts[0]]
    parts = replace(parts, train=parts.train.take(np.arange(64 * steps)))
    model = Model(replace(recipe.backbones[0].component, pretrained=False), 64, parts.train.classes)
    model.to(device, memory_format=torch.channels_last)
    bare, trainer = (
        deepcopy(model),
        Trainer(Activations(model), recipe.trainings[0].component, parts, 0),
    )
    optimizer = torch.optim.AdamW(bare.parameters(), fused=True)
    images = parts.train._images.read(np.arange(64 * steps)).split(64)
    labels = {h: torch.tensor(c, device=device).split(64) for h, c in parts.train.labels.items()}

    def bare_epoch():
        for step, x in enumerate(images):
            logits = bare(x)
            loss = sum(
                torch.nn.functional.cross_entropy(logits[h], labels[h][step]) for h in labels
            )
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        loss.item()

    def zoo_epoch():
        trainer.train_epoch(0, task)

    times = {bare_epoch: [], zoo_epoch: []}
    with Task("Timing", 0) as task:
        for _ in range(rounds + 1):
            for epoch, taken in times.items():
                began = time.perf_counter()
                epoch()
                taken.append(time.perf_counter() - began)
    plain, ours = (64 * steps / statistics.median(taken[1:]) for taken in times.values())
    print(f"training: {ours:.0f} images/s, bare loop {plain:.0f}, {ours / plain:.0%}")


def scaling(products, scratch):
    """A whole cold run at 1 and 10 times the images, with a small network to keep it short."""
    for copies in (1, 10):
        root, cache = scratch / f"{copies}.zip", scratch / f"cache{copies}"
        with ZipFile(products) as source, ZipFile(root, "w") as larger:
            for name in source.namelist():
                content = source.read(name)
                for copy in range(copies):
                    larger.writestr(name.replace(".jpg", f"-{copy}.jpg"), content)
        seconds, resident, private = measure(
            *("run", "products_continual", f"data.root={root}", "holdout=seen_pairs"),
            *("backbone={use: timm, model: test_resnet, pretrained: false}", "data.size=32"),
            *("train.epochs=1", "shifts=iid", "methods=static", "--out", scratch / f"x{copies}"),
            ZOO_CACHE=str(cache),
        )
        mapped = sum(path.stat().st_size for path in cache.rglob("*.u8")) / 1e6
        print(
            f"{copies}x images: {seconds:.0f} s, {resident:.0f} MB resident, "
            f"{private:.0f} MB private, {mapped:.0f} MB cache"
        )


def full(products, scratch, count=63_440):
    """MIT-States' numbers of images, classes and attributes at 224 px, with a tiny network."""
    from PIL import Image

    root, cache, photos = scratch / "full.zip", scratch / "cache", []
    with ZipFile(products) as source, ZipFile(root, "w") as larger:
        for name in [name for name in source.namelist() if name.endswith(".jpg")][:1000]:
            Image.open(source.open(name)).resize((256, 256)).save(jpeg := BytesIO(), "jpeg")
            photos.append(jpeg.getvalue())
        for place in range(count):
            pair = f"a{(place % 245 + place // 245 % 8) % 115} c{place % 245}"
            larger.writestr(f"images/{pair}/{place}.jpg", photos[place % len(photos)])
    seconds, resident, private = measure(
        *("run", "mitstates_continual", f"data.root={root}", "holdout=seen_pairs"),
        "backbone={use: timm, model: test_resnet, pretrained: false}",
        *("train={epochs: 1, frozen: true}", "methods=[static, prior_filter]"),
        *("--out", scratch / "full"),
        ZOO_CACHE=str(cache),
    )
    disk = [sum(p.stat().st_size for p in f.rglob("*")) / 1e6 for f in (cache, scratch / "full")]
    print(
        f"{count:,} images: {seconds:.0f} s, {resident:.0f} MB resident, "
        f"{private:.0f} MB private, {disk[0]:.0f} MB cache, {disk[1]:.0f} MB results"
    )


if __name__ == "__main__":
    every = {"list": listing, "plan": planning, "orderings": orderings, "training": training}
    every |= {"scaling": scaling, "full": full}
    with tempfile.TemporaryDirectory() as folder:
        for name in sys.argv[2:] or every:
            every[name](Path(sys.argv[1]).resolve(), Path(folder))
