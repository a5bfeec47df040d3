"""`auto` with one part taken out at a time, on the development streams.

python benchmarks/ablation.py IMAGENETTE PACS

The corrupted streams are of Imagenette's validation images. The folders are PACS's photos and
sketches, for a model of its cartoons. See "Blind streams" in docs/auto.md.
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
from zoo_builtin.methods.auto import class_means, correction, rehearsal, whole_target

RECIPES = Path(__file__).parent / "recipes"
STREAMS = [
    "split=validation",
    "repeats=1",
    "methods=[static, auto]",
    "shifts=[&noise {use: gaussian_noise, name: noise, severity: 5}, "
    "{use: compose, name: ordered, shifts: [{use: class_shift, tasks: 5}, *noise]}, "
    "{use: compose, name: third, shifts: [{use: subset, classes: 0.33}, *noise]}]",
]
FOLDERS = [
    "holdout={use: single_domain, domain: cartoon}",
    "methods=[static, {use: auto, whole_target: true}]",
    "shifts={use: domain, folder: {sweep: [photo, sketch]}}",
]


def no_change(self, head, layer):
    return torch.zeros_like(layer.weight), torch.zeros_like(layer.bias), 0


BOTH = {
    "auto": nullcontext(),
    "always takes most classes to show": patch.object(
        class_means.ClassMeans, "breadth", lambda *_: 1
    ),
    "never does": patch.object(class_means.ClassMeans, "breadth", lambda *_: 0),
    "no other mix": patch.object(correction.Correction, "_penalty", lambda *_: 30),
}
VARIANTS = {
    "resnet": BOTH | {"no training": patch.object(whole_target, "_can_train", lambda *_: False)},
    "dinov2": BOTH
    | {
        "no other mix": patch.object(correction.Correction, "penalty", 30),
        "no rehearsal": patch.object(rehearsal.Rehearsal, "change", no_change),
        "no clusters": patch.object(class_means, "IMAGES_A_CLUSTER", 10**9),
    },
}


def scores(recipe, overrides, variants):
    plan = planned(RECIPES / f"{recipe}.yaml", [*overrides, "tuning=null"], smoke=False)
    run = Run(plan, torch.device("cpu"))
    models, episodes = Models(run.data, run.parts[plan.recipe.holdouts[0]], run.device), {}
    for cell in plan.cells:
        episode = episodes.setdefault(cell.shift.label, Episode(models.parts, cell))
        for name, change in (
            variants if cell.method.name == "auto" else {"static": BOTH["auto"]}
        ).items():
            with change, play(cell, episode, models) as played:
                hits = played.predictions.classes["class"] == episode.stream.labels["class"]
            yield name, cell.shift.label, 100 * hits.mean()


if __name__ == "__main__":
    silence()
    keep_freed_memory()
    imagenette, pacs = (f"data.root={Path(path).resolve()}" for path in sys.argv[1:])
    for model, variants in VARIANTS.items():
        rows = [
            *scores(f"streams_{model}", [imagenette, *STREAMS], variants),
            *scores(f"domains_{model}", [pacs, *FOLDERS], variants),
        ]
        table = pd.DataFrame(rows).pivot_table(2, 0, 1, sort=False)
        print(model, table.round(1).to_string(), sep="\n", flush=True)
