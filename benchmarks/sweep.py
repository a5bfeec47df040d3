"""One sweep of six methods, beside mariodoebler/test-time-adaptation.

python benchmarks/sweep.py products.zip TEST_TIME_ADAPTATION [MODEL] [IMAGES]

Both get the same ResNet-18, PNG files of fogged products, batches and cores. zoo's time is that of
`zoo.run`, with its report. The peer's is that of building each method once and of its loop, which
resets the method for each ordering. Neither includes importing torch and timm. With
OMP_NUM_THREADS=1 the seconds are CPU time, which other work on the machine disturbs less.

MODEL is a saved source model of the `robustness` recipe. Without it, one is trained. Fewer
IMAGES than 960 shrink EATA's source images in proportion.
"""

import os
import platform
import re
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
import torch
from torch.backends.cpu import get_cpu_capability
from torch.utils.data import DataLoader, Subset
from torchvision.datasets import ImageFolder
from torchvision.transforms import ToTensor

import zoo
from peers import Plain, benchmark_method, products, write_folder
from zoo.bench.store import RunFolder
from zoo.core.device import describe, keep_freed_memory

IMAGES = 960
FISHER_IMAGES = 2000
ORDERINGS = 3
LR = 2.5e-3
THEIRS = {
    "static": ("source", "Source"),
    "bn": ("norm", "BNTest"),
    "tent": ("tent", "Tent"),
    "eata": ("eata", "EATA"),
    "sar": ("sar", "SAR"),
    "roid": ("roid", "ROID"),
}
RECIPE = f"""
data: {{use: domain_folders, root: images, size: 64}}
holdout: {{use: leave_domain_out, domain: fog, test: 1}}
backbone: {{use: trained, file: model.safetensors}}
train: {{epochs: 0}}
shifts: [domain]
methods:
  - static
  - bn
  - {{use: tent, optimizer: nesterov, lr: {LR}}}
  - {{use: eata, optimizer: nesterov, lr: {LR}, similarity: 0.2}}
  - {{use: sar, lr: {LR}}}
  - {{use: roid, optimizer: nesterov, lr: {LR}}}
repeats: {ORDERINGS}
"""


def timed(owner, name, spent):
    """Add the time of each call to a list."""
    original = getattr(owner, name)

    def wrapped(*arguments, **options):
        began = time.perf_counter()
        result = original(*arguments, **options)
        spent.append(time.perf_counter() - began)
        return result

    setattr(owner, name, wrapped)


def ours(folder, out, fisher_images):
    began = time.perf_counter()
    overrides = [f"methods.eata.fisher_images={fisher_images}"]
    table = zoo.run(folder / "sweep.yaml", overrides, out=folder / out, device="cpu")
    return time.perf_counter() - began, table.groupby("method", sort=False).agg(
        {"seconds": "sum", "accuracy": "mean"}
    )


def theirs(checkout, folder, model, fisher_images):
    names = model.classes["class"]
    clean, fogged = (ImageFolder(folder / "images" / d, ToTensor()) for d in ("clean", "fog"))
    labels = torch.tensor([names.index(name) for name in fogged.classes])
    run = RunFolder(folder / "cold")
    cells = [cell["key"] for cell in run.manifest()["cells"] if cell["method"] == "static"]
    orders = [run.images(key) - len(clean) for key in cells]
    # zoo sorts whole paths, and torchvision each folder in turn.
    by_path = sorted(range(len(fogged)), key=lambda place: fogged.samples[place][0])
    source = DataLoader(Subset(clean, torch.randperm(len(clean))[:fisher_images]), 64)
    rows = {}
    for name, (file, kind) in THEIRS.items():
        began, right = time.perf_counter(), 0
        plain = Plain(model, torch.contiguous_format)
        method = benchmark_method(
            checkout, file, kind, plain, len(names), lr=LR, batch_size=64, source=source
        )
        for order in orders:
            method.reset()
            with torch.no_grad():
                for images, truth in DataLoader(Subset(fogged, [by_path[i] for i in order]), 64):
                    right += (method(images).argmax(1) == labels[truth]).sum().item()
        rows[name] = time.perf_counter() - began, right / sum(map(len, orders))
    return pd.DataFrame(rows, ["seconds", "accuracy"]).T


def processor():
    """Its name, on Linux, and the widest instructions that torch uses on it."""
    info = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", info.read_text()) if info.exists() else []
    return f"{names[0] if names else platform.processor()}, {get_cpu_capability()}"


def main(folder, archive, checkout, saved=None, images=IMAGES):
    fisher_images = FISHER_IMAGES * int(images) // IMAGES
    if torch.get_num_threads() == 1:  # The runner's clock too. Processes that decode count.
        time.perf_counter = lambda: time.process_time() + sum(os.times()[2:4])
    model, parts, fogged = products(archive, saved)
    zoo.save(model, folder / "model.safetensors")
    shuffled = parts.train.take(torch.randperm(len(parts.train)).numpy())
    write_folder(shuffled, folder / "images/clean", fisher_images + 500)
    write_folder(fogged, folder / "images/fog", int(images))
    (folder / "sweep.yaml").write_text(RECIPE)
    os.environ["ZOO_CACHE"] = str(folder / "cache")
    print(f"{processor()}; {describe(torch.device('cpu'))}; torch {torch.__version__}")
    keep_freed_memory()  # As `zoo run` does. It stays set, and so helps the peer too.
    cold, _ = ours(folder, "cold", fisher_images)
    peer = theirs(checkout, folder, model, fisher_images)
    passes = []
    for owner, names in (
        (zoo.Model, ("features", "classify")),
        (torch.autograd, ("backward", "grad")),
    ):
        for name in names:
            timed(owner, name, passes)
    warm, own = ours(folder, "warm", fisher_images)
    table = pd.concat({"peer": peer, "zoo": own}, axis=1)
    table["peer over zoo", "seconds"] = peer["seconds"] / own["seconds"]
    print(table.round(3).to_string())
    total = peer["seconds"].sum()
    print(
        f"peer {total:.0f} s; zoo cold {cold:.0f} s, {total / cold:.2f}x; "
        f"warm {warm:.0f} s, {total / warm:.2f}x"
    )
    print(f"Outside the warm run's forward and backward passes: {1 - sum(passes) / warm:.1%}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), *sys.argv[1:])
