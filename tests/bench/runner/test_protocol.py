"""What keeps a comparison fair: ranges of pixels, moments of prediction, and resets."""

from pathlib import Path

import torch

from zoo import Training
from zoo.bench.store import RunFolder
from zoo.core import registry
from zoo.models.training import trainer
from zoo_builtin.shifts.corruptions.noise import GaussianNoise


def test_augmentations_and_corruptions_get_images_before_normalisation(run, own_cache, monkeypatch):
    ranges = {}

    def watch(owner, name, place):
        original = getattr(owner, name)

        def watched(*arguments):
            ranges.setdefault(name, []).append(torch.stack(arguments[place].aminmax()))
            return original(*arguments)

        monkeypatch.setattr(owner, name, watched)

    watch(trainer, "augment", 0)
    watch(Training, "loss", 2)
    watch(GaussianNoise, "alter", 1)
    run("train.epochs=1", "train.augment=[flip, crop]", "shifts=[gaussian_noise]")
    for found in (torch.stack(ranges[name]) for name in ("augment", "loss", "alter")):
        assert found.min() == 0 and 0.8 < found.max() <= 1


# For each method that learns from the stream: options under which it updates on every batch,
# and two values of one that governs only the update.
UPDATES = {
    "tent": ("", "lr", [1e-6, 0.1]),
    "eata": ("margin: 1, similarity: 9, fisher_images: 32,", "lr", [1e-6, 0.1]),
    "rdumb": ("margin: 1, similarity: 9,", "lr", [1e-6, 0.1]),
    "sar": ("margin: 1,", "lr", [1e-6, 0.1]),
    "deyo": ("margin: 1, difference: -1,", "lr", [1e-6, 0.1]),
    "roid": ("", "lr", [1e-6, 0.1]),
    "cotta": ("augmentations: 2,", "lr", [1e-6, 0.1]),
    "rotta": ("capacity: 8,", "lr", [1e-6, 0.1]),
    "flh_ftl": ("", "rate", [1e-6, 1e3]),
    "ttt": ("epochs: 1,", "lr", [1e-6, 0.1]),
    "t3a": ("", "supports", [1, 100]),
    "prior_filter": ("", "hazard", [1e-6, 0.4]),
    "auto": ("", "hazard", [1e-6, 0.4]),
}


def test_each_method_that_learns_from_the_stream_predicts_when_it_says(run):
    """A batch's own update can move its confidences only if the method predicts after it."""
    entries = [
        f"{{use: {name}, {fixed} {option}: {{sweep: {values}}}}}"
        for name, (fixed, option, values) in UPDATES.items()
    ]
    run(f"methods=[{', '.join(entries)}]", "shifts={use: class_shift, tasks: 5}", "batch_size=24")
    folder = RunFolder(Path("out"))
    keys = [cell["key"] for cell in folder.manifest()["cells"]]
    observed = {}
    for name, pair in zip(UPDATES, zip(keys[::2], keys[1::2], strict=True), strict=True):
        one, other = (folder.arrays(key, "confidence/")["class"] for key in pair)
        moved = one != other
        observed[name] = "after" if moved[:24].any() else "before" if moved.any() else "never"
    assert observed == {name: registry.find("method", name).load().predicts for name in UPDATES}


def test_a_continual_stream_and_its_shifts_alone_are_separate_cells(run):
    continual = "{use: sequence, name: continual, shifts: [inverse, stripe]}"
    table = run(f"shifts=[inverse, stripe, {continual}]", "methods=[tent]")
    counts = table.query("head == 'class'").set_index("shift")["n"]
    assert counts.to_dict() == {"inverse": 94, "stripe": 94, "continual": 188}
