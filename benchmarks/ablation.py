"""`auto` with one part taken out at a time, on the development corruptions.

python benchmarks/ablation.py IMAGENETTE IMAGENET [MODEL...]

Each MODEL is a key of STREAMS. By default all of them run.
"""

import sys
from contextlib import ExitStack, contextmanager
from math import inf
from pathlib import Path
from unittest.mock import patch

import pandas as pd

from zoo.bench.runner.cell import Episode, play
from zoo.bench.runner.planning import planned
from zoo.bench.runner.run import Run
from zoo.core.device import find_device, keep_freed_memory
from zoo.core.progress import silence
from zoo.models.training.models import Models
from zoo_builtin.methods.auto import (
    affines,
    correction,
    equaliser,
    learner,
    method,
    objective,
    reweighting,
    units,
)
from zoo_builtin.nn.losses import likelihood_ratio

RECIPES = Path(__file__).parent / "recipes"
VIT = "timm/vit_small_patch16_224.augreg_in21k_ft_in1k"
NOISY = "{{use: compose, name: {}, shifts: [{{{}}}, {{use: gaussian_noise, severity: {}}}]}}"
ORDERED = NOISY.format("ordered", "use: class_shift, tasks: 5", 5)
MILD = NOISY.format("mild", "use: subset, classes: 0.33", 1)
NARROW = NOISY.format("narrow", "use: subset, classes: 0.2", 5)
THREE = ", ".join(
    f"{{use: {name}, severity: 3}}" for name in ("gaussian_noise", "defocus_blur", "fog")
)
TEN_CLASSES = ["repeats=1", "images=384", "tuning=null"]
STREAMS = {
    "resnet": [
        "streams_resnet",
        *TEN_CLASSES,
        f"shifts=[{{use: contrast, severity: 4}}, {ORDERED}, {MILD}, {NARROW}]",
    ],
    "resnet_imagenet": [
        "streams_imagenet",
        "backbone.precision=float32",
        "images=768",
        f"shifts={{use: sequence, images: divided, shifts: [{THREE}]}}",
    ],
    "vit_imagenet": [
        "streams_imagenet",
        f"backbone.model={VIT}",
        "backbone.precision=float32",
        "images=320",
        f"shifts={{use: mixed, shifts: [{THREE}]}}",
    ],
}
"""Each one's recipe, and its overrides."""


def without_distance(*arguments):
    fit = objective.compare(*arguments)
    return fit._replace(distance=0 * fit.distance)


def unweighted(self, logits, new_scene, blame):
    return logits, ~new_scene


VARIANTS = {
    "auto": [],
    "no correction": [(learner, "corrected_units", units.channel_means)],
    "no pooling": [(correction, "MEMORY", objective.WINDOW)],
    "no steps": [(affines.Affines, "descend", lambda *_: None)],
    "no distance": [(learner, "compare", without_distance)],
    "no self-training": [(learner, "SELF_TRAINING", 0)],
    "self-training not centred": [
        (learner, "self_training_loss", lambda z: likelihood_ratio(z).mean())
    ],
    "no allowance for the mix": [(own, "mix_change", lambda *_: 0) for own in (objective, learner)],
    "no coverage": [(learner, "coverage", lambda z: z.new_ones(()))],
    "no least surprise": [(learner, "LEAST_SURPRISE", 0)],
    "no filter": [(equaliser.Equaliser, "filter", lambda _: None)],
    "one filter for all": [(equaliser, "LEAST_SPREAD", inf)],
    "no hedge": [(method.Auto, "_hedged", lambda self, logits, *_: logits)],
    "no reweighting": [(reweighting.Reweighting, "apply", unweighted)],
    "no reference": [(method.Auto, "calibration", {})],
}
"""What each replaces."""


@contextmanager
def varied(name):
    """Meanwhile `auto` is this one of the VARIANTS."""
    with ExitStack() as stack:
        for change in VARIANTS[name]:
            stack.enter_context(patch.object(*change))
        yield


def scores(recipe, overrides):
    plan = planned(RECIPES / f"{recipe}.yaml", overrides, smoke=False)
    run = Run(plan, find_device())
    models, episodes = Models(run.data, run.parts[plan.recipe.holdouts[0]], run.device), {}
    for cell in plan.cells:
        episode = episodes.setdefault(cell.shift.label, Episode(models.parts, cell))
        is_auto = cell.method.name == "auto"
        for name in VARIANTS if is_auto else ["auto"]:
            with varied(name), play(cell, episode, models) as played:
                hits = played.predictions.classes["class"] == episode.stream.labels["class"]
            yield name if is_auto else "static", cell.shift.label, 100 * hits.mean()


if __name__ == "__main__":
    silence()
    keep_freed_memory()
    imagenette, imagenet = (f"data.root={Path(path).resolve()}" for path in sys.argv[1:3])
    for model in sys.argv[3:] or STREAMS:
        recipe, *overrides = STREAMS[model]
        root = imagenet if recipe == "streams_imagenet" else imagenette
        rows = scores(recipe, [root, "methods=[static, auto]", *overrides])
        table = pd.DataFrame(rows).pivot_table(2, 0, 1, sort=False)
        print(model, table.round(1).to_string(), sep="\n", flush=True)
