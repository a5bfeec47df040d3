"""What `zoo adapt` gains and loses, and what a server then makes of its model.

    python benchmarks/adapt.py DIR development|report [PATTERN|third]

DIR is what `pairs.py` wrote. PATTERN is a regular expression that picks cases by their names. Each
case's figures, and the model that `auto` made for it, are kept in DIR/results/adapt, so it resumes.
The folders' labels only score the results, but for the 20 that `zoo label` asks for. Processes
with disjoint patterns can share DIR, and a last run without a pattern then gives the table.
`third` gives each target one mix, in turn, in the place of all three.
"""

import json
import re
import shutil
import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import pandas as pd

import zoo
from pairs import pairs
from zoo.core.device import keep_freed_memory
from zoo.core.files import write
from zoo.core.progress import silence
from zoo.engine.describing import describe_source
from zoo.engine.preparation import frozen_copy
from zoo.field.fitting import Fitted, fit_unlabelled
from zoo.field.inspection import Inspection
from zoo.field.source import SourceFolder
from zoo.field.target import TargetFolder

MIXES = ("whole", "tail", "part")
RAREST = 5 / 95
"""In a long tail, the size of the last class against the first."""
LABELS = 20
BATCH = 32
CONSISTENT = ".consistent"
"""An empty file with this suffix marks a kept model as trained for consistency."""


def thinned(folder, mix):
    """Its images: all of them, a long tail, or a third of the classes."""
    classes = sorted(folder.iterdir(), key=lambda own: (-len(list(own.iterdir())), own.name))
    groups = [sorted(own.iterdir()) for own in classes]
    if mix == "part":
        groups = groups[::3]
    elif mix == "tail":
        sizes = len(groups[0]) * np.geomspace(1, RAREST, len(groups))
        groups = [own[: max(round(size), 1)] for own, size in zip(groups, sizes, strict=True)]
    return [path for own in groups for path in own]


def inspect(model, source, target):
    origin = source and SourceFolder(source, model, None)
    return Inspection.of(model, origin, TargetFolder(target, model, False, origin, None), None)


def with_reference(pair, path):
    """The model, with the reference that today's code makes of its source."""
    if not path.exists():
        model = zoo.load(pair.model)
        model.reference = model.reference and model.reference.history()
        seen = inspect(model, pair.source, pair.target)
        model.reference = describe_source(seen.calibrations, "export")
        zoo.save(model, path)
    return zoo.load(path)


def fitting_once(path):
    """`zoo adapt` begins with the same fit with labels and without, and that takes the longest."""

    def fit(method, seen, most):
        if not path.exists():
            fitted = fit_unlabelled(method, seen, most)
            if fitted.is_trained_for_consistency:
                path.with_suffix(CONSISTENT).touch()
            zoo.save(fitted.seen.model, path)
        adapted = seen.with_model(frozen_copy(zoo.load(path), None).model)
        return Fitted(adapted, "", path.with_suffix(CONSISTENT).exists())

    return patch("zoo.field.adapt.fit_unlabelled", fit)


def scores(answers, labels):
    """Accuracy and mean recall, in points."""
    hits = pd.Series(np.array(answers) == labels)
    return [100 * hits.mean(), 100 * hits.groupby(labels).mean().mean()]


def answers_of(model, folder, files):
    found = {one.path: one.labels["class"] for one in zoo.predict(model, folder)}
    return np.array([found[file] for file in files])


def taught(model, folder, truth):
    """`zoo adapt`, with the labels that `zoo label` asks for."""
    zoo.label(model, folder, budget=LABELS, out=(path := folder.parent / "labels.csv"))
    table = pd.read_csv(path, dtype=str)
    files = [str((path.parent / cell).resolve()) for cell in table["path"]]
    table.assign(**{"class": [truth[file] for file in files]}).to_csv(path, index=False)
    return zoo.adapt(model, target=folder, labels=path), files


