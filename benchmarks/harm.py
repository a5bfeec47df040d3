"""How often `auto` falls below `static` on a stream of all the classes, or of only a few.

    python benchmarks/harm.py DIR development|report [PATTERN [VARIANT]]

DIR is what `pairs.py` wrote, and PATTERN is a regular expression that picks pairs by their names.
VARIANT, such as "no distance", takes out one of the parts that `ablation.py` lists.
"""

import re
import sys
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import zoo
from ablation import varied
from pairs import pairs
from trust import files, read, with_source
from zoo.core.device import keep_freed_memory
from zoo.core.progress import silence
from zoo.engine.preparation import parse_component
from zoo.engine.session import Session

AUTO = parse_component(zoo.Method, "auto", "")
IMAGES, BATCH = 192, 64
SHARES = (1, 1 / 3, 1 / 5)
"""Of the target's classes."""


@lru_cache(1)
@torch.no_grad()
def calibrated(path, source):
    model, data = with_source(path, source)
    return model, AUTO.calibrate(model, data)


def gains(pair):
    model, calibration = calibrated(pair.model, pair.source)
    whole = read(files(pair.target), model)
    labels = whole.labels["class"].cpu().numpy()
    rng = np.random.default_rng(list(pair.target.name.encode()))
    classes = np.unique(labels)
    for count in sorted({max(round(share * len(classes)), 1) for share in SHARES}):
        stream = whole[np.flatnonzero(np.isin(labels, rng.permutation(classes)[:count]))[:IMAGES]]
        session = Session(AUTO, model, calibration, zoo.Target())
        adapted = torch.cat([session.predict(part)["class"] for part in stream.batch.split(BATCH)])
        static, auto = (
            100 * (logits.argmax(1) == stream.labels["class"]).float().mean().item()
            for logits in (stream.batch.logits["class"], adapted)
        )
        yield {
            "pair": str(pair),
            "architecture": pair.architecture,
            "classes": "all" if count == len(classes) else "few",
            "static": static,
            "gain": auto - static,
        }


def main(out, half, pattern="", variant="auto"):
    keep_freed_memory()
    silence()
    chosen = [pair for pair in pairs(Path(out).absolute(), half) if re.search(pattern, str(pair))]
    if not chosen:
        sys.exit(f"No pair matches '{pattern}'.")
    with varied(variant):
        table = pd.DataFrame(row for pair in chosen for row in gains(pair))
    print(table[table["gain"] < -1].round(1).to_string())
    summary = table.groupby(["architecture", "classes"])["gain"].agg(
        streams="size", mean="mean", worst="min", below=lambda gain: (gain < -1).sum()
    )
    print(summary.round(1).to_string())


if __name__ == "__main__":
    main(*sys.argv[1:])
