"""How true zoo's estimates, verdicts and diagnoses are, on the pairs that `pairs.py` wrote to DIR.

    python benchmarks/trust.py DIR estimates|labels|diagnoses development|report [MODEL]

Each pair's figures are kept in DIR, so it resumes. The folders' labels only score the results.
"""

import csv
import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import zoo
from pairs import copy, pairs, shuffled
from zoo.core.defaults import FOLDER_METHOD
from zoo.core.device import keep_freed_memory
from zoo.core.progress import silence
from zoo.engine.monitoring import report_on
from zoo.engine.preparation import parse_component
from zoo.field.adapt import AUTO_IMAGES
from zoo.field.fitting import fit
from zoo.field.inspection import Inspection
from zoo.field.source import SourceFolder
from zoo.field.target import TargetFolder

BASELINES = ["atc", "doc", "cott", "{use: cott, mix: source}"]
LABELS_A_CLASS = 3


def truth(model, folder, without=()):
    """The accuracy, and the mean confidence."""
    found = [one for one in zoo.predict(model, folder) if one.path not in without]
    hits = [one.labels["class"] == Path(one.path).parent.name for one in found]
    return np.mean(hits), np.mean([one.confidences["class"] for one in found])


def inspect(model, pair):
    target = TargetFolder(pair.target, model, False)
    return Inspection.of(model, SourceFolder(pair.source, model), target, None)


def estimates(pair):
    """Before and after `auto`, whether or not `zoo adapt` kept that, and what it did hand back."""
    model = zoo.load(pair.model)
    found, seen = zoo.adapt(model, pair.source, pair.target, labels=False), inspect(model, pair)
    adapted = found.model
    if found.verdict == "kept":
        adapted = fit(
            parse_component(zoo.Method, FOLDER_METHOD, ""), seen, np.arange(0), AUTO_IMAGES
        ).model
    row = {"verdict": found.verdict, "warnings": found.warnings, "reason": found.reason}
    row["accuracy"], row["confidence"] = truth(found.model, pair.target)
    for when, own, there in (("before", model, seen), ("after", adapted, inspect(adapted, pair))):
        row[when] = figures = {"truth": truth(own, pair.target)[0]}
        for name, source in (("zoo", pair.source), ("zoo without source", None)):
            estimate = zoo.evaluate(own, pair.target, source, labels=False)
            figures[name] = [estimate.accuracy, estimate.low, estimate.high]
        for name in BASELINES:
            monitor = parse_component(zoo.Monitor, name, "")
            calibration = there.source.calibration(monitor)
            figures[name] = [report_on(monitor, own, calibration, there.target.batch).accuracy]
    return row


def summarise_estimates(rows):
    cases = []
    for row in rows:
        for when in ("before", "after"):
            for name, (value, *ends) in ((n, v) for n, v in row[when].items() if n != "truth"):
                true, (low, high) = row[when]["truth"], ends or (np.nan, np.nan)
                holds = float(low <= true <= high) if ends else np.nan
                group = row["kind"].rpartition(", ")[2]
                cases.append(
                    (name, row["model"], when, group, abs(value - true), holds, high - low)
                )
    table = pd.DataFrame(
        cases, columns=["name", "model", "when", "kind", "error", "holds", "width"]
    )
    main = table[table["kind"].isin(["domain", "corruption"])]
    overall = main.groupby("name").agg({"error": "mean", "holds": "mean", "width": "median"})
    print((100 * overall).round(1), f"over {len(main) // len(overall)} cases", sep="\n")
    for part, column in ((main, "model"), (main, "when"), (table, "kind")):
        print((100 * part.pivot_table("error", "name", column)).round(1))
    print((100 * table.pivot_table("holds", "name", "kind")).round())

    table = pd.DataFrame(rows)
    before, after = (table[when].map(lambda own: own["truth"]) for when in ("before", "after"))
    gains, on_offer, is_adapted = (
        table["accuracy"] - before,
        after - before,
        table["verdict"] != "kept",
    )
    is_warned = table["warnings"].map(lambda own: any("source" not in one for one in own))
    print(f"{len(table)} pairs, {is_adapted.sum()} adapted, {is_warned.sum()} with a warning")
    print("auto alone loses over 2 points on", (on_offer < -0.02).sum(), f"{on_offer.min():.3f}")
    print("zoo adapt does on", (gains < -0.02).sum(), f"{gains.min():.3f}")
    print("in silence:", table["pair"][(gains < -0.02) & ~is_warned].tolist())
    print(f"Of the gain on offer it keeps {gains.clip(0).sum() / on_offer.clip(0).sum():.0%}")
    print(f"Mean gain {100 * gains.mean():.1f}, against {100 * on_offer.mean():.1f} for auto alone")
    gaps = (table["confidence"] - table["accuracy"]).abs()
    print("Confidence against accuracy:", gaps.groupby(table["verdict"]).agg(["mean", "max"]))
    print("Within 10 points:", (gaps <= 0.1).groupby(table["verdict"]).agg(["sum", "size"]))


def labels(pair):
    """`zoo label` and `zoo adapt --labels`, beside `auto` on as many labels drawn at random."""
    model = zoo.load(pair.model)
    budget = LABELS_A_CLASS * len(model.classes["class"])
    picks = zoo.label(model, pair.target, pair.source, budget=budget)
    with TemporaryDirectory() as scratch:
        with (table := Path(scratch, "labels.csv")).open("w") as file:
            filled = [(path, Path(path).parent.name, purpose) for path, purpose in picks.items()]
            csv.writer(file).writerows([("path", "class", "purpose"), *filled])
        found = zoo.adapt(model, pair.source, pair.target, labels=table)
        both = zoo.evaluate(model, pair.target, pair.source, labels=table)
        models, labelled = {"unadapted": model, "zoo label": found.model}, set(picks)
        if "resnet" in pair.model.name:  # On a transformer, auto with labels only does harm.
            paths = shuffled(pair.target)
            drawn = pd.Series(paths).groupby([p.parent for p in paths]).head(LABELS_A_CLASS)
            copy(drawn, folder := Path(scratch, "drawn"))
            models["random labels"] = zoo.adapt(model, pair.source, folder, method="auto").model
            labelled |= set(map(str, drawn))
    row = {name: truth(own, pair.target, labelled)[0] for name, own in models.items()}
    return row | {"evaluated": both.accuracy, "said after": found.after, "verdict": found.verdict}


def summarise_labels(rows):
    table = pd.DataFrame(rows).drop(columns="kind")
    print(table.round(3).to_string(), table.groupby("model").mean(numeric_only=True), sep="\n")


def diagnoses(pair):
    found = zoo.diagnose(zoo.load(pair.model), pair.source, pair.target)
    return {"level": found.level, "unfamiliar": found.unfamiliar, "changes": found.changes}


def summarise_diagnoses(rows):
    print(pd.DataFrame(rows).drop(columns="model").round(2).to_string())


def main(out, task, half, only=""):
    keep_freed_memory()
    silence()
    out, rows = Path(out).absolute(), []
    for pair in pairs(out, half):
        is_wanted = task == "estimates" or pair.kind == "domain"
        if only in pair.model.name and (is_wanted or task == "diagnoses"):
            stored = out / "results" / task / f"{pair}.json"
            if not stored.exists():
                stored.parent.mkdir(parents=True, exist_ok=True)
                stored.write_text(json.dumps(globals()[task](pair)))
            named = {"pair": str(pair), "kind": pair.kind, "model": pair.model.name.split("-")[0]}
            rows.append(named | json.loads(stored.read_text()))
    globals()[f"summarise_{task}"](rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