def measure(model, folder):
    found = zoo.adapt(model, target=folder, labels=False)
    files, names = inspect(model, None, folder).target.files, np.array(model.classes["class"])
    labels = names[model.outputs_for([Path(file).parent.name for file in files])]
    answers, adapter = answers_of(found.model, folder, files), zoo.Adapter(found.model)
    served, shifted = [], False
    for start in range(0, len(files), BATCH):
        served += adapter(files[start : start + BATCH])["class"].argmax(1).tolist()
        shifted |= bool(adapter.status(estimate=False).shifted)
    with_labels, labelled = taught(model, folder, dict(zip(files, labels, strict=True)))
    rest = ~np.isin(files, labelled)
    return {
        "verdict": found.verdict,
        "reason": found.reason,
        "reason with labels": with_labels.reason,
        "before": scores(found.changed_answers.before, labels),
        "offered": scores(found.changed_answers.after, labels),
        "after": scores(answers, labels),
        "served": scores(names[served], labels),
        "shifted": shifted,
        "said": found.after,
        "interval": found.intervals.get("after"),
        "evaluated": zoo.evaluate(found.model, folder, labels=False).accuracy,
        "rest": scores(answers[rest], labels[rest]),
        "rest with labels": scores(
            answers_of(with_labels.model, folder, files)[rest], labels[rest]
        ),
    }


def summarise(rows):
    def change(later, earlier, score=0):
        return [row[later][score] - row[earlier][score] for row in rows]

    table = pd.DataFrame(rows)[["case", "architecture", "classes", "mix", "shift", "verdict"]]
    table = table.assign(
        offered=change("offered", "before"),
        gain=change("after", "before"),
        recall=change("after", "before", 1),
        labels=change("rest with labels", "rest"),
        served=change("served", "after"),
        shifted=[row["shifted"] for row in rows],
    )
    print(table.drop(columns=["architecture", "classes", "mix", "shift"]).round(1).to_string())

    def targets(own):
        offered = own["offered"].clip(0).sum() or np.nan
        return pd.Series(
            {
                "cases": len(own),
                "mean gain": own["gain"].mean(),
                "worst gain": own["gain"].min(),
                "worst recall": own["recall"].min(),
                "% of gain kept": 100 * own["gain"].clip(0).sum() / offered,
                "labels, mean": own["labels"].mean(),
                "labels, worst": own["labels"].min(),
                "served, farthest": own["served"].abs().max(),
                "alarms": own["shifted"].sum(),
            }
        )

    groups = {"all": targets(table)}
    for column in ("architecture", "classes", "mix", "shift"):
        groups |= {f"{column} {name}": targets(own) for name, own in table.groupby(column)}
    print(pd.DataFrame(groups).T.round(1).to_string())
    said = [row for row in rows if row["said"] is not None]
    error = pd.Series([abs(100 * row["said"] - row["after"][0]) for row in said]).mean()
    holds = Counter(r["interval"][0] <= r["after"][0] / 100 <= r["interval"][1] for r in said)
    print(f"It gave a figure in {len(said)} cases, off by {error:.1f} points on average.")
    print(f"Its interval held in {holds[True]}.")
    gaps = [100 * abs(row["said"] - row["evaluated"]) for row in said if row["evaluated"]]
    print(f"`zoo evaluate` then gave one in {len(gaps)}, at most {max(gaps, default=0):.1f} away.")


def main(out, half, pattern=""):
    keep_freed_memory()
    silence()
    out, rows = Path(out).absolute(), []
    kept = out / "results" / "adapt"
    (kept / half).mkdir(parents=True, exist_ok=True)
    targets = list(dict.fromkeys(pair.target for pair in pairs(out, half)))
    for pair in pairs(out, half):
        for mix in MIXES:
            case, has_turn = f"{pair}, {mix}", mix == MIXES[(targets.index(pair.target) + 1) % 3]
            if not (has_turn if pattern == "third" else re.search(pattern, case)):
                continue
            if not (stored := kept / half / f"{case}.json").exists():
                model = with_reference(pair, kept / pair.model.name)
                fitted = stored.with_suffix(".safetensors")
                with TemporaryDirectory() as scratch, fitting_once(fitted):
                    folder = Path(scratch).resolve() / "target"
                    for path in thinned(pair.target, mix):
                        (folder / path.parent.name).mkdir(parents=True, exist_ok=True)
                        shutil.copy(path, folder / path.parent.name)
                    row = measure(model, folder) | {"classes": len(model.classes["class"])}
                write(stored, json.dumps(row))
            groups = {"architecture": pair.architecture, "mix": mix, "shift": pair.shift}
            rows.append({"case": case, **groups, **json.loads(stored.read_text())})
    if not rows:
        sys.exit(f"No case matches '{pattern}'.")
    summarise(rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
