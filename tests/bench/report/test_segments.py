"""A column for each corruption, a table for each setting, and published figures."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from zoo.bench.report.results import Results
from zoo.bench.report.tables import by_shift
from zoo.bench.store import RunFolder

BOTH = "shifts: [inverse, stripe]"
SETTINGS = (
    f"shifts=[inverse, stripe, {{use: sequence, {BOTH}}}, {{use: mixed, {BOTH}}}, "
    f"{{use: compose, shifts: [{{use: mixed, {BOTH}}}, class_shift]}}]"
)


def tables():
    found = by_shift(Results.read([RunFolder(Path("out"))]), "class")
    return {table.title.split(", ", 3)[3]: table for table in found}


def test_each_setting_has_a_table_with_a_column_for_each_corruption(run, learns):
    results = run(SETTINGS, "methods=[static, bn]").query("head == 'class' and method == 'static'")
    found = tables()
    assert list(found) == [
        "reset",
        "continual: sequence",
        "mixed",
        "mixed, sorted by class: compose",
    ]
    assert {tuple(table.columns) for table in found.values()} == {("inverse", "stripe", "mean")}
    # An unadapted model does alike on a corruption, whatever came before it.
    reset, continual = (
        [score.mean for score in found[name].rows["static"]]
        for name in ("reset", "continual: sequence")
    )
    assert continual == pytest.approx(reset) and reset[1] - reset[0] > 0.2
    row = results.set_index("shift").loc["sequence"]
    assert list(row[["accuracy:inverse", "accuracy:stripe", "accuracy"]]) == pytest.approx(reset)

    # Sorting moves each image with its name: a segment's answers are those of its corruption.
    folder = RunFolder(Path("out"))
    keys = {c["shift"]: c["key"] for c in folder.manifest()["cells"] if c["method"] == "static"}
    answers = {
        shift: pd.Series(folder.arrays(key, "prediction/")["class"], folder.images(key))
        for shift, key in keys.items()
    }
    stored = folder.arrays(keys["compose"], "")
    names = stored["segment_names"][stored["segment"]]
    for name in ("inverse", "stripe"):
        own = answers["compose"][names == name]
        np.testing.assert_array_equal(own, answers[name][own.index])


def test_error_is_shown_everywhere_but_in_the_results(zoo, run, learns):
    results = run(f"shifts={{use: sequence, {BOTH}}}", "metric=error").iloc[0]
    error = 100 - 100 * results["accuracy:stripe"]
    for name in ("report.html", "tables.md", "tables.tex"):
        text = Path("out", name).read_text()
        assert "Class error" in text and f"{error:.1f}" in text
    assert pd.read_csv("out/tables.csv")["stripe"][0] == pytest.approx(error, abs=0.01)
    shown = zoo("report", "out", "--metric", "accuracy").out
    assert re.search(rf"Class accuracy.*static +\S+ +{100 - error:.1f}", shown, re.DOTALL)


def test_a_failed_method_keeps_its_row(run, learns):
    run(f"shifts={{use: mixed, {BOTH}}}", "methods=[static, bn]")
    folder = RunFolder(Path("out"))
    key = folder.manifest()["cells"][1]["key"]
    Path(f"out/cells/{key}.npz").unlink()
    folder.save_failure(key, "Oops.", "")
    assert list(map(str, tables()["mixed"].rows["bn"])) == ["failed"] * 3


def test_a_published_figure_stands_only_beside_the_cells_that_it_covers(zoo, run):
    run(SETTINGS, "methods=[static, bn]")
    manifest = json.loads(Path("out/run.json").read_text())
    figures = {
        ("static", "inverse"): {"accuracy": 0.1},
        ("bn", "inverse"): {"mean": 0.5},
        ("bn", "stripe"): {"mean": 0.5},
        ("bn", "sequence"): {"segments": {"stripe": 0.4, "inverse": 0.2}},
    }
    for cell in manifest["cells"]:
        if found := figures.get((cell["method"], cell["shift"])):
            cell["published"] = found | {"source": "Table <2>"}
    Path("out/run.json").write_text(json.dumps(manifest))
    rows = {
        (title, row[0]): row[1:]
        for title, table in tables().items()
        for row in table.sheet("error").rows
        if "published" in row[0]
    }
    assert rows == {
        ("reset", "static (published)"): ["90.0", "", ""],
        ("reset", "bn (published)"): ["", "", "50.0"],
        ("continual: sequence", "bn (published)"): ["80.0", "60.0", "70.0"],
    }
    assert "published for static, bn: Table <2>" in zoo("report", "out").out
    assert "Table &lt;2&gt;" in Path("out/report.html").read_text()
