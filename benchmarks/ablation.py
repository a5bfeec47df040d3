"""`auto` with one part taken out at a time, on the development corruptions.

python benchmarks/ablation.py IMAGENETTE IMAGENET
"""

import sys
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import pandas as pd
import torch

from zoo.bench.runner.cell import Episode, play
from zoo.bench.runner.planning import planned
from zoo.bench.runner.run import Run
from zoo.core.device import keep_freed_memory
from zoo.core.progress import silence
from zoo.models.training.models import Models
from zoo_builtin.methods.auto import learner, objective, reweighting
from zoo_builtin.nn.losses import likelihood_ratio

RECIPES = Path(__file__).parent / "recipes"
VIT = "timm/vit_small_patch16_224.augreg_in21k_ft_in1k"
NOISY = "{{use: compose, name: {}, shifts: [{{{}}}, {{use: gaussian_noise, severity: {}}}]}}"
ORDERED = NOISY.format("ordered", "use: class_shift, tasks: 5", 5)
MILD = NOISY.format("mild", "use: subset, classes: 0.33", 1)
TEN_CLASSES = ["repeats=1", "images=384", "tuning=null"]
STREAMS = {
    "streams_resnet": [
        *TEN_CLASSES,
        "backbone={use: resnet18, precision: bfloat16}",
        f"shifts=[{{use: contrast, severity: 4}}, {ORDERED}, {MILD}]",
    ],
    "streams_dinov2": [*TEN_CLASSES, "backbone.precision=bfloat16", f"shifts={ORDERED}"],
    "streams_imagenet": [
        f"backbone.model={VIT}",
        "images=320",
        "shifts={use: defocus_blur, severity: 3}",
    ],
}


def without_distance(*arguments):
    fit = objective.compare(*arguments)
    return fit._replace(distance=0 * fit.distance)


def unweighted(self, logits, new_scene):
    return logits, ~new_scene


VARIANTS = {
    "auto": nullcontext(),
    "no distance": patch.object(learner, "compare", without_distance),
    "no self-training": patch.object(learner, "SELF_TRAINING", 0),
    "self-training not centred": patch.object(
        learner, "self_training_loss", lambda z: likelihood_ratio(z).mean()
    ),
    "no allowance for the mix": patch.object(objective, "mix_change", lambda *_: 0),
    "no coverage": patch.object(learner, "coverage", lambda _: 1),
    "no least surprise": patch.object(learner, "LEAST_SURPRISE", 0),
    "no correction": patch.object(learner.Learner, "correct", lambda *_: None),
    "no reweighting": patch.object(reweighting.Reweighting, "apply", unweighted),
}


def scores(recipe, overrides):
    plan = planned(RECIPES / f"{recipe}.yaml", overrides, smoke=False)
    run = Run(plan, torch.device("cpu"))
    models, episodes = Models(run.data, run.parts[plan.recipe.holdouts[0]], run.device), {}
    for cell in plan.cells:
        episode = episodes.setdefault(cell.shift.label, Episode(models.parts, cell))
        for name, change in (
            VARIANTS if cell.method.name == "auto" else {"static": nullcontext()}
        ).items():
            with change, play(cell, episode, models) as played:
                hits = played.predictions.classes["class"] == episode.stream.labels["class"]
            yield name, cell.shift.label, 100 * hits.mean()


if __name__ == "__main__":
    silence()
    keep_freed_memory()
    imagenette, imagenet = (f"data.root={Path(path).resolve()}" for path in sys.argv[1:])
    for recipe, overrides in STREAMS.items():
        root = imagenet if recipe == "streams_imagenet" else imagenette
        rows = scores(recipe, [root, "methods=[static, auto]", *overrides])
        table = pd.DataFrame(rows).pivot_table(2, 0, 1, sort=False)
        print(recipe, table.round(1).to_string(), sep="\n", flush=True)
