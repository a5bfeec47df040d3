"""`zoo.predict` beside a tuned plain DataLoader loop, and again with its features cached.

python benchmarks/predict.py [--images ZIP] [--share 1.0] [--device cpu]

Both run timm's ResNet-18, with the same random weights, on the same JPEG files and with the same
resizing. The files are the photos in the zip, or else drawn noise, saved at each case's size.
The plain loop is channels-last under inference mode. Its batch size and workers are tuned on a
part of the files, and each side's figure is the best of two passes, taken in turns. zoo's includes
listing the files, copying and hashing the model, and filling an empty cache; the loop's includes
starting its workers. Neither includes imports or building the model.
"""

import argparse
import os
import shutil
import tempfile
import time
from itertools import cycle, islice, product
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import timm
import torch
from PIL import Image
from torch.utils.data import DataLoader, Subset
from torchvision import transforms
from torchvision.datasets import ImageFolder

import zoo
from zoo.core.device import keep_freed_memory
from zoo.core.progress import silence

CASES = [(64, (160, 120), 1536), (224, (500, 375), 256)]
"""The model's input size, the files' size, and how many there are."""
MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)
SUFFIXES = (".jpg", ".jpeg", ".png")
TARGET = 0.9


def write_photos(folder, archive, shape, count):
    (folder / "all").mkdir(parents=True)
    rng = np.random.default_rng(0)
    if archive:
        files = ZipFile(archive)
        names = [name for name in files.namelist() if name.lower().endswith(SUFFIXES)]
        images = (Image.open(files.open(name)).convert("RGB") for name in cycle(names))
    else:
        images = (
            Image.fromarray(rng.integers(0, 256, (24, 32, 3), np.uint8)) for _ in range(count)
        )
    for number, image in enumerate(islice(images, count)):
        # A photo that came twice would be served from the cache, so each gets its own spot.
        image = image.resize(shape, Image.Resampling.BICUBIC)
        image.paste(tuple(rng.integers(0, 256, 3).tolist()), (0, 0, 8, 8))
        image.save(folder / "all" / f"{number:06}.jpg", quality=90)


@torch.inference_mode()
def plain_loop(network, files, batch_size, workers, device):
    is_cuda = device.type == "cuda"
    loader = DataLoader(files, batch_size, num_workers=workers, pin_memory=is_cuda)
    with torch.autocast(device.type, torch.bfloat16, is_cuda and torch.cuda.is_bf16_supported()):
        answers = [
            network(x.to(device, non_blocking=True, memory_format=torch.channels_last))
            .softmax(1)
            .amax(1)
            for x, _ in loader
        ]
    return torch.cat(answers).tolist()


def timed(work, *arguments):
    began = time.perf_counter()
    result = work(*arguments)
    return time.perf_counter() - began, result


def measure(folder, size, device):
    torch.manual_seed(0)
    network = timm.create_model("resnet18", num_classes=10).eval()
    model = zoo.load(network, size=size, mean=MEAN, std=STD)
    network.to(device, memory_format=torch.channels_last)
    steps = [
        transforms.Resize((size, size), transforms.InterpolationMode.BICUBIC),
        transforms.ToTensor(),
        transforms.Normalize(MEAN, STD),
    ]
    files = ImageFolder(folder, transforms.Compose(steps))

    def predict():
        return [one.confidences["class"] for one in zoo.predict(model, folder, device=str(device))]

    part, cores = Subset(files, range(len(files) // 4)), len(os.sched_getaffinity(0))
    plain_loop(network, Subset(files, range(16)), 16, 0, device)
    best = min(
        product((16, 64) if device.type == "cpu" else (64, 256), sorted({0, cores // 2, cores})),
        key=lambda settings: timed(plain_loop, network, part, *settings, device)[0],
    )
    plain, cold, warm = [], [], []
    for _ in range(2):
        shutil.rmtree(zoo.cache_folder("features"))
        plain.append(timed(plain_loop, network, files, *best, device))
        cold.append(timed(predict))
        warm.append(timed(predict))
    np.testing.assert_allclose(cold[0][1], plain[0][1], atol=1e-4 if device.type == "cpu" else 0.02)
    assert warm[0][1] == cold[0][1]
    return best, [len(files) / min(seconds for seconds, _ in own) for own in (plain, cold, warm)]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--images", type=Path, help="A zip file of photos.")
    parser.add_argument("--share", type=float, default=1.0, help="Scales the number of images.")
    parser.add_argument("--device", type=torch.device, default="cpu")
    given = parser.parse_args()
    silence()
    keep_freed_memory()  # As the command does. The plain loop gains from it too.
    print(f"{given.device}, {torch.get_num_threads()} threads; images a second")
    print(f"| Input | Files | Plain loop | zoo | Ratio (target {TARGET}) | zoo, cached |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["ZOO_CACHE"] = f"{scratch}/cache"
        for size, shape, count in CASES:
            folder, count = Path(scratch, str(size)), max(round(count * given.share), 16)
            write_photos(folder, given.images, shape, count)
            (batch, workers), (plain, cold, warm) = measure(folder, size, given.device)
            print(
                f"| {size} px | {count:,} of {shape[0]} x {shape[1]} "
                f"| {plain:.1f} (batch {batch}, {workers} workers) "
                f"| {cold:.1f} | {cold / plain:.2f} | {warm:.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
