"""The detector's false alarms, delays, dates and cost, on real photos and a model's answers.

    python benchmarks/alarm.py MODEL SOURCE [--size N] [--severities 2 5] [--domains DIR...]

SOURCE is a folder with a subfolder for each class, or one with `train/` and `test/` or `val/` of
that kind. `--domains` names folders of the same classes from other domains. Each figure is given
for the whole source, and for 2 images a class.

Clean streams are the test images, shuffled anew for each pass; sorted by class; each class alone;
and a video that holds each image for 10 frames. A trial has 30 clean images, 100 shifted and 100
clean. The shifts are the 15 corruptions, and those mixed image by image. Two more streams have all
15, one after another and mixed.
"""

import argparse
import time
from itertools import product
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps

import zoo
from zoo.core import registry
from zoo.core.device import keep_freed_memory
from zoo.data.folders import rank_in_class
from zoo.engine.preparation import frozen_copy
from zoo_builtin.shifts.video import Video
from zoo_builtin.stats.detector import CHUNK, SOURCE_IMAGES, Detector
from zoo_builtin.stats.pixel_reference import FEW_IMAGES, PixelReference, of_crops, with_frames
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
SCENES = 80
FEWEST_OF_A_CLASS = 20
rng, generator = np.random.default_rng(0), torch.Generator().manual_seed(0)


def listed(folder):
    """Its files in random order."""
    return list(rng.permutation(sorted(folder.glob("*/*"))))


def read(files, size):
    images = [ImageOps.fit(Image.open(file).convert("RGB"), (size, size)) for file in files]
    return torch.tensor(np.stack(images)).permute(0, 3, 1, 2)


def labels_of(files):
    """A folder of the shop photos is named `<colour> <class>`."""
    return np.array([file.parent.name.split(" ", 1)[-1] for file in files])


@torch.inference_mode()
def measured(model, images, *shifts):
    """A row for each image: its statistics, and last the model's answer."""
    found = []
    for part in images.split(CHUNK):
        pixels = part / 255
        for shift in shifts:
            pixels = (255 * shift.alter(pixels, generator)).round().clamp(0, 255) / 255
        found.append(np.c_[pixel_statistics(pixels), model(pixels)["class"].argmax(1).numpy()])
    return np.concatenate(found)


class Followed(Detector):
    """After a stream. What it finds does not depend on the batches, so it gets all at once."""

    def __init__(self, reference, rows):
        super().__init__(reference)
        self.found = []
        """For each change that it reported: the images seen by then, its date, and if shifted."""
        self.seen = self.take(rows[:, :-1], rows[:, -1].astype(int))

    def _extend(self, statistics, answers, places):
        taken, is_cut = super()._extend(statistics, answers, places)
        if is_cut:
            self.found.append((places[taken - 1] + 1, self.since, self.shifted))
        return taken, is_cut


def changes(reference, rows):
    return Followed(reference, rows).found


def alarms(reference, rows):
    return sum(shifted for _, _, shifted in changes(reference, rows))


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


