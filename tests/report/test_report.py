import re
from pathlib import Path

import pandas as pd
import pytest

from zoo.report.results import Results
from zoo.report.tables import by_holdout, by_shift
from zoo.store import Result, RunFolder

SWEEP = "{use: class_shift, tasks: 3, occurrences: {sweep: [1, 2, 5, 10, 20]}}"


def rewrite(accuracies):
    """Replace the stored cells' scores, in order; None removes a cell."""
    folder = RunFolder(Path("out"))
    for cell, accuracy in zip(folder.manifest()["cells"], accuracies, strict=True):
        Path(f"out/cells/{cell['key']}.npz").unlink()
        if accuracy is not None:
            scores = dict.fromkeys(["class", "attribute", "pair"], accuracy)
            folder.save(cell["key"], Result(scores, 94, 1.0), {})
    (table,) = by_shift(Results.read([folder]), "class")
    return {method: list(map(str, row)) for method, row in table.rows.items()}


def test_table_2_and_figures_2_to_5_come_from_a_run_of_the_grid(zoo, tiny):
    shifts = f"shifts=[iid, {SWEEP}, {SWEEP.replace('class_', 'class_attribute_')}]"
    grid = [shifts, "holdout={sweep: [seen_pairs, unseen_pairs]}", "methods=[static, bn]"]
    finished = zoo("run", tiny, *grid, "--out", "out")
    assert finished.status == 0
    tables = finished.out.partition("Results:")[0]
    assert max(map(len, tables.splitlines())) <= 80 and "…" not in tables
    assert tables.count("occurrences=20") == 4

    (table,) = by_holdout(Results.read([RunFolder(Path("out"))]))
    heads = ("class", "attribute", "pair")
    assert table.columns == [f"{h}_pairs {head}" for h in ("seen", "unseen") for head in heads]
    rows = pd.read_csv("out/results.csv").query("shift == 'iid' and method == 'bn'")
    assert [score.mean for score in table.rows["bn"]] == pytest.approx(list(rows["accuracy"]))
    page = Path("out/report.html").read_text()
    assert page.count("<figcaption>Accuracy against occurrences") == 4
    assert len(list(Path("out/figures").glob("accuracy-against-occurrences-*.png"))) == 4
    assert not re.search(r'(src|href)="(?!data:)', page)


def test_harm_is_flagged_and_one_draw_has_no_interval(run):
    run("methods=[static, bn, tent]")
    assert rewrite([0.5, 0.48, 0.498]) == {"static": ["50.0"], "bn": ["↓48.0"], "tent": ["49.8"]}


def test_unfinished_cells_do_not_vanish_from_a_mean(run):
    run("methods=[static, bn, tent]", "repeats=2")
    assert rewrite([0.5, 0.7, None, 0.6, None, None]) == {
        "static": ["55.0 ±7.1"],
        "bn": ["70.0 (1/2)"],
        "tent": ["missing"],
    }


def test_shifts_of_one_level_are_averaged(run):
    run("shifts=[iid, fog, snow]")
    assert rewrite([0.9, 0.2, 0.4]) == {"static": ["90.0", "20.0", "40.0", "30.0", "50.0"]}


def test_users_text_stays_text(zoo, tiny):
    names = ["<script>", "=1+1", "[red]x", "../$\\\\frac$", "\\e[2J"]
    methods = ", ".join(f'{{use: static, name: "{name}"}}' for name in names)
    shifts = 'shifts={use: class_shift, name: "../../<script>=a_b", occurrences: {sweep: [1, 2]}}'
    finished = zoo("run", tiny, f"methods=[{methods}]", shifts, "--out", "out")
    assert finished.status == 0 and "[red]x" in finished.out and "\x1b" not in finished.out
    assert "<script>" not in Path("out/report.html").read_text()
    assert "'=1+1" in set(pd.read_csv("out/results.csv")["method"])
    assert {path.parent for path in Path().rglob("*.png")} == {Path("out/figures")}


def test_runs_merge_without_pooling_different_cells(run, zoo):
    run(out="a")
    run("methods=[static, bn]", out="b")
    run("train.epochs=1", out="c")
    assert zoo("report", "a", "b").status == zoo("report", "a", "b", "--out", "b").status == 2
    assert zoo("report", "a", "b", "--out", "both").status == 0
    assert list(pd.read_csv("both/results.csv")["method"]) == ["static"] * 3 + ["bn"] * 3
    assert zoo("report", "a", "c", "--out", "both").status == 0
    assert pd.read_csv("both/results.csv")["backbone"].nunique() == 2
