"""How true zoo's estimates of accuracy are, on the pairs that `pairs.py` wrote to DIR.

    python benchmarks/trust.py DIR development|report [PATTERN]

PATTERN is a regular expression that picks pairs by their names. Each case's figures are kept in
DIR/results/estimates, so it resumes. A case is also measured after adapting if `adapt.py` has kept
a model for it. The folders' labels only score the results. Processes with disjoint patterns can
share DIR, and a last run without a pattern then gives the table.
"""

import json
import re
import sys
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image

import zoo
from adapt import CONSISTENT, MIXES, thinned
from pairs import pairs, shuffled
from zoo.core.device import keep_freed_memory
from zoo.core.files import write
from zoo.core.progress import silence
from zoo.data.activations import Activations
from zoo.engine.monitoring import report_on
from zoo.engine.preparation import frozen_copy, parse_component
from zoo.field.stream.watch import batch_of

BASELINES = ("atc", "doc", "cott")
MONITORS = {name: parse_component(zoo.Monitor, name, "") for name in BASELINES}
MONITORS["zoo"] = parse_component(zoo.Monitor, "accuracy_estimate", "")
GROUPS = ("classes", "architecture", "mix", "shift", "when")


def read(paths, model):
    """Square images in folders named by class, as this frozen model meets them."""
    images = [
        Image.open(path).resize((model.size,) * 2, Image.Resampling.BICUBIC) for path in paths
    ]
    names = sorted({path.parent.name for path in paths})
    outputs = dict(zip(names, model.outputs_for(names), strict=True))
    labels = torch.tensor([outputs[path.parent.name] for path in paths], device=model.device)
    batch = batch_of(torch.from_numpy(np.stack(images)), Activations(model))
    return zoo.Labelled(batch, {"class": labels})


def files(folder):
    return [path for path, _ in shuffled(folder)]


def with_source(path, source):
    """The frozen model, and its source as it meets it."""
    model = frozen_copy(zoo.load(path), None).model
    return model, zoo.Source(*(read(files(source / part), model) for part in ("train", "val")))


@lru_cache(1)
def calibrated(path, source):
    model, data = with_source(path, source)
    return model, {name: monitor.calibrate(model, data) for name, monitor in MONITORS.items()}


def measure(model, calibrations, target, adapted=None, logits=None, counts_views=False):
    """The estimator, called as `zoo evaluate` does or, with an adapted model, as `zoo adapt`."""
    logits = logits or target.batch.logits
    started = MONITORS["zoo"].begin(model, calibrations["zoo"])
    started.adapted, started.counts_views = adapted, counts_views
    started.observe(target.batch, logits)
    found, hits = started.report(), logits["class"].argmax(1) == target.labels["class"]
    row = {name: getattr(found, name) for name in ("low", "high", "cannot_tell", "mix_changed")}
    for name in BASELINES:
        other = report_on(MONITORS[name], model, calibrations[name], target.batch, logits)
        row[name] = other.accuracy
    return row | {
        "zoo": found.accuracy,
        "classes": len(model.classes["class"]),
        "unfamiliar": float(found.unfamiliar.mean()),
        "hits": hits.tolist(),
        "correctness": found.correctness.round(3).tolist(),
    }


def cases(pair, results, half):
    """Its rows: one for each mix, before and after adapting."""
    paths, whole = files(pair.target), None
    for mix in MIXES:
        fitted = results / "adapt" / half / f"{pair}, {mix}.safetensors"
        for when in ("before", "after") if fitted.exists() else ("before",):
            stored = results / "estimates" / half / f"{pair}, {mix}, {when}.json"
            if not stored.exists():
                model, calibrations = calibrated(pair.model, pair.source)
                whole, kept = whole or read(paths, model), set(thinned(pair.target, mix))
                target = whole[np.flatnonzero([path in kept for path in paths])]
                if when == "before":
                    row = measure(model, calibrations, target)
                else:
                    adapted = frozen_copy(zoo.load(fitted), None).model
                    logits = read([path for path in paths if path in kept], adapted).batch.logits
                    counts_views = not fitted.with_suffix(CONSISTENT).exists()
                    row = measure(model, calibrations, target, adapted, logits, counts_views)
                stored.parent.mkdir(parents=True, exist_ok=True)
                write(stored, json.dumps(row))
            groups = {"architecture": pair.architecture, "mix": mix, "shift": pair.shift}
            yield {"pair": str(pair), "when": when, **groups, **json.loads(stored.read_text())}


def figures(table):
    """In points. The baselines are scored on the cases in which zoo gives a figure."""
    told = table.dropna(subset="zoo")
    errors = told[["zoo", *BASELINES]].sub(told["truth"], axis=0).abs().mean()
    return {
        "cases": len(table),
        "declined": 100 * table["zoo"].isna().mean(),
        "holds": 100 * told["truth"].between(told["low"], told["high"]).mean(),
        "width": 100 * (told["high"] - told["low"]).median(),
        **(100 * errors),
    }


def summarise(rows):
    table = pd.DataFrame(rows).replace({"classes": {7: 10}})
    table = table.astype(dict.fromkeys(("zoo", "low", "high", "mix_changed"), float))
    table["truth"] = table["hits"].map(np.mean)
    before = table.query("when == 'before'")
    parts = {"all": table, "whole, 7 or 10": before.query("mix == 'whole' and classes == 10")}
    parts |= {f"{by}: {name}": own for by in GROUPS for name, own in table.groupby(by)}
    found = {name: figures(own) for name, own in parts.items() if len(own)}
    print(pd.DataFrame(found).T.round(1).to_string())
    reasons = table["cannot_tell"].dropna().astype(str)
    print(reasons.str.replace(r"\d+", "N", regex=True).value_counts().to_string())
    # No target has all of 1,000 classes, so each of those is another mix.
    named = before.query("classes < 1000").pivot_table("mix_changed", "shift", "mix")
    print("Called another mix:", named.round(2), sep="\n")


@torch.no_grad()
def main(out, half, pattern=""):
    keep_freed_memory()
    silence()
    out = Path(out).absolute()
    chosen = [pair for pair in pairs(out, half) if re.search(pattern, str(pair))]
    if not chosen:
        sys.exit(f"No pair matches '{pattern}'.")
    summarise([row for pair in chosen for row in cases(pair, out / "results", half)])


if __name__ == "__main__":
    main(*sys.argv[1:])
