"""What a stream's status says, beside the truth.

python benchmarks/streams.py MODEL CLEAN SHIFTED SHIFTED_AGAIN UNFAMILIAR [--only JOB ...]

MODEL is a file with a reference. The next three are folders of its classes: normal images, and
two kinds of shifted ones. UNFAMILIAR holds images of other things. Batches have 16 images, and the
status is read after each.
"""

import argparse
from collections import Counter
from pathlib import Path

import numpy as np
import torch

import zoo
from zoo.core.contracts.resize import Resize
from zoo.core.device import keep_freed_memory
from zoo.core.progress import silence
from zoo.data.given import given_pixels
from zoo.data.images import to_float
from zoo.field.stream.watch import WINDOW

BATCH = 16
MOST_IMAGES = 600
HARMFUL = "{use: tent, optimizer: adam, lr: 0.1}"


class Folder:
    """Its images in random order, and each one's output of the model."""

    def __init__(self, path, model):
        paths = sorted(one for one in Path(path).rglob("*") if one.is_file())
        paths = list(np.random.default_rng(0).permutation(paths)[:MOST_IMAGES])
        self.images = to_float(given_pixels(paths, Resize.of(model)))
        outputs = model.outputs_for([one.parent.name for one in paths])
        self.labels = np.array([-1 if output is None else output for output in outputs])


def play(adapter, folder, order=None, stream=""):
    """Whether each answer is right, the answers' ids, and the status after each batch."""
    order, hits, ids, seen = np.arange(len(folder.labels)) if order is None else order, [], [], []
    for rows in np.split(order, range(BATCH, len(order), BATCH)):
        answers = adapter(folder.images[rows], stream=stream)
        hits.extend(answers["class"].argmax(1).numpy() == folder.labels[rows])
        ids.extend(answers.ids)
        seen.append(adapter.status(stream))
    return np.array(hits), ids, seen


def beside(status, hits):
    figure = status.estimated or f"no figure ({status.cannot_tell})"
    unfamiliar = "unknown" if status.unfamiliar is None else f"{status.unfamiliar:.0%}"
    return f"{hits[-WINDOW:].mean():.1%} right, estimated {figure}, unfamiliar {unfamiliar}"


def orders(model, folders):
    """The manual's rules without their waits, for an accuracy 10 points below the truth."""
    clean = folders[0]
    by_class = np.argsort(clean.labels, kind="stable")
    cases = {"random": None, "by class": by_class, "by class, backwards": by_class[::-1].copy()}
    for label, count in Counter(clean.labels).most_common(10):
        if count >= 2 * BATCH:
            cases[f"only {model.classes['class'][label]}"] = np.flatnonzero(clean.labels == label)
    for name, order in cases.items():
        hits, _, seen = play(zoo.Adapter(model), clean, order)
        alerts = Counter()
        for one in seen:
            truth = hits[: one.images][-WINDOW:].mean()
            alerts["shifted"] += one.shifted
            alerts["low"] += one.high is not None and bool(one.high < truth - 0.1)
            alerts["unfamiliar"] += (one.unfamiliar or 0) > 0.3
        print(f"{name}: {beside(seen[-1], hits)}; alerts in {len(seen)} looks: {dict(+alerts)}")


def shifts(model, folders):
    adapter, start = zoo.Adapter(model), 0
    for name, place in (("clean", 0), ("shifted", 1), ("shifted again", 2), ("clean again", 0)):
        hits, _, seen = play(adapter, folders[place])
        now = seen[-1]
        print(f"{name} from {start}: shifted {now.shifted} since {now.since}; {beside(now, hits)}")
        start += len(hits)
    print(f"{len(adapter.record().periods)} periods")


def unfamiliar(model, folders):
    hits, _, seen = play(zoo.Adapter(model), folders[3], np.arange(128))
    figures = sum(one.accuracy is not None for one in seen)
    print(f"unfamiliar: {beside(seen[-1], hits)}; a figure in {figures} of {len(seen)} looks")


def labels(model, folders):
    for method, folder in (("auto", folders[1]), (HARMFUL, folders[0])):
        adapter = zoo.Adapter(model, method=method)
        hits, ids, _ = play(adapter, folder)
        with torch.no_grad():
            saved = model(folder.images)["class"].argmax(1).numpy() == folder.labels
        print(f"{method}: {hits.mean():.1%} right, the saved model {saved.mean():.1%}")
        for count, row in enumerate(np.random.default_rng(1).permutation(len(ids))[:200], 1):
            adapter.label(ids[row], model.classes["class"][folder.labels[row]])
            if (now := adapter.status()).reverted or count in (20, 50, 200):
                print(f"  {count} labels: {now.measured}, gain {now.gain}, basis {now.basis}")
            if now.reverted:
                print("  It has returned to the saved model.")
                break


def main():
    jobs = {job.__name__: job for job in (orders, shifts, unfamiliar, labels)}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("model")
    parser.add_argument("folders", nargs=4)
    parser.add_argument("--only", nargs="+", choices=jobs, default=list(jobs))
    given = parser.parse_args()
    silence()
    keep_freed_memory()
    model = zoo.load(given.model)
    folders = [Folder(path, model) for path in given.folders]
    for name in given.only:
        jobs[name](model, folders)


if __name__ == "__main__":
    main()
