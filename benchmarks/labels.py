"""How tight and true the interval from 50 labels is, and what `refit` makes of 20.

    python benchmarks/labels.py DIR development|report before|after|refit [PATTERN]

DIR is what `pairs.py` wrote, and PATTERN is a regular expression that picks pairs by their names.
`before` and `after` grade the model before and after `zoo adapt`. Each pair's outputs are kept in
DIR/results/labels, so it resumes. The tables are of all that are there.
"""

import json
import re
import sys
from copy import deepcopy
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import zoo
from pairs import pairs
from zoo.core.defaults import ESTIMATOR
from zoo.core.device import keep_freed_memory
from zoo.core.progress import silence
from zoo.engine.monitoring import report_on
from zoo.engine.preparation import parse_component
from zoo.engine.scoring.intervals import Interval, wilson
from zoo.engine.scoring.sampled import Draw, sampled_accuracy
from zoo.field.inspection import Inspection
from zoo.field.source import SourceFolder
from zoo.field.target import TargetFolder
from zoo_builtin.methods.few_shot.refit.corrections import correct
from zoo_builtin.methods.few_shot.refit.head import refit_layer
from zoo_builtin.methods.few_shot.refit.method import Refit
from zoo_builtin.nn.heads import classifier, penultimate

MEASURING, TEACHING = 50, 20
DRAWS = 5
LARGE = 100_000
"""A folder of this many images is imitated by drawing with replacement."""
RAREST = 5 / 95
"""In a long tail, the size of the last class against the first."""
GROUPS = ("classes", "architecture", "mix", "shift", "when")


def mixes(labels, names):
    """For each name, the positions of such a target's images, in random order."""
    classes, counts = np.unique(labels, return_counts=True)
    groups = [np.flatnonzero(labels == own) for own in classes[np.argsort(-counts, kind="stable")]]
    sizes = np.ceil(len(groups[0]) * np.geomspace(1, RAREST, len(groups))).astype(int)
    kinds = {
        "whole": groups,
        "long tail": [own[:size] for own, size in zip(groups, sizes, strict=True)],
        "a third": groups[::3],
        "95:5": [groups[0], groups[1][: sizes[-1]]],
    }
    return {name: np.random.default_rng(0).permutation(np.hstack(kinds[name])) for name in names}


def inspect(model, source, target):
    origin = source and SourceFolder(source, model, None)
    return Inspection.of(model, origin, TargetFolder(target, model, True, origin, None), None)


def estimates(seen, names):
    """The truth about each image, and what the estimator believes without labels."""
    estimator = parse_component(zoo.Monitor, ESTIMATOR, "")
    calibration = seen.calibrations.of(estimator)
    for mix, own in mixes(seen.target.labels, names).items():
        if len(own) > 1.5 * MEASURING:
            found = report_on(estimator, seen.model, calibration, seen.target.batch[own])
            belief = None if found.accuracy is None else [found.accuracy, found.low, found.high]
            guesses = found.correctness.tolist()
            yield {
                "mix": mix,
                "hits": seen.hits[own].tolist(),
                "guesses": guesses,
                "belief": belief,
            }


def before(pair, model):
    return estimates(inspect(model, pair.source, pair.target), ("whole", "long tail", "a third"))


def after(pair, model):
    found = zoo.adapt(model, pair.source, pair.target, labels=False)
    if found.verdict == "kept":
        return []
    return estimates(inspect(found.model, None, pair.target), ["whole"])