def report_clean(reference, found, count):
    clean, labels, video = found["clean"], found["test labels"], found["video"]
    passes = np.concatenate([rng.permutation(clean) for _ in range(-(-count // len(clean)))])
    classes = [clean[labels == name] for name in np.unique(labels)]
    large = [own for own in classes if len(own) >= FEWEST_OF_A_CLASS] + of_kind(found, "alone")[1]
    print(
        f"  false alarms: {alarms(reference, passes[:count])} in {count} shuffled, "
        f"{alarms(reference, np.concatenate(classes))} in {len(clean)} sorted by class, "
        f"{sum(alarms(reference, own) > 0 for own in large)} of {len(large)} classes alone, "
        f"{alarms(reference, video)} in {len(video)} frames"
    )


def trials(reference, clean, shifted):
    return np.array([trial(reference, clean, shifted) for _ in range(TRIALS)])


def report_corruptions(reference, clean, corrupted):
    rows = [trials(reference, clean, own) for own in corrupted]
    every = np.concatenate(rows)
    missed = [
        name for name, own in zip(CORRUPTIONS, rows, strict=True) if np.isnan(own[:, 0]).any()
    ]
    print(f"    corruptions: {summary(every[:, :2])}; missed at times: {', '.join(missed)}")
    print(f"    returns: {summary(every[~np.isnan(every[:, 0]), 2:])}")
    stream = np.concatenate(corrupted)
    found = changes(reference, stream)
    starts = range(SHIFTED, len(stream), SHIFTED)
    further = np.array([first_after(found, start, SHIFTED, True) for start in starts])
    returns = sum(not shifted for _, _, shifted in found)
    print(f"    further shifts: {summary(further)}; {returns} false returns")
    print(f"    mixed: {summary(trials(reference, clean, stream)[:, :2])}")
    seen = Followed(reference, rng.permutation(stream)).seen
    print(f"    mixed stream: {seen.shifted.mean():.0%} shifted, {len(set(seen.segment))} segments")


@torch.inference_mode()
def report_cost(reference, model, images, size):
    """Interleaved, so that a busy machine slows both. The detector's memory is full."""
    detector, seconds = Detector(reference), []
    detector.take(pixel_statistics(images / 255), np.arange(len(images)))
    for part in images.flip(3).split(size)[:20]:
        pixels, start = part / 255, time.process_time()
        answers = model(pixels)["class"].argmax(1).numpy()
        middle = time.process_time()
        detector.take(pixel_statistics(pixels), answers)
        seconds.append([middle - start, time.process_time() - middle])
    network, own = 1000 / size * np.median(seconds, 0)
    print(f"batches of {size}: {own:.2f} ms an image, {own / network:.1%} of {network:.1f}")


def measure(model, given):
    """All that the reports read."""
    folder, size = given.source, model.size
    if (folder / "train").is_dir():
        train = listed(folder / "train")
        test = listed(next(folder / n for n in ("test", "val") if (folder / n).is_dir()))
    else:
        files = listed(folder)
        train, test = files[: len(files) // 2], files[len(files) // 2 :]
    train, test = train[:SOURCE_IMAGES], test[: given.test_images]
    parts = [with_frames(part / 255, generator) for part in read(train, size).split(CHUNK)]
    images = read(test, size)
    found = {
        "source": np.concatenate(parts, 1),
        "labels": labels_of(train),
        "clean": measured(model, images),
        "test labels": labels_of(test),
        "video": measured(model, images[:SCENES].repeat_interleave(FRAMES, 0), Video()),
    }
    if len(few := np.array(train)[first_two(found["labels"])]) < FEW_IMAGES:
        found["crops"] = of_crops(read(few, size) / 255, generator)
    for severity, name in product(given.severities, CORRUPTIONS):
        shift = registry.find("shift", name).load()(severity=severity)
        drawn = images[rng.permutation(len(images))[:SHIFTED]]
        found[f"{severity}:{name}"] = measured(model, drawn, shift)
    for domain in given.domains:
        found[f"domain:{domain.name}"] = measured(model, read(listed(domain)[: 2 * SHIFTED], size))
    for one in sorted(given.alone.iterdir()) if given.alone else ():
        found[f"alone:{one.name}"] = measured(model, read(sorted(one.iterdir())[:SHIFTED], size))
    reference = PixelReference.of(found["source"], found["labels"]).stored()
    for batch in (CHUNK, 1):
        report_cost(reference, model, images[: 4 * CHUNK], batch)
    return found


def first_two(labels):
    return rank_in_class(np.unique(labels, return_inverse=True)[1]) < 2


def of_kind(found, kind):
    names = [name for name in found if name.startswith(f"{kind}:")]
    return [name.partition(":")[2] for name in names], [found[name] for name in names]


def report(found, given):
    labels, clean = found["labels"], found["clean"]
    for kept, crops in ((slice(None), None), (first_two(labels), found.get("crops"))):
        reference = PixelReference.of(found["source"][:, kept], labels[kept], crops).stored()
        print(f"{len(labels[kept])} source images of {len(set(labels))} classes")
        report_clean(reference, found, given.clean)
        for name, rows in zip(*of_kind(found, "domain"), strict=True):
            print(f"  {name}: {summary(trials(reference, clean, rows)[:, :2])}")
        for severity in given.severities:
            print(f"  severity {severity}")
            report_corruptions(reference, clean, of_kind(found, severity)[1])


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("model")
    parser.add_argument("source", type=Path)
    parser.add_argument("--domains", nargs="+", type=Path, default=[])
    parser.add_argument("--alone", type=Path, help="More clean images, by class.")
    parser.add_argument("--size", type=int, help="By default the model's own.")
    parser.add_argument("--severities", nargs="+", type=int, default=[2, 5])
    parser.add_argument("--clean", type=int, default=50_000, help="The shuffled stream's length.")
    parser.add_argument("--test-images", type=int, default=3000)
    parser.add_argument("--keep", type=Path, help="A .npz file that keeps the measurements.")
    given = parser.parse_args(arguments)
    keep_freed_memory()
    if given.keep and given.keep.exists():
        found = dict(np.load(given.keep))
    else:
        found = measure(frozen_copy(zoo.load(given.model, size=given.size), "cpu").model, given)
        if given.keep:
            np.savez(given.keep, **found)
    report(found, given)


if __name__ == "__main__":
    main()
