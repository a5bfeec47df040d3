"""The drift alarm's false alarms, and its delays in noticing a shift and the return.

python benchmarks/alarm.py --imagenette ZIP --pacs ZIP --products ZIP [--clean 8000]

Each dataset, and each of PACS's domains, is a source in turn, at 84 px. Its clean stream is its
test images, shuffled anew for each pass, and its video holds them for 10 frames each. A trial has
30 clean images, 50 shifted ones and 50 clean ones. The shifts are the 15 corruptions at severity
3, and PACS's other domains.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
import yaml

from zoo import Labelled, Source
from zoo.bench.runner.cell import Episode
from zoo.bench.runner.planning import planned
from zoo.bench.runner.run import Run
from zoo.core.progress import silence
from zoo.data.batches import unlabelled
from zoo.data.splits import draw
from zoo_builtin.monitors.drift_alarm import REFERENCE_IMAGES, DriftAlarm
from zoo_builtin.shifts.video import Video

CORRUPTIONS = [
    *("gaussian_noise", "shot_noise", "impulse_noise", "defocus_blur", "glass_blur", "motion_blur"),
    *("zoom_blur", "snow", "frost", "fog", "brightness", "contrast", "elastic_transform"),
    *("pixelate", "jpeg_compression"),
]
DOMAINS = ["art_painting", "cartoon", "photo", "sketch"]
BEFORE = 30
WITHIN = 50
SHIFTED_IMAGES = 160


class Pixels:
    """The part of a `Batch` that the alarm reads."""

    def __init__(self, images):
        self.images = images

    def __len__(self):
        return len(self.images)


def images_of(data, holdout, shifts):
    """The source, its clean test images, and some of those under each shift."""
    recipe = {"data": data | {"size": 84}, "holdout": holdout, "shifts": ["iid", *shifts]}
    recipe |= {"backbone": "cnn5", "methods": ["static"]}
    with TemporaryDirectory() as folder:
        (path := Path(folder, "alarm.yaml")).write_text(yaml.safe_dump(recipe))
        plan = planned(path, smoke=False)
    parts = Run(plan, torch.device("cpu")).parts[plan.cells[0].model.holdout]
    train = draw(parts.train, None, "source")
    labels = {"class": torch.as_tensor(train.labels["class"])}
    source = Labelled(unlabelled(train, None), labels)
    clean, *others = (unlabelled(Episode(parts, cell).stream, None) for cell in plan.cells)
    shifted = {s["name"]: o[:SHIFTED_IMAGES].images for s, o in zip(shifts, others, strict=True)}
    return source, clean.images, shifted


def sources(given):
    corruptions = [{"use": name, "name": name, "severity": 3} for name in CORRUPTIONS]
    for name, kind in (("imagenette", "folder"), ("products", "pair_folders")):
        if root := getattr(given, name):
            yield name, images_of({"use": kind, "root": root}, "seen_pairs", corruptions)
    for domain in DOMAINS if given.pacs else ():
        others = [{"use": "domain", "folder": d, "name": d} for d in DOMAINS if d != domain]
        data = {"use": "domain_folders", "root": given.pacs}
        shifts = others + (corruptions if domain == "photo" else [])
        yield domain, images_of(data, {"use": "single_domain", "domain": domain}, shifts)


def false_alarms(alarm, clean, count, frames):
    generator, alarms = torch.Generator().manual_seed(0), 0
    passes = -(-count // frames // len(clean))
    order = torch.cat([torch.randperm(len(clean), generator=generator) for _ in range(passes)])
    for part in order.repeat_interleave(frames)[:count].split(16):
        images, was_shifted = clean[part], alarm.is_shifted
        if frames > 1:
            images = (255 * Video().alter(images, generator)).round().clamp(0, 255) / 255
        alarm.observe(Pixels(images), {})
        alarms += alarm.is_shifted and not was_shifted
    return alarms


def delay(alarm, images, until_shifted):
    """After how many images its state was the wanted one, or None."""
    found = None
    for first in range(0, WITHIN, 2):
        alarm.observe(Pixels(images[first : first + 2]), {})
        if found is None and alarm.is_shifted == until_shifted:
            found = first + 2
            if not until_shifted:
                break
    return found


def trial(alarm, clean, shifted):
    clean, shifted = (
        clean[torch.randperm(len(clean))[: BEFORE + WITHIN]],
        shifted[torch.randperm(len(shifted))],
    )
    alarm.observe(Pixels(clean[:BEFORE]), {})
    onset = None if alarm.is_shifted else delay(alarm, shifted, True)
    return onset, delay(alarm, clean[BEFORE:], False) if onset and alarm.is_shifted else None


def summary(delays):
    found = [one for one in delays if one]
    return f"{len(found)} of {len(delays)} (median {np.median(found or [np.nan]):.0f})"


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    for name in ("imagenette", "pacs", "products"):
        parser.add_argument(f"--{name}", type=lambda path: str(Path(path).resolve()))
    parser.add_argument("--clean", type=int, default=8000, help="Stills, and frames, a source.")
    parser.add_argument("--trials", type=int, default=4, help="For each corruption.")
    parser.add_argument("--source-images", type=int, default=REFERENCE_IMAGES)
    given = parser.parse_args()
    silence()
    torch.manual_seed(0)
    for name, (source, clean, shifted) in sources(given):
        source = source[: given.source_images]
        stored = DriftAlarm().calibrate(None, Source(source, source))
        alarms = [
            false_alarms(DriftAlarm().begin(None, stored), clean, given.clean, frames)
            for frames in (1, 10)
        ]
        print(f"{name}: {len(clean)} test images; false alarms in stills, in video: {alarms}")
        for title, names, count in (
            ("corruptions", CORRUPTIONS, given.trials),
            ("domains", DOMAINS, 3 * given.trials),
        ):
            cases = [shift for shift in names if shift in shifted for _ in range(count)]
            if cases:
                runs = [trial(DriftAlarm().begin(None, stored), clean, shifted[s]) for s in cases]
                onsets, returns = zip(*runs, strict=True)
                missed = [s for s, run in zip(cases, runs, strict=True) if not all(run)]
                print(f"  {title}: {summary(onsets)}, return {summary(returns)} {missed or ''}")


if __name__ == "__main__":
    main()
