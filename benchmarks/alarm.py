"""The detector's false alarms, delays, dates and cost on real photos. It runs no model but to time.

    python benchmarks/alarm.py SOURCE... [--size 112] [--severity 5] [--per-class N] [--time]

A SOURCE is a folder with a subfolder for each class, or one with `train/` and `test/` or `val/`
of that kind. `--domains DIR...` names folders of the same classes from other domains.

Clean streams are the test images, shuffled anew for each pass; each class alone; and a video that
holds each image for 10 frames. A trial has 30 clean images, 100 shifted and 100 clean. The shifts
are the 15 corruptions, and those mixed image by image. Two more streams have all 15, one after
another and mixed. The noisy video has Gaussian noise on scenes of 10 frames.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image, ImageOps

from zoo.core import registry
from zoo.core.device import keep_freed_memory
from zoo_builtin.shifts.corruptions.noise import GaussianNoise
from zoo_builtin.shifts.video import Video
from zoo_builtin.stats.detector import CHUNK, SOURCE_IMAGES, Detector
from zoo_builtin.stats.pixel_reference import PixelReference, with_frames
from zoo_builtin.stats.pixel_statistics import pixel_statistics

CORRUPTIONS = [
    *("gaussian_noise", "shot_noise", "impulse_noise", "defocus_blur", "glass_blur", "motion_blur"),
    *("zoom_blur", "snow", "frost", "fog", "brightness", "contrast", "elastic_transform"),
    *("pixelate", "jpeg_compression"),
]
BEFORE = 30
SHIFTED = 100
TRIALS = 5
FRAMES = 10
SCENES = 200
MOST_TEST_IMAGES = 3000
FEWEST_OF_A_CLASS = 20
rng, generator = np.random.default_rng(0), torch.Generator().manual_seed(0)


def listed(folder):
    """Its files in random order."""
    return list(rng.permutation(sorted(folder.glob("*/*"))))


def read(files, size):
    images = [ImageOps.fit(Image.open(file).convert("RGB"), (size, size)) for file in files]
    return torch.tensor(np.stack(images)).permute(0, 3, 1, 2)


def labels_of(files):
    return np.array([file.parent.name for file in files])


def measured(images, *shifts):
    found = []
    for part in images.split(CHUNK):
        pixels = part / 255
        for shift in shifts:
            pixels = (255 * shift.alter(pixels, generator)).round().clamp(0, 255) / 255
        found.append(pixel_statistics(pixels))
    return np.concatenate(found)


def changes(reference, statistics):
    """For each change that it reports: the images seen by then, its date, and whether shifted."""
    detector, found = Detector(reference), []
    for place in range(len(statistics)):
        before = detector.since, detector.shifted
        detector.take(statistics[place : place + 1])
        if (detector.since, detector.shifted) != before:
            found.append((place + 1, detector.since, detector.shifted))
    return found


def alarms(reference, statistics):
    """How many shifted segments it reports."""
    seen = Detector(reference).take(statistics)
    return len(np.unique(seen.segment[seen.shifted]))


def first_after(found, start, length, shifted):
    """The delay and the error of the date, for a change at `start`. NaN if it was missed."""
    for seen, since, state in found:
        if start < seen <= start + length and state == shifted:
            return seen - start, abs(since - start)
    return np.nan, np.nan


def trial(reference, clean, shifted):
    clean = rng.permutation(clean)
    stream = [clean[:BEFORE], rng.permutation(shifted)[:SHIFTED], clean[BEFORE:][:SHIFTED]]
    found = changes(reference, np.concatenate(stream))
    onset = first_after(found, BEFORE, SHIFTED, True)
    return *onset, *first_after(found, BEFORE + SHIFTED, SHIFTED, False)


def summary(rows):
    """For (N, 2) delays and errors."""
    found = rows[~np.isnan(rows[:, 0])]
    if not len(found):
        return f"0 of {len(rows)}"
    delay, error = np.median(found, 0)
    exact = (found[:, 1] <= 2).mean()
    return (
        f"{len(found)} of {len(rows)}, median delay {delay:.0f} and error {error:.0f}, "
        f"{exact:.0%} dated within 2"
    )


def report_clean(reference, images, clean, labels, given):
    count = given.clean
    passes = np.concatenate([rng.permutation(clean) for _ in range(-(-count // len(clean)))])
    classes = [clean[labels == name] for name in np.unique(labels)]
    large = [own for own in classes if len(own) >= FEWEST_OF_A_CLASS]
    for folder in sorted(given.alone.iterdir()) if given.alone else ():
        large.append(measured(read(sorted(folder.iterdir()), given.size)))
    video = measured(images[:SCENES].repeat_interleave(FRAMES, 0), Video())
    print(
        f"  false alarms: {alarms(reference, passes[:count])} in {count} shuffled, "
        f"{alarms(reference, np.concatenate(classes))} in {len(clean)} sorted by class, "
        f"{sum(alarms(reference, own) > 0 for own in large)} of {len(large)} classes alone, "
        f"{alarms(reference, video)} in {len(video)} frames"
    )


def report_shifts(reference, clean, shifted):
    rows = {
        name: np.array([trial(reference, clean, own) for _ in range(TRIALS)])
        for name, own in shifted.items()
    }
    corruptions = np.concatenate([rows[name] for name in CORRUPTIONS])
    noticed = corruptions[~np.isnan(corruptions[:, 0])]
    print(f"  corruptions: {summary(corruptions[:, :2])}\n  returns: {summary(noticed[:, 2:])}")
    print("  delays:", *(f"{name} {np.median(rows[name][:, 0]):.0f}," for name in CORRUPTIONS))
    for name in list(shifted)[len(CORRUPTIONS) :]:
        print(f"  {name}: {summary(rows[name][:, :2])}")
    found = changes(reference, np.concatenate([shifted[name] for name in CORRUPTIONS]))
    starts = range(SHIFTED, SHIFTED * len(CORRUPTIONS), SHIFTED)
    further = np.array([first_after(found, start, SHIFTED, True) for start in starts])
    print(f"  further shifts: {summary(further)}; {len(found)} changes in all")
    seen = Detector(reference).take(rng.permutation(shifted["mixed"]))
    print(f"  mixed stream: {seen.shifted.mean():.0%} shifted, {len(set(seen.segment))} segments")


def report_cost(reference, images):
    """Interleaved, so that a busy machine slows both."""
    model = timm.create_model("resnet18").eval().to(memory_format=torch.channels_last)
    detector, seconds = Detector(reference), []
    for part in images.split(CHUNK):
        pixels, start = part / 255, time.process_time()
        detector.take(pixel_statistics(pixels))
        middle = time.process_time()
        with torch.inference_mode():
            model(pixels)
        seconds.append([middle - start, time.process_time() - middle])
    own, network = 1000 / CHUNK * np.median(seconds, 0)
    print(f"  {own:.2f} ms an image, {own / network:.1%} of a ResNet-18's {network:.1f}")


def report(folder, given):
    if (folder / "train").is_dir():
        train = listed(folder / "train")
        test = listed(next(folder / n for n in ("test", "val") if (folder / n).is_dir()))
    else:
        files = listed(folder)
        train, test = files[: len(files) // 2], files[len(files) // 2 :]
    if given.per_class:
        labels = labels_of(train)
        train = [
            f for n, f in enumerate(train) if (labels[:n] == labels[n]).sum() < given.per_class
        ]
    train, test = train[: given.source_images], test[:MOST_TEST_IMAGES]
    parts = [with_frames(part / 255, generator) for part in read(train, given.size).split(CHUNK)]
    reference = PixelReference.of(np.concatenate(parts, 1), labels_of(train)).stored()
    print(f"{folder}: {len(train)} source images of {len(set(labels_of(train)))} classes")
    if given.time:
        return report_cost(reference, read(test[: 3 * CHUNK], given.size))
    images = read(test, given.size)
    clean = measured(images)
    report_clean(reference, images, clean, labels_of(test), given)
    shifted = {}
    for name in CORRUPTIONS:
        shift = registry.find("shift", name).load()(severity=given.severity)
        shifted[name] = measured(images[rng.permutation(len(images))[:SHIFTED]], shift)
    shifted["mixed"] = np.concatenate(list(shifted.values()))
    frames = images[: SHIFTED // FRAMES].repeat_interleave(FRAMES, 0)
    video = measured(frames, Video(), GaussianNoise(severity=given.severity))
    print(f"  noisy video: noticed at frames {[one[0] for one in changes(reference, video)]}")
    for domain in given.domains:
        shifted[domain.name] = measured(read(listed(domain)[: 3 * SHIFTED], given.size))
    return report_shifts(reference, clean, shifted)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("sources", nargs="+", type=Path)
    parser.add_argument("--domains", nargs="+", type=Path, default=[])
    parser.add_argument("--alone", type=Path, help="More clean images, by class.")
    parser.add_argument("--size", type=int, default=112)
    parser.add_argument("--severity", type=int, default=5)
    parser.add_argument("--clean", type=int, default=50_000, help="Shuffled images a source.")
    parser.add_argument("--source-images", type=int, default=SOURCE_IMAGES)
    parser.add_argument("--per-class", type=int, help="At most this many source images a class.")
    parser.add_argument("--time", action="store_true", help="Measure only the cost.")
    given = parser.parse_args(arguments)
    keep_freed_memory()
    for folder in given.sources:
        report(folder, given)


if __name__ == "__main__":
    main()