@torch.no_grad()
def refit(pair, model):
    """The last layer's part of the method, on the unadapted model. Scores are of other images."""
    seen = inspect(model, pair.source, pair.target)
    head, labels = seen.model.heads["class"], seen.target.outputs(seen.model)
    x = penultimate(head, seen.model.neck(seen.target.batch.features))
    stored = seen.calibrations.of(Refit())
    for mix, own in mixes(labels, ("whole", "long tail", "a third", "95:5")).items():
        if len(own) < 1.5 * TEACHING:
            continue
        torch.manual_seed(0)
        layer, taught = deepcopy(classifier(head)), torch.tensor(labels[own[:TEACHING]])
        found = correct(x[own], layer(x[own]), taught)
        refit_layer(layer, x[own], taught, found, stored, forget=False)
        gains = pd.Series(100.0 * (layer(x).argmax(1).numpy() == labels) - 100 * seen.hits)
        rest = gains.drop(own[:TEACHING])
        recalls = rest.groupby(labels[rest.index]).mean()
        is_present = recalls.index.isin(labels[own])
        yield {
            "mix": mix,
            "accuracy": gains[own[TEACHING:]].mean(),
            "mean recall": recalls[is_present].mean(),
            "all classes": recalls.mean(),
        }


def intervals(case, rng):
    """For several draws of each kind: whether the interval holds, its width, and Wilson's."""
    hits, guesses = np.array(case["hits"]), np.array(case["guesses"])
    belief, count = case["belief"] and Interval(*case["belief"]), len(hits)
    for _ in range(DRAWS):
        order = rng.permutation(count)[:MEASURING]
        draws = {
            "zoo label": Draw(order, count, (MEASURING,)),
            "large folder": Draw(rng.integers(count, size=MEASURING), LARGE, (MEASURING,)),
            "own table": Draw(order, count),
        }
        for kind, draw in draws.items():
            found = sampled_accuracy(hits, draw, guesses, belief)
            plain = wilson(hits[draw.order].mean(), MEASURING)
            yield {name: case[name] for name in GROUPS} | {
                "kind": kind,
                "holds": found.low <= hits.mean() <= found.high,
                "width": found.high - found.low,
                "wilson": plain.high - plain.low,
            }


def by_group(table, summary):
    parts = {"all": table}
    for group in table.columns.intersection(GROUPS):
        parts |= {f"{group}: {name}": part for name, part in table.groupby(group)}
    return pd.DataFrame({name: summary(part) for name, part in parts.items()}).T.round(1)


def summarise_intervals(cases):
    def summary(part):
        means = 100 * part.groupby("kind")[["holds", "width", "wilson"]].mean()
        means["of Wilson's"] = 100 * means["width"] / means.pop("wilson")
        return means.stack()

    rng = np.random.default_rng(0)
    table = pd.DataFrame(row for case in cases for row in intervals(case, rng))
    counts = by_group(pd.DataFrame(cases), lambda part: {"cases": len(part)})
    print(by_group(table, summary).to_string(), counts, sep="\n")
    print("Median images in a folder:", np.median([len(case["hits"]) for case in cases]))


def summarise_refit(cases):
    def summary(part):
        gains = part[["accuracy", "mean recall", "all classes"]].agg(["mean", "min"]).unstack()
        counts = {("cases", ""): len(part), ("lose over 2", ""): (part["accuracy"] < -2).sum()}
        return pd.concat([gains, pd.Series(counts)])

    print(by_group(pd.DataFrame(cases).drop(columns="when"), summary).to_string())


def main(out, half, task, pattern=""):
    keep_freed_memory()
    silence()
    folder = Path(out).absolute() / "results/labels" / half
    folder.mkdir(parents=True, exist_ok=True)
    for pair in pairs(Path(out).absolute(), half):
        if re.search(pattern, str(pair)) and not (path := folder / f"{task} {pair}.json").exists():
            model = zoo.load(pair.model)
            classes = len(model.classes["class"])
            named = {"classes": {7: 10}.get(classes, classes), "when": task}
            named |= {"architecture": pair.architecture, "shift": pair.shift}
            path.write_text(json.dumps([named | case for case in globals()[task](pair, model)]))
    cases = [case for path in sorted(folder.iterdir()) for case in json.loads(path.read_text())]
    if task == "refit":
        summarise_refit([case for case in cases if case["when"] == "refit"])
    else:
        summarise_intervals([case for case in cases if case["when"] != "refit"])


if __name__ == "__main__":
    main(*sys.argv[1:])
